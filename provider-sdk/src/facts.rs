use std::collections::BTreeMap;

/// What the provider learned and the controller must store on the Kubernetes object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts {
    /// Annotations to set, or with `None` to remove.
    pub annotations: BTreeMap<String, Option<String>>,
    /// The cloud's ID of the resource that the object now holds, or `Some(None)` for none.
    pub resource_id: Option<Option<String>>,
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

    pub fn holding(mut self, resource_id: Option<&str>) -> Self {
        self.resource_id = Some(resource_id.map(str::to_owned));
        self
    }

    /// Adds `later`, which wins where both speak of the same thing.
    pub fn and(mut self, later: Self) -> Self {
        self.annotations.extend(later.annotations);
        self.resource_id = later.resource_id.or(self.resource_id);
        self
    }
}
