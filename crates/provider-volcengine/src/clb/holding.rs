use std::sync::Arc;

use provider_sdk::Problem;

use super::Instance;

/// Which instance a Service or an Ingress has.
pub(crate) enum Holding {
    Nothing,
    /// The one with this ID is confirmed gone.
    Lost(String),
    /// We have just ordered one, and the account does not show it yet.
    Unseen,
    Instance(Arc<Instance>),
    /// Going on would cost the object its address.
    Refused(Problem),
    /// The account shows nothing of this cluster, so an absence proves nothing.
    WrongAccount,
}

impl Holding {
    pub(crate) fn instance(&self) -> Option<&Instance> {
        if let Self::Instance(instance) = self { Some(instance) } else { None }
    }
}
