//! What was taken over from VKE. Tags would be writes, so the object's record vouches for it
//! instead, until an edit needs a write anyway.

use std::{collections::BTreeMap, sync::Arc};

use provider_sdk::{Diff, Frontend};

use super::{Instance, Layout, Mark, Tags};

/// By ID, the part that each resource plays. That of an instance or a listener is empty.
pub(crate) type Inheritance = BTreeMap<String, String>;

/// The plan that `make` gives, which is told whether to tag what is inherited. It does so only if
/// the object was edited, and there is something else to write.
pub(crate) fn tagging_if_due<A>(object: &impl Frontend, make: impl Fn(bool) -> Diff<A>) -> Diff<A> {
    let quiet = make(false);
    let has_inherited = quiet.facts.inherited.as_ref().is_some_and(|it| !it.is_empty());
    let is_edited =
        || object.record().is_none_or(|it| it.fingerprint != Some(object.fingerprint()));
    if has_inherited && !quiet.plan.is_empty() && is_edited() { make(true) } else { quiet }
}

impl Mark {
    /// The instance as if it had our tags, if it is inherited.
    pub(crate) fn vouch_for(&self, mut instance: Arc<Instance>) -> Arc<Instance> {
        if let Some(tags) = self.implied_tags(&instance.id, &instance.tags) {
            Arc::make_mut(&mut instance).tags = tags;
        }
        instance
    }

    /// The same for its listeners and groups, and for our members of the user's groups.
    pub(crate) fn vouch_for_parts(&self, mut layout: Layout) -> Layout {
        if self.inherited.is_empty() {
            return layout;
        }
        let imply = |id: &str, tags: &mut Tags| {
            if let Some(implied) = self.implied_tags(id, tags) {
                *tags = implied;
            }
        };
        Arc::make_mut(&mut layout.listeners).iter_mut().for_each(|it| imply(&it.id, &mut it.tags));
        Arc::make_mut(&mut layout.groups).iter_mut().for_each(|it| imply(&it.id, &mut it.tags));
        let description =
            |(id, part): (&String, &String)| (id.clone(), self.member_prefix() + part);
        layout.implied_descriptions = Arc::new(self.inherited.iter().map(description).collect());
        layout
    }

    /// Tags that are really there always win.
    fn implied_tags(&self, id: &str, tags: &Tags) -> Option<Tags> {
        let part = self.inherited.get(id).filter(|_| tags.owner().is_none())?;
        Some(tags.implying(self, part))
    }
}
