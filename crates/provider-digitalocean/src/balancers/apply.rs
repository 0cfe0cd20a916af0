//! Carries out the steps of a plan, and keeps the inventory in step with them.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use provider_sdk::{CloudError, ErrorKind, Facts};
use tokio::time::Instant;

use super::Balancers;
use crate::{
    annotations::{ID, TYPE},
    api::{Backends, BalancerRequest, Settings},
};

/// How long a load balancer that was certainly created may stay out of sight.
const AFTER_SUCCESS: Duration = Duration::from_secs(60);
/// How long to watch for one whose create got no answer, before sending it again.
const AFTER_SILENCE: Duration = Duration::from_secs(15);

pub(crate) enum Action {
    Create {
        uid: String,
        request: Box<BalancerRequest>,
        writes_type: bool,
    },
    /// Makes the load balancer that is to replace the one with the ID `old`.
    CreateSuccessor {
        uid: String,
        old: String,
        request: Box<BalancerRequest>,
    },
    Update(String, Edit),
    AddDroplets(String, BTreeSet<u64>),
    RemoveDroplets(String, BTreeSet<u64>),
    Tag(String, String),
    Delete {
        id: String,
        uid: String,
        then: Facts,
    },
}

pub(crate) enum Edit {
    /// With the tags to send.
    Settings(Box<Settings>, Vec<String>),
    Size(String, u32),
    Name(String),
    Droplets(BTreeSet<u64>),
}

/// The Services for which a create was sent and not yet seen finished. The API has no idempotency
/// token, so this is what keeps a slow account from getting two. If it is lost in a crash, the
/// twin is recognised by its name, and deleted.
#[derive(Default)]
pub(super) struct Creations(Mutex<HashMap<String, Instant>>);

impl Creations {
    fn expect(&self, uid: &str, patience: Duration) {
        let (mut deadlines, now) = (self.0.lock(), Instant::now());
        deadlines.retain(|_, deadline| *deadline > now);
        deadlines.insert(uid.to_owned(), now + patience);
    }

    pub(super) fn may_still_appear(&self, uid: &str) -> bool {
        self.0.lock().get(uid).is_some_and(|deadline| *deadline > Instant::now())
    }

    pub(super) fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}

impl Balancers {
    pub(super) async fn carry_out(&self, action: Action) -> Result<Facts, CloudError> {
        let (api, inventory) = (&self.account.api, &self.account.balancers);
        let (id, result) = match action {
            Action::Create { uid, request, writes_type } => {
                return self.create(&uid, &uid, &request, writes_type).await;
            }
            Action::CreateSuccessor { uid, old, request } => {
                let mut facts = self.create(&uid, &old, &request, false).await?;
                facts.is_successor = true;
                return Ok(facts);
            }
            Action::Delete { id, uid, then } => {
                api.delete_balancer(&id).await.inspect_err(|_| inventory.invalidate(&id))?;
                inventory.remove(&id);
                self.creations.forget(&uid);
                return Ok(then);
            }
            Action::Update(id, edit) => (id.clone(), self.update(&id, edit).await),
            Action::AddDroplets(id, added) => {
                let result = api.add_droplets(&id, &Vec::from_iter(added.clone())).await;
                let result =
                    result.map(|()| inventory.amend(&id, |it| it.droplet_ids.extend(added)));
                (id, result)
            }
            Action::RemoveDroplets(id, gone) => {
                let result = api.remove_droplets(&id, &Vec::from_iter(gone.clone())).await;
                let result = result
                    .map(|()| inventory.amend(&id, |it| it.droplet_ids = &it.droplet_ids - &gone));
                (id, result)
            }
            Action::Tag(id, tag) => {
                let result = api.tag_balancer(&id, &tag).await;
                inventory.invalidate(&id);
                (id, result)
            }
        };
        result.inspect_err(|_| inventory.invalidate(&id)).map(|()| Facts::default())
    }

    /// A create that gets no answer is remembered under `in_doubt`.
    async fn create(
        &self,
        uid: &str,
        in_doubt: &str,
        request: &BalancerRequest,
        writes_type: bool,
    ) -> Result<Facts, CloudError> {
        let created = self.account.api.create_balancer(request).await.inspect_err(|error| {
            if error.kind() == ErrorKind::OutcomeUnknown {
                self.creations.expect(in_doubt, AFTER_SILENCE);
            }
        })?;
        self.creations.expect(uid, AFTER_SUCCESS);
        let mut facts = Facts::default().holding(Some(&created.id)).annotate(ID.key, &created.id);
        facts.is_made = true;
        self.account.balancers.put(created);
        Ok(if writes_type { facts.annotate(TYPE.key, &request.shape.r#type) } else { facts })
    }

    /// An update replaces everything, so it starts from the load balancer as earlier steps left it.
    async fn update(&self, id: &String, edit: Edit) -> Result<(), CloudError> {
        let inventory = &self.account.balancers;
        let gone = || CloudError::new(ErrorKind::NotFound, format!("load balancer {id} is gone"));
        let mut request = inventory.latest(id).await?.ok_or_else(gone)?.as_request();
        let shape = &mut request.shape;
        match edit {
            Edit::Settings(settings, tags) => (shape.settings, shape.tags) = (*settings, tags),
            Edit::Size(slug, units) => (shape.size, shape.size_unit) = (slug, units),
            Edit::Name(name) => shape.name = name,
            Edit::Droplets(ids) => request.backends = Backends::DropletIds(ids),
        }
        inventory.put(self.account.api.update_balancer(id, &request).await?);
        Ok(())
    }
}
