use tokio_util::sync::CancellationToken;

use crate::Call;

/// Trouble for the next calls that match.
#[derive(Clone, Debug)]
pub struct Fault {
    /// Empty for any.
    pub method: &'static str,
    pub path_prefix: String,
    /// Narrows it to calls with this in their query.
    pub parameter: Option<&'static str>,
    pub times: usize,
    pub mishap: Mishap,
}

#[derive(Clone, Debug)]
pub enum Mishap {
    /// Does nothing, and answers with this status and message.
    Refuse(u16, &'static str),
    /// Does the work, and cuts the connection in the middle of the reply.
    LoseReply,
    /// Does the work, and keeps the reply until the token is cancelled.
    HoldReply(CancellationToken),
}

#[derive(Default)]
pub(crate) struct Faults(Vec<Fault>);

impl Faults {
    pub(crate) fn add(&mut self, fault: Fault) {
        self.0.push(fault);
    }

    pub(crate) fn strike(&mut self, call: &Call) -> Option<Mishap> {
        let fault = self.0.iter_mut().find(|fault| {
            fault.times > 0
                && (fault.method.is_empty() || fault.method == call.method)
                && call.path.starts_with(&fault.path_prefix)
                && fault.parameter.is_none_or(|name| call.query.contains_key(name))
        })?;
        fault.times -= 1;
        Some(fault.mishap.clone())
    }
}
