//! The cluster at one moment, for a command that looks and then ends. It needs no `watch`.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

use kube::{Client, Resource, api::ListParams};
use parking_lot::Mutex;
use provider_sdk::{ConfigError, error_chain};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{Cache, Trim, list_live};

/// Caches that are filled once, and that all controllers of a process share.
pub(crate) struct Snapshot {
    client: Client,
    caches: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
    failure: watch::Sender<Option<ConfigError>>,
}

impl Snapshot {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, caches: Mutex::default(), failure: watch::Sender::new(None) })
    }

    pub(crate) fn cache<T: Trim>(&self) -> Cache<T> {
        let mut caches = self.caches.lock();
        if let Some(cache) = caches.get(&TypeId::of::<T>()).and_then(|it| it.downcast_ref()) {
            return Cache::clone(cache);
        }
        let (cache, mark_synced) = Cache::<T>::unwatched();
        let (filled, client, failure) = (cache.clone(), self.client.clone(), self.failure.clone());
        tokio::spawn(async move {
            match list_each(client, ListParams::default(), |it| filled.put(&it)).await {
                Ok(()) => drop(mark_synced.send_replace(true)),
                Err(error) => drop(failure.send_replace(Some(error))),
            }
        });
        caches.insert(TypeId::of::<T>(), Box::new(cache.clone()));
        cache
    }

    /// Returns once a list has failed.
    pub(crate) async fn failure(&self) -> ConfigError {
        let mut failures = self.failure.subscribe();
        loop {
            if let Some(error) = failures.borrow_and_update().clone() {
                return error;
            }
            // The sender is ours, so this ends only with a change.
            let _ = failures.changed().await;
        }
    }
}

/// [`list_live`], with an error for the operator.
pub(crate) async fn list_each<K>(
    client: Client,
    params: ListParams,
    take: impl FnMut(K),
) -> Result<(), ConfigError>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Clone + std::fmt::Debug,
{
    list_live(client, params, take).await.map_err(|error| {
        let cause = match &error {
            kube::Error::Api(status) => status.message.clone(),
            other => error_chain(other),
        };
        ConfigError::new(format!("cannot list the cluster's {}: {cause}", K::plural(&())))
    })
}
