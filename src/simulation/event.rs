//! Every event that the simulation can schedule.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Time,
    api::{LeaseOutcome, LeaseWrite},
    callers::Forwarded,
    network::Answer,
    store::StoreEvent,
};
use crate::{
    membership::{MemberKey, Standing},
    ownership::{
        control::{Control, PodName},
        pod_state::PodState,
    },
};

/// A number with no name of its own is an identity.
pub enum Event {
    /// The ownership machine's timer.
    Timer,
    /// The regular tick of the member's view and of the checker.
    Tick,
    /// Makes the member look at its situation, with no new input.
    Nudge,
    /// The mesh's timer, which was set for this instant.
    TendLinks(Instant),
    /// The timer of the dialer for this peer.
    Dial(usize),
    Packet(Box<Packet>),
    /// The watch of a namespace delivers the history up to this position.
    Watch {
        namespace: usize,
        position: usize,
    },
    /// The watch of the Lease delivers this version.
    LeaseWatch(usize),
    /// A request reaches the API server. The member that sent it may be paused or dead by then.
    Request {
        request: Box<Request>,
        /// The extra time that the answer takes. `None` if no answer is sent.
        answer_lag: Option<Time>,
    },
    Reply(Box<Reply>),
    /// With the generation of the write.
    RetryWrite(u64),
    /// The wake-up time of a lifecycle.
    Driver(usize),
    /// The deadline of a driver's request.
    Deadline(usize),
    /// The pacer wakes a driver whose mailbox was paused quietly.
    Pacer(usize),
    /// The pacer stops an entity that has not been used since this instant.
    IdleStop(usize, Instant),
    Actor(usize),
    Store(Box<StoreEvent>),
    Candidate,
    Burst(usize),
    RetryCast(usize),
    /// The last step of a leave.
    Departure,
}

pub enum Request {
    Read {
        number: u64,
        id: String,
        pod: PodName,
        deadline: Time,
    },
    Write(Standing),
    /// Lists the pods of this namespace.
    List(usize),
    /// Lists the other namespace, for the roll call of this run.
    Runners(u64),
    Lease(LeaseWrite),
}

pub enum Reply {
    Read(u64, Option<PodState>),
    /// A read has shown that the reader's own pod is gone.
    OwnPodIsGone(u64, PodState),
    Written {
        generation: u64,
        date: Option<u64>,
    },
    Runners(u64, Option<Vec<MemberKey>>),
    /// A list as of this position in the history, with the version of each pod in the list.
    List {
        namespace: usize,
        position: usize,
        pods: Vec<usize>,
    },
    Lease {
        token: u64,
        sent: Instant,
        outcome: LeaseOutcome,
    },
}

/// A frame on its way.
pub struct Packet {
    pub from: usize,
    pub link: u64,
    pub sent: Time,
    pub frame: Frame,
}

pub enum Frame {
    Control(Control),
    Question { id: u64, identity: usize, question: Question },
    Answer(Answer),
    Heartbeat,
    Disown,
    Farewell,
    Close,
}

/// A request to a peer about one identity.
pub enum Question {
    Cast {
        cast: usize,
        forwarded: Forwarded,
        delay: Option<Duration>,
    },
    /// Answer once the identity is gone.
    Release,
    /// Forward the singleton's casts to the term with this token, and then answer.
    NextTerm(u64),
}

/// What happens when a fault's time is up: the fault ends, or Kubernetes reacts to it.
#[derive(Debug)]
pub enum Undo {
    Unblock(Vec<(usize, usize)>),
    Loss(usize, usize),
    Api(usize),
    Outage,
    /// With the member and the namespace.
    Watch(usize, usize),
    Probe(usize),
    ComeBack(usize),
    ReportExit(usize, Time),
    NotReady(usize),
    Delete(usize),
    /// The pod's preStop hook is over, and the member gets SIGTERM.
    Leave(usize),
}
