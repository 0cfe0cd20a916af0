//! What ties each view to its Kubernetes kind, so that caches and Events need know none.

use k8s_openapi::api::{
    core::v1::{Node, Secret, Service},
    networking::v1::Ingress,
};

use crate::{IngressView, NodeView, SecretView, ServiceView};

/// The part of a Kubernetes object that a provider is shown.
pub trait View: for<'a> From<&'a Self::Object> {
    /// The whole object.
    type Object: k8s_openapi::Resource;
}

/// A view that says which object it shows, so that an Event can be about it.
pub trait NamedView: View {
    /// The namespace, if the kind has one, the name and the UID.
    fn reference(&self) -> (Option<&str>, &str, &str);
}

impl View for IngressView {
    type Object = Ingress;
}

impl View for NodeView {
    type Object = Node;
}

impl View for SecretView {
    type Object = Secret;
}

impl View for ServiceView {
    type Object = Service;
}

impl NamedView for NodeView {
    fn reference(&self) -> (Option<&str>, &str, &str) {
        (None, &self.name, &self.uid)
    }
}

impl NamedView for ServiceView {
    fn reference(&self) -> (Option<&str>, &str, &str) {
        (Some(&self.namespace), &self.name, &self.uid)
    }
}
