use std::collections::BTreeMap;

/// What the provider learned and the controller must store on the Kubernetes object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts {
    /// Annotations to set, or with `None` to remove.
    pub annotations: BTreeMap<String, Option<String>>,
    /// Labels, likewise.
    pub labels: BTreeMap<String, Option<String>>,
    /// The step has only started a job in the cloud. What needs it, or shares its lock, must wait
    /// for a later plan.
    pub is_pending: bool,
    /// The cloud's ID of the resource that the object now holds, or `Some(None)` for none.
    pub resource_id: Option<Option<String>>,
    /// That resource succeeds the one held so far, which stays published until this one is whole.
    pub is_successor: bool,
    /// The object came with an address, and yet nothing in the cloud is taken over from another
    /// controller. So no change is held.
    pub is_no_takeover: bool,
    /// That resource was [made](crate::Record::made) for the object.
    pub is_made: bool,
    /// All that is now [inherited](crate::Record::inherited).
    pub inherited: Option<BTreeMap<String, String>>,
}

impl Facts {
    pub fn annotate(mut self, key: &str, value: impl Into<String>) -> Self {
        self.annotations.insert(key.to_owned(), Some(value.into()));
        self
    }

    pub fn remove_annotation(mut self, key: &str) -> Self {
        self.annotations.insert(key.to_owned(), None);
        self
    }

    /// Sets a label, or with `None` removes it.
    pub fn label(mut self, key: &str, value: Option<&str>) -> Self {
        self.labels.insert(key.to_owned(), value.map(str::to_owned));
        self
    }

    pub fn holding(mut self, resource_id: Option<&str>) -> Self {
        self.resource_id = Some(resource_id.map(str::to_owned));
        self
    }

    /// Adds `later`, which wins where both speak of the same thing.
    pub fn and(mut self, later: Self) -> Self {
        self.annotations.extend(later.annotations);
        self.labels.extend(later.labels);
        self.is_pending |= later.is_pending;
        self.is_successor |= later.is_successor;
        self.is_no_takeover |= later.is_no_takeover;
        self.is_made |= later.is_made;
        self.inherited = later.inherited.or(self.inherited);
        self.resource_id = later.resource_id.or(self.resource_id);
        self
    }
}
