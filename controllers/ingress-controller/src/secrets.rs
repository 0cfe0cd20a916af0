//! The Secrets that Ingresses name, each with a watch of its own. No other is ever read.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use controller_kit::{Cache, Context, Failure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use parking_lot::Mutex;
use provider_sdk::{SecretView, annotations::parse_hostname};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub(crate) struct Secrets {
    context: Context,
    /// `None` on a standby, which so holds no Secret.
    watches: Mutex<Option<Watches>>,
}

struct Watches {
    by_key: HashMap<String, Cache<SecretView>>,
    changed: UnboundedSender<String>,
}

struct Following<'a>(&'a Secrets);

impl Secrets {
    pub(crate) fn new(context: Context) -> Self {
        Self { context, watches: Mutex::default() }
    }

    /// Reports the key of each Secret that changes. Dropping the future ends every watch.
    pub(crate) async fn follow(&self, on_change: impl Fn(&str)) {
        let (changed, mut changes) = unbounded_channel();
        *self.watches.lock() = Some(Watches { by_key: HashMap::new(), changed });
        let _following = Following(self);
        while let Some(key) = changes.recv().await {
            on_change(&key);
        }
    }

    /// `None` if it does not exist, or may not be read.
    pub(crate) async fn get(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<SecretView>>, Failure> {
        // The name goes into a URL and a selector, and no Secret can have any other kind of name.
        if parse_hostname(name).as_deref() != Some(name) {
            return Ok(None);
        }
        let key = format!("{namespace}/{name}");
        if let Some(cache) = self.watch(namespace, name, &key).filter(Cache::is_synced) {
            return Ok(cache.get(&key).map(|cached| cached.view));
        }
        // A read says why it fails, where a watch would only keep the reconcile waiting.
        let api = Api::<Secret>::namespaced(self.context.client.clone(), namespace);
        match api.get_opt(name).await {
            // Backends must go on following. The watch tells when the Secret can be read.
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
            read => Ok(read?.map(|secret| Arc::new(SecretView::from(&secret)))),
        }
    }

    pub(crate) fn keep_only(&self, keys: &BTreeSet<String>) {
        if let Some(watches) = &mut *self.watches.lock() {
            watches.by_key.retain(|key, _| keys.contains(key));
        }
    }

    fn watch(&self, namespace: &str, name: &str, key: &str) -> Option<Cache<SecretView>> {
        let mut watches = self.watches.lock();
        let Watches { by_key, changed } = watches.as_mut()?;
        let cache = by_key.entry(key.to_owned()).or_insert_with(|| {
            let cache = self.context.cache_one(namespace, name);
            let (mut changes, changed, key) = (cache.subscribe(), changed.clone(), key.to_owned());
            let first_list = cache.clone();
            tokio::spawn(async move {
                // It may have gone between a read and the first list, which then shows no change.
                tokio::select! {
                    () = async move { first_list.synced().await } => {}
                    () = changed.closed() => return,
                }
                while changed.send(key.clone()).is_ok() && changes.recv().await.is_some() {}
            });
            cache
        });
        Some(cache.clone())
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.watches.lock().take();
    }
}
