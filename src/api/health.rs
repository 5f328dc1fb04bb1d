//! Answers for liveness and readiness probes.

use std::fmt;

use super::parts::Parts;

/// Whether a member is live and ready. `Display` gives the reason, for the body of a probe.
///
/// A stale view fails neither: an outage of the API server would fail every pod at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Health(State);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Ready,
    TooFew { members: usize, wanted: usize },
    Leaving,
    Evicted,
    Stopped,
}

impl Health {
    pub(super) fn of(parts: &Parts) -> Self {
        let (lifecycle, topology) = (parts.lifecycle(), parts.provider.topology.current());
        let me = parts.provider.registrar.as_ref().and_then(|registrar| topology.member(&registrar.id));
        // Members that are not Ready count, or else none could become the first.
        let (members, wanted) = (topology.len(), parts.min_members);
        Self(if lifecycle.evicted.is_cancelled() {
            State::Evicted
        } else if lifecycle.stopped.is_cancelled() {
            State::Stopped
        } else if lifecycle.leaving.is_cancelled()
            || me.is_some_and(|me| me.status() == crate::Status::Leaving)
        {
            State::Leaving
        } else if members < wanted {
            State::TooFew { members, wanted }
        } else {
            State::Ready
        })
    }

    /// False once the member is evicted or stopped, which only a new process can mend.
    pub fn is_live(&self) -> bool {
        !matches!(self.0, State::Evicted | State::Stopped)
    }

    /// Whether it has joined, is not leaving, and sees [`min_members`](crate::Builder::min_members).
    pub fn is_ready(&self) -> bool {
        self.0 == State::Ready
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            State::Ready => f.write_str("ready"),
            State::TooFew { members, wanted } => write!(f, "waiting for members: {members} of {wanted}"),
            State::Leaving => f.write_str("leaving"),
            State::Evicted => f.write_str("evicted"),
            State::Stopped => f.write_str("stopped"),
        }
    }
}
