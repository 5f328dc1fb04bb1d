//! Answers for liveness and readiness probes.

use std::fmt;

use super::parts::Parts;
use crate::{Status, membership::Aside, runtime::Condition, text::Escaped};

/// Whether a member is live and ready. `Display` gives the reason, for the body of a probe.
///
/// An outage of the API server fails neither probe, because the probes of every pod would fail at once. The
/// exception is `api_outage_limit`: if that is set, a longer outage makes the member not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Health(State);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "some states need a mesh"))]
enum State {
    Ready,
    TooFew {
        members: usize,
        wanted: usize,
    },
    LeftOut,
    /// No worker of this kind has ever started.
    NoWorker(&'static str),
    Aside(Aside),
    Suspended,
    /// With the system's error code.
    CannotAccept(i32),
    Leaving,
    Evicted,
    Stopped,
}

impl Health {
    pub(super) fn of(parts: &Parts) -> Self {
        let shutdown = parts.shutdown();
        let topology = parts.provider.topology.current();
        let registrar = parts.provider.registrar.as_ref();
        let me = registrar.and_then(|registrar| topology.member(&registrar.id));
        // A pod may stay Pending until this very probe passes.
        let is_left_out = me.is_none() && registrar.is_some_and(|registrar| !registrar.is_pending());
        // Members that are not Ready count too. Otherwise no member could be the first to become Ready.
        let members = topology.len();
        let wanted = parts.min_members;
        let condition = parts.serving_states.as_ref().map(|serving_states| serving_states.borrow().condition);
        let mesh_fault: Option<State> = mesh_fault(parts);
        Self(if shutdown.evicted.is_cancelled() {
            State::Evicted
        } else if shutdown.stopped.is_cancelled() {
            State::Stopped
        } else if shutdown.requested.is_cancelled() || me.is_some_and(|me| me.status() == Status::Leaving) {
            State::Leaving
        } else if is_left_out {
            State::LeftOut
        } else if let Some(Condition::Aside(reason)) = condition {
            State::Aside(reason)
        } else if condition == Some(Condition::Suspended) {
            State::Suspended
        } else if let Some(fault) = mesh_fault {
            fault
        } else if members < wanted {
            State::TooFew { members, wanted }
        } else {
            State::Ready
        })
    }

    /// False once the member is evicted or stopped. Only a restart of the process fixes that.
    pub fn is_live(&self) -> bool {
        !matches!(self.0, State::Evicted | State::Stopped)
    }

    /// True if the member appears in its own view, is not leaving, can do its job, and sees at least
    /// [`min_members`](crate::Builder::min_members) members. A member that stands aside on request is ready.
    ///
    /// A host of workers becomes ready only when a worker of each kind has started, so Kubernetes halts the rollout of a
    /// build whose workers cannot start. Workers that fail after that do not make the member unready.
    ///
    /// A member whose pod is terminating is not ready, even while it is the last host of a kind and still serves it.
    pub fn is_ready(&self) -> bool {
        self.0 == State::Ready
    }
}

#[cfg(feature = "cluster")]
fn mesh_fault(parts: &Parts) -> Option<State> {
    let parts = parts.mesh.as_ref()?;
    parts
        .mesh
        .accept_fault()
        .map(State::CannotAccept)
        .or_else(|| parts.runners.kind_without_worker().map(State::NoWorker))
}

#[cfg(not(feature = "cluster"))]
fn mesh_fault(_parts: &Parts) -> Option<State> {
    None
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            State::Ready => f.write_str("ready"),
            State::TooFew { members, wanted } => write!(f, "waiting for members: {members} of {wanted}"),
            State::LeftOut => f.write_str("left out: its pod does not show it as a member"),
            State::NoWorker(kind) => {
                write!(f, "waiting for workers: no worker of kind \"{}\" has started yet", Escaped(kind))
            }
            State::Aside(reason) => write!(f, "standing aside: {reason}"),
            State::Suspended => {
                f.write_str("suspended: its lease has run out; check its links and its way to the API server")
            }
            State::CannotAccept(code) => {
                write!(f, "cannot accept links: {}", std::io::Error::from_raw_os_error(code))
            }
            State::Leaving => f.write_str("leaving"),
            State::Evicted => f.write_str("evicted"),
            State::Stopped => f.write_str("stopped"),
        }
    }
}
