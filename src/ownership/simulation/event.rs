//! All that can be scheduled.

use super::Time;
use crate::{
    membership::Standing,
    ownership::{
        control::{Control, PodName},
        sighting::Sighting,
    },
};

#[derive(Debug)]
pub enum Event {
    /// The machine's timer.
    Timer,
    /// Its mesh and its callers.
    Tick,
    Nudge,
    Frame {
        from: usize,
        link: u64,
        frame: Frame,
    },
    /// The watch delivers the history up to this version.
    Watch(usize),
    /// A request reaches the server. Its member may be paused or dead by then.
    Request {
        request: Request,
        /// The extra time that its answer takes. `None` if there is none.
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
    Read(u64, Option<Sighting>),
    Written {
        generation: u64,
        date: Option<u64>,
    },
    /// The history up to this version, as a list.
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

/// What happens when a fault's time is up.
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
