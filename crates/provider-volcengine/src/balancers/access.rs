//! Source ranges, which become an allow list of the Service's own on each of its listeners.

use std::collections::BTreeSet;

use ipnet::IpNet;
use provider_sdk::{CloudError, Concern, ServiceView, StepId, annotations::Reader, some_of};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    annotations::{ACL_STATUS, LENT_GROUPS},
    api::{Api, Product},
    clb::{Call, Id, Mark, OWNER_TAG, Planner, Tags},
};

const MOST_ENTRIES: usize = 300;
const PER_CALL: usize = 50;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Acl {
    #[serde(rename = "AclId")]
    pub(super) id: String,
    create_time: String,
    tags: Tags,
    acl_entries: Vec<Entry>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Entry {
    entry: String,
}

/// `None` is everyone. The CLB has no IPv6 address, so such ranges let nobody in.
pub(super) fn ranges(
    reader: &mut Reader<'_>,
    service: &ServiceView,
    has_lent_groups: bool,
) -> Option<BTreeSet<IpNet>> {
    let (key, ranges) = reader.source_ranges(service);
    let mut ranges = ranges.filter(|ranges| !ranges.is_empty())?;
    ranges.retain(|range| range.addr().is_ipv4());
    if ranges.iter().any(|range| range.prefix_len() == 0) {
        return None;
    }
    if let Some(range) = ranges.iter().find(|range| range.addr().is_unspecified()) {
        reader.refuse(key, format!("a CLB takes no range that starts at 0.0.0.0, as {range} does"));
    }
    if ranges.len() > MOST_ENTRIES {
        reader.refuse(
            key,
            format!("a CLB takes {MOST_ENTRIES} ranges, and these are {}", ranges.len()),
        );
    }
    if reader.choice(&ACL_STATUS) == Some("on") {
        reader.refuse(
            key,
            format!("a listener has either these or the lists of {}; remove one", ACL_STATUS.key),
        );
    }
    if has_lent_groups {
        reader.refuse(
            key,
            format!(
                "the listeners of {} are yours; put a list of your own on them",
                LENT_GROUPS.key
            ),
        );
    }
    Some(ranges)
}

/// The Service's own lists, the oldest first. A lost reply can have left a second.
pub(super) async fn read(api: &Api, mark: &Mark) -> Result<Vec<Acl>, CloudError> {
    let filter = json!({"TagFilters": [{"Key": OWNER_TAG, "Values": [mark.uid]}]});
    let mut listed: Vec<Acl> = api.list(Product::Clb, "DescribeAcls", filter, "Acls").await?;
    listed.retain(|acl| mark.is_on(&acl.tags));
    listed.sort_by(|a, b| (&a.create_time, &a.id).cmp(&(&b.create_time, &b.id)));
    let mut all = Vec::new();
    for Acl { id, .. } in listed {
        all.extend(api.get(Product::Clb, "DescribeAclAttributes", json!({"AclId": id})).await?);
    }
    Ok(all)
}

/// Whether the list would get a range that it lacks.
pub(super) fn widens(actual: &Acl, ranges: &BTreeSet<IpNet>) -> bool {
    ranges.iter().any(|range| actual.acl_entries.iter().all(|it| it.entry != range.to_string()))
}

/// Returns the list, and the steps that must be done before a listener uses it.
pub(super) fn align(
    planner: &mut Planner<'_>,
    name: &str,
    actual: Option<&Acl>,
    ranges: &BTreeSet<IpNet>,
    after: &[StepId],
) -> (Id, Vec<StepId>) {
    let id = actual.map(|acl| Id::known(&acl.id)).unwrap_or_else(|| {
        let call = Call::new("CreateAcl", json!({"AclName": name, "Tags": planner.mark.tags([])}));
        planner.make(format!("create allow list {name}"), call.regional(), "AclId", &[])
    });
    let present: BTreeSet<_> =
        actual.iter().flat_map(|acl| &acl.acl_entries).map(|it| it.entry.clone()).collect();
    let wanted: BTreeSet<_> = ranges.iter().map(IpNet::to_string).collect();
    let mut changes = [
        (true, Vec::from_iter(wanted.difference(&present))),
        (false, Vec::from_iter(present.difference(&wanted))),
    ];
    // New entries go in first, so that a client in both an old and a new range is never refused.
    if wanted.union(&present).count() > MOST_ENTRIES {
        changes.reverse();
    }
    let mut steps = Vec::new();
    for (adds, entries) in changes {
        for batch in entries.chunks(PER_CALL) {
            let (verb, call) = match adds {
                true => {
                    let entries: Value =
                        batch.iter().map(|entry| json!({"Entry": entry})).collect();
                    ("allow", Call::new("AddAclEntries", json!({"AclEntries": entries})))
                }
                false => {
                    ("no longer allow", Call::new("RemoveAclEntries", json!({"Entries": batch})))
                }
            };
            let call = call.with("AclId", &id).regional();
            steps.push(planner.push(
                planner.step(Concern::Settings, format!("{verb} {}", some_of(batch)), call),
                after,
            ));
        }
    }
    (id, steps)
}

pub(super) fn delete(planner: &mut Planner<'_>, acls: &[Acl], after: &[StepId]) {
    for Acl { id, .. } in acls {
        let call = Call::new("DeleteAcl", json!({"AclId": id})).regional();
        planner.push(planner.step(Concern::Delete, format!("delete allow list {id}"), call), after);
    }
}
