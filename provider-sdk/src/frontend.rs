use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;

use crate::{
    Ingress, Record,
    annotations::{ALLOW_REPLACE, Reader},
};

/// An object that has a load balancer: a Service or an Ingress.
pub trait Frontend: Clone + Send + Sync + 'static {
    const API_VERSION: &str;
    const KIND: &str;

    fn head(&self) -> Head<'_>;

    fn marks_mut(&mut self) -> Marks<'_>;

    /// A digest of what a user can edit. It is stored, so what goes into it must never change.
    fn fingerprint(&self) -> String;

    /// Tells the later controllers of a preview whether a load balancer is about to be made.
    fn suppose_new_balancer(&mut self, _awaits: bool) {}

    /// `namespace/name`.
    fn key(&self) -> String {
        format!("{}/{}", self.head().namespace, self.head().name)
    }

    /// The object's own record, if it has a readable one.
    fn record(&self) -> Option<Record> {
        Record::stored_in(self.head())
    }

    /// The other load balancer, while a replacement is under way. See [`Record::replaces`].
    fn replaces(&self) -> Option<String> {
        self.record()?.replaces
    }

    /// Whether its user has set `hawser/allow-replace`.
    fn allows_replacement(&self) -> bool {
        Reader::new(self.head().annotations).flag(&ALLOW_REPLACE) == Some(true)
    }

    /// The record for an object that has none.
    fn new_record(&self) -> Record {
        Record::first_for(self.head())
    }
}

/// What every [`Frontend`] has.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Head<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub deleting: bool,
    pub finalizers: &'a [String],
    pub annotations: &'a BTreeMap<String, String>,
    pub labels: &'a BTreeMap<String, String>,
    /// Those in the status.
    pub addresses: &'a [Ingress],
    /// The [`READY_CONDITION`](crate::READY_CONDITION), if it was ever written.
    pub condition: Option<&'a Condition>,
}

/// The metadata that a controller writes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Marks<'a> {
    pub finalizers: &'a mut Vec<String>,
    pub annotations: &'a mut BTreeMap<String, String>,
    pub labels: &'a mut BTreeMap<String, String>,
}

pub(crate) fn fingerprint_of(edited: &Value) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, edited.to_string().as_bytes());
    hex::encode(digest).chars().take(16).collect()
}
