//! Every event that the simulation can schedule.

use super::Time;
use crate::{
    membership::Standing,
    ownership::{
        control::{Control, PodName},
        pod_state::PodState,
    },
};

#[derive(Debug)]
pub enum Event {
    /// The machine's timer.
    Timer,
    /// The regular tick of the member's mesh and of its callers.
    Tick,
    /// Makes the member advance, with no new input.
    Nudge,
    Frame {
        from: usize,
        link: u64,
        frame: Frame,
    },
    /// The watch delivers the history up to this version.
    Watch(usize),
    /// A request reaches the API server. The member that sent it may be paused or dead by then.
    Request {
        request: Request,
        /// The extra time that the answer takes. `None` if no answer is sent.
        answer_lag: Option<Time>,
    },
    Reply(Reply),
    RetryWrite(u64),
}

#[derive(Debug)]
pub enum Request {
    Read { number: u64, id: String, pod: PodName, deadline: Time },
    Write(Standing),
    List,
}

#[derive(Debug)]
pub enum Reply {
    Read(u64, Option<PodState>),
    Written {
        generation: u64,
        date: Option<u64>,
    },
    /// A list as of this version of the history, with the version of each pod in the list.
    List(usize, Vec<usize>),
}

#[derive(Debug)]
pub enum Frame {
    Control(Control),
    Release { identity: usize, tenure: u64 },
    Released { identity: usize, tenure: u64, clock: u64 },
    Disown,
    Farewell,
    Close,
}

/// What happens when a fault's time is up: the fault ends, or Kubernetes reacts to it.
#[derive(Debug)]
pub enum Undo {
    Unblock(Vec<(usize, usize)>),
    Loss(usize, usize),
    Api(usize),
    Outage,
    Watch(usize),
    Probe(usize),
    ComeBack(usize),
    ReportExit(usize, Time),
    NotReady(usize),
    Delete(usize),
}
