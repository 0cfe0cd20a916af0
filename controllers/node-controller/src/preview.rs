//! What the next sweep would do to each Node. It stores nothing but in the cache.

use std::{collections::BTreeMap, sync::Arc};

use controller_kit::{Failure, Intent, Preview};
use provider_sdk::{Change, CloudError, Concern, Lookup, NodeView, Problem};
use tokio::time::Instant;

use crate::{NodeController, deletion::HELD_BACK, sync};

const NONE: &str = "none";

impl NodeController {
    pub(crate) async fn rehearse(&self, as_of: Instant) -> Vec<Preview> {
        let all = self.nodes.snapshot();
        let ours: Vec<_> = all.iter().filter(|node| self.is_ours(node)).cloned().collect();
        let mut previews = Vec::new();
        for (node, lookup) in ours.iter().zip(self.instances.lookup(&ours, as_of).await) {
            let preview = |it| self.rehearse_one(it, node, lookup.clone(), &all, as_of);
            previews.push(Preview::patiently(format!("Node {}", node.name), preview).await);
        }
        previews
    }

    async fn rehearse_one(
        &self,
        mut preview: Preview,
        node: &Arc<NodeView>,
        mut lookup: Result<Lookup, CloudError>,
        all: &[Arc<NodeView>],
        as_of: Instant,
    ) -> Result<Preview, Failure> {
        let (mut next, alone) = (sync::tidied(node), std::slice::from_ref(node));
        if lookup.as_ref().is_err_and(|error| Failure::from(error.clone()).is_routine()) {
            lookup = self.instances.lookup(alone, as_of).await.pop().unwrap_or(lookup);
        }
        match lookup? {
            Lookup::Found(instance) => {
                let addresses = sync::addresses_of(&next, &instance);
                let joins = !next.is_initialized() && addresses.is_ok();
                match addresses {
                    Ok(addresses) => next.addresses = addresses,
                    Err(why) => preview.problems.push(Problem::error("addresses", why)),
                }
                next = sync::aligned(&next, &instance, joins);
                if joins {
                    let prepare = |target| format!("prepare {target} in the cloud for pod traffic");
                    let steps = instance.to_prepare.iter().map(prepare);
                    preview
                        .steps
                        .extend(steps.map(|it| Intent::new(Concern::Settings, it, vec![])));
                    sync::initialize(&mut next, &instance);
                }
            }
            Lookup::Unmatched(why) => preview.problems.push(Problem::error("instance", why)),
            _ => {
                let id = node.provider_id.as_deref().unwrap_or_default();
                let mut problem = format!("the cloud shows no instance {id}");
                if self.may_delete(node) && !node.deleting {
                    if !self.instances.shows_any(all).await? {
                        problem = HELD_BACK.into();
                    } else if self.instances.confirm_gone(alone, as_of).await.pop().transpose()?
                        == Some(true)
                    {
                        let summary =
                            format!("delete the Node: the cloud confirms that {id} is gone");
                        preview.steps.push(Intent::new(Concern::Delete, summary, vec![]));
                        self.nodes.suppose(&node.name, None);
                        return Ok(preview);
                    }
                }
                preview.problems.push(Problem::error("instance", problem));
            }
        }

        let changes = changes(node, &next);
        if !changes.is_empty() {
            let joins = next.is_initialized() && !node.is_initialized();
            let summary = if joins { "initialise the Node" } else { "update the Node" };
            preview.steps.push(Intent::new(Concern::Settings, summary, changes));
            self.nodes.suppose(&node.name, Some(next.into()));
        }
        Ok(preview)
    }
}

fn changes(old: &NodeView, new: &NodeView) -> Vec<Change> {
    let (old, new) = (fields(old), fields(new));
    let changed = new.iter().filter(|(field, value)| old.get(*field) != Some(value));
    changed
        .map(|(field, to)| Change::new(field, old.get(field).map_or(NONE, |it| it), to))
        .collect()
}

/// Those that this controller writes.
fn fields(node: &NodeView) -> BTreeMap<String, String> {
    let list = |all: Vec<String>| if all.is_empty() { NONE.into() } else { all.join(", ") };
    let addresses = node.addresses.iter().map(|it| format!("{} {}", it.kind.as_str(), it.address));
    let own = [
        ("addresses".into(), list(addresses.collect())),
        ("providerID".into(), list(node.provider_id.iter().cloned().collect())),
        ("taints".into(), list(node.taints.iter().map(|it| it.key.clone()).collect())),
    ];
    let labels = node.labels.iter().map(|(key, value)| (format!("label {key}"), value.clone()));
    labels.chain(own).collect()
}
