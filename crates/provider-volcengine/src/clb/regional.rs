//! Allow lists and certificates. They belong to the region, so two instances can share them.

use provider_sdk::{CloudError, Concern, Operation, Problem, Resource, StepId};
use serde::Deserialize;
use serde_json::json;

use super::{Call, Clb, OWNER_TAG, Planner, Tags, marks::Owner};
use crate::api::Product;

/// What people and the API call one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(super) tag_type: &'static str,
    noun: &'static str,
    describe: &'static str,
    delete: &'static str,
    /// The reason of the Warning that one is kept.
    kept: &'static str,
}

pub(crate) const ALLOW_LIST: Kind = Kind {
    name: "allow list",
    tag_type: "acl",
    noun: "Acl",
    describe: "DescribeAcls",
    delete: "DeleteAcl",
    kept: "AllowListKept",
};

pub(crate) const CERTIFICATE: Kind = Kind {
    name: "certificate",
    tag_type: "certificate",
    noun: "Certificate",
    describe: "DescribeCertificates",
    delete: "DeleteCertificate",
    kept: "CertificateKept",
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Regional {
    #[serde(skip)]
    pub(crate) kind: Kind,
    #[serde(alias = "AclId", alias = "CertificateId")]
    pub(crate) id: String,
    pub(crate) create_time: String,
    pub(crate) tags: Tags,
    /// The IDs of those that use it.
    pub(crate) listeners: Vec<String>,
    /// An allow list's CIDRs, if they were read.
    #[serde(skip)]
    pub(crate) entries: Vec<String>,
}

impl Clb {
    /// The owner's, the oldest first. A lost reply can have left a second.
    pub(crate) async fn regional(
        &self,
        kind: Kind,
        owner: &Owner,
    ) -> Result<Vec<Regional>, CloudError> {
        let filter = json!({"TagFilters": [{"Key": OWNER_TAG, "Values": owner.uids()}]});
        let (api, list) = (&self.account.api, format!("{}s", kind.noun));
        let mut all: Vec<Regional> = api.list(Product::Clb, kind.describe, filter, &list).await?;
        all.retain(|it| owner.is_on(&it.tags));
        all.sort_by(|a, b| (&a.create_time, &a.id).cmp(&(&b.create_time, &b.id)));
        Ok(all.into_iter().map(|it| Regional { kind, ..it }).collect())
    }

    /// Says so, as a problem with `key`, if the region has none with this ID.
    pub(crate) async fn regional_flaw(
        &self,
        kind: Kind,
        id: &str,
        key: &str,
    ) -> Result<Option<Problem>, CloudError> {
        let (filter, list) =
            (json!({format!("{}Ids", kind.noun): [id]}), format!("{}s", kind.noun));
        let is_missing =
            self.account.api.finds_nothing(Product::Clb, kind.describe, filter, &list).await?;
        let message = format!("there is no {} {id} in this account and region", kind.name);
        Ok(is_missing.then(|| Problem::error(key, message)))
    }
}

impl Planner<'_> {
    /// Deletes those that only the object's listeners on this instance use. These let go in `after`.
    pub(crate) fn delete_regional<'r>(
        &mut self,
        concern: Concern,
        spare: impl IntoIterator<Item = &'r Regional>,
        after: &[StepId],
    ) {
        for Regional { kind, id, listeners, .. } in spare {
            match listeners.iter().find(|it| !self.seen.has_listener(it)) {
                None => {
                    let call = Call::new(kind.delete, json!({format!("{}Id", kind.noun): id}));
                    let resource = Resource::new(kind.name, id);
                    self.add(concern, Operation::Delete, resource, call.regional(), after);
                }
                Some(_) if self.target.sibling.is_some() => {}
                Some(user) => {
                    let message =
                        format!("{} {id} is kept, since listener {user} uses it", kind.name);
                    self.report(Problem::warning(self.key, message).with_reason(kind.kept));
                }
            }
        }
    }
}
