//! One write to the cloud, described by data. Its text is made from that, and no logic reads it.

use std::fmt;

/// One write to the cloud. `A` is the driver's own description of it.
///
/// ```
/// use provider_sdk::{Change, Concern, Operation, Resource, Step};
///
/// let listener = Resource::new("listener", "tcp:80");
/// let step = Step::new(Concern::Settings, Operation::Update, listener, ());
/// let step = step.changing([Change::new("idle timeout", 60, 300)]);
/// assert_eq!(step.to_string(), "update listener tcp:80 (idle timeout: 60 -> 300)");
/// assert!(!step.is_destructive());
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step<A> {
    /// What it is about, which decides when it may be taken.
    pub concern: Concern,
    /// What it does.
    pub operation: Operation,
    /// What it does that to.
    pub resource: Resource,
    /// The fields that it changes.
    pub changes: Vec<Change>,
    /// Each setting of what it makes, and its value. Only a preview shows them.
    pub fields: Vec<(String, String)>,
    /// A side effect that the operator should be warned of.
    pub caution: Option<String>,
    /// What the driver needs to carry it out.
    pub action: A,
    drops_traffic: bool,
    pub(crate) needs: Vec<StepId>,
    pub(crate) lock: Option<String>,
}

/// A step's place in its [`Plan`](crate::Plan).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepId(pub(crate) usize);

/// What a step is about, which decides when it may be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Concern {
    /// It makes the load balancer or the firewall itself.
    Create,
    /// It applies what the object states. It waits while changes are held.
    Settings,
    /// It follows the cluster, even while settings are invalid or held.
    Backends,
    /// It writes a mark of ownership or retention. It never waits, and is never drift.
    Marks,
    /// It is part of a removal.
    Delete,
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Operation {
    /// "create RESOURCE".
    Create,
    /// "update RESOURCE".
    Update,
    /// "rename RESOURCE".
    Rename,
    /// "start RESOURCE".
    Start,
    /// "move to RESOURCE".
    MoveTo,
    /// "set THIS of RESOURCE". For backends, it may take traffic from one.
    Set(String),
    /// "add THIS to RESOURCE".
    Add(String),
    /// "remove THIS from RESOURCE".
    Remove(String),
    /// "open THIS in RESOURCE".
    Open(String),
    /// "close THIS in RESOURCE".
    Close(String),
    /// "delete RESOURCE".
    Delete,
}

/// What a step writes to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    /// The cloud's word for it, such as `server group`.
    pub kind: &'static str,
    /// Its name or its ID.
    pub name: String,
}

/// One field's old and new value, for people to read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Change {
    /// The cloud's name for it, or the key that sets it.
    pub field: String,
    /// Its present value.
    pub from: String,
    /// Its new value.
    pub to: String,
}

impl Resource {
    /// A resource of this kind and name.
    pub fn new(kind: &'static str, name: impl fmt::Display) -> Self {
        Self { kind, name: name.to_string() }
    }
}

impl Change {
    /// A change of this field.
    pub fn new(field: impl Into<String>, from: impl fmt::Display, to: impl fmt::Display) -> Self {
        Self { field: field.into(), from: from.to_string(), to: to.to_string() }
    }
}

impl<A> Step<A> {
    /// A step that waits for no other.
    pub fn new(concern: Concern, operation: Operation, resource: Resource, action: A) -> Self {
        let (changes, fields, caution, drops_traffic, needs, lock) = Default::default();
        Self {
            concern,
            operation,
            resource,
            changes,
            fields,
            caution,
            action,
            drops_traffic,
            needs,
            lock,
        }
    }

    /// Names the fields that it changes.
    pub fn changing(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.changes.extend(changes);
        self
    }

    /// Names the settings of what it makes. They must hold no secret.
    pub fn with_fields(mut self, fields: impl IntoIterator<Item = (String, String)>) -> Self {
        self.fields.extend(fields);
        self
    }

    /// Warns of a side effect.
    pub fn with_caution(mut self, caution: impl Into<String>) -> Self {
        self.caution = Some(caution.into());
        self
    }

    /// Says whether it closes a port or costs an address, although it deletes nothing.
    pub fn dropping_traffic(mut self, drops: bool) -> Self {
        self.drops_traffic |= drops;
        self
    }

    /// Runs only once `step` has succeeded and its result is stored.
    pub fn after(mut self, step: StepId) -> Self {
        self.needs.push(step);
        self
    }

    /// Steps with the same lock run one at a time, in the order of the plan.
    pub fn locking(mut self, parent: impl Into<String>) -> Self {
        self.lock = Some(parent.into());
        self
    }

    /// Whether it deletes something, closes a port or costs an address.
    pub fn is_destructive(&self) -> bool {
        self.drops_traffic
            || self.concern == Concern::Delete
            || matches!(self.operation, Operation::Delete | Operation::Close(_))
    }

    /// What it does, without its changes.
    pub fn summary(&self) -> String {
        let resource = &self.resource;
        match &self.operation {
            Operation::Create => format!("create {resource}"),
            Operation::Update => format!("update {resource}"),
            Operation::Rename => format!("rename {resource}"),
            Operation::Start => format!("start {resource}"),
            Operation::MoveTo => format!("move to {resource}"),
            Operation::Set(what) => format!("set {what} of {resource}"),
            Operation::Add(what) => format!("add {what} to {resource}"),
            Operation::Remove(what) => format!("remove {what} from {resource}"),
            Operation::Open(what) => format!("open {what} in {resource}"),
            Operation::Close(what) => format!("close {what} in {resource}"),
            Operation::Delete => format!("delete {resource}"),
        }
    }

    pub(crate) fn swap_action<B>(self, new: B) -> (Step<B>, A) {
        let step = Step {
            concern: self.concern,
            operation: self.operation,
            resource: self.resource,
            changes: self.changes,
            fields: self.fields,
            caution: self.caution,
            action: new,
            drops_traffic: self.drops_traffic,
            needs: self.needs,
            lock: self.lock,
        };
        (step, self.action)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl<A> fmt::Display for Step<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        let changes: Vec<_> =
            self.changes.iter().map(|c| format!("{}: {} -> {}", c.field, c.from, c.to)).collect();
        if changes.is_empty() { Ok(()) } else { write!(f, " ({})", changes.join("; ")) }
    }
}
