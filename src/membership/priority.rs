//! Which members are the hosts of a kind.
//!
//! Each member that lists a kind has a *priority* for that kind, or none. The hosts are the members that share the
//! best priority, so a lower priority is a fallback that counts only while no member has a better one. The priority
//! follows from the member's own pod, so all views agree on it. `docs/record.md` specifies the rule.

use super::{Pod, Record, SeatStage, Status};

/// Members of an earlier protocol, and members without a mesh, are hosts only while they are up.
const FIRST_PROTOCOL_WITH_FALLBACKS: u32 = 3;

/// How much a member is preferred as a host of one kind. The best priority comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// The pod is Ready. Or the pod has been Ready, and its member has not yielded the kind since.
    ///
    /// A terminating pod has this priority for its entities while its member holds a seat.
    Regular,
    /// As `Regular`, but the member waits for a seat.
    Unseated,
    /// As `Regular`, but the pod is terminating. This comes before `NotReady`, so that in a rollout the entities stay
    /// where they are until a replacement is Ready.
    Terminating,
    /// The pod has never been Ready, or its member has yielded the kind.
    NotReady,
    /// As `NotReady`, but the pod is terminating.
    TerminatingNotReady,
    /// The member has begun to leave. It takes no new messages, but can work off the messages that it has.
    Leaving,
}

impl Priority {
    pub const COUNT: usize = Self::Leaving as usize + 1;

    /// The priority for `kind` of the member that wrote `record` and has this status. `None` if the member cannot be
    /// a host at all.
    pub fn of(kind: &str, pod: &Pod, record: &Record, status: Status) -> Option<Self> {
        if record.protocol < Some(FIRST_PROTOCOL_WITH_FALLBACKS) {
            return (status == Status::Up).then_some(Self::Regular);
        }
        // Only a member with a run has state to keep. And only such a member is declared down if it dies, which it
        // has to be, because a dead member never yields.
        let is_regular =
            pod.ready || (record.was_ready && record.has_run() && !record.yielded_kinds.contains(kind));
        let seat: Option<SeatStage> =
            record.seat.filter(|_| record.has_entities_of(kind)).map(|seat| seat.stage);
        match status {
            Status::Up | Status::NotReady if is_regular && seat == Some(SeatStage::Waiting) => {
                Some(Self::Unseated)
            }
            Status::Up | Status::NotReady if is_regular => Some(Self::Regular),
            Status::Up | Status::NotReady => Some(Self::NotReady),
            Status::Down | Status::Aside => None,
            Status::Leaving if record.aside().is_some() => None,
            Status::Leaving if record.leaving => record.has_run().then_some(Self::Leaving),
            Status::Leaving if is_regular && seat == Some(SeatStage::Held) && record.has_run() => {
                Some(Self::Regular)
            }
            Status::Leaving if is_regular => Some(Self::Terminating),
            Status::Leaving => Some(Self::TerminatingNotReady),
        }
    }
}

#[cfg(test)]
mod tests;
