use std::sync::{Arc, OnceLock};

/// The UID of the `kube-system` Namespace, which identifies a cluster with no setting.
///
/// A provider is built before the API server has answered, so it keeps a clone and calls
/// [`get`](Self::get) when it needs the value. For a controller that asks for it, the value is
/// there before the first reconcile or preview, though not always for [`check`](crate::Provider::check).
///
/// ```
/// let uid = provider_sdk::ClusterUid::default();
/// let kept_by_the_provider = uid.clone();
/// assert_eq!(kept_by_the_provider.get(), None);
/// uid.set("5f0c");
/// assert_eq!(kept_by_the_provider.get(), Some("5f0c"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct ClusterUid(Arc<OnceLock<String>>);

impl ClusterUid {
    /// `None` until the cluster has been read, and wherever there is no cluster.
    pub fn get(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    /// Gives every clone the value. Only the first call has an effect.
    pub fn set(&self, uid: impl Into<String>) {
        self.0.get_or_init(|| uid.into());
    }
}
