//! One member: its real machine and view, and all else that its process holds.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    ENTITIES, NAMESPACES, SINGLETON, Time,
    actor::{Activation, Actor},
    api::ApiFault,
    callers::Caller,
    candidate::Candidate,
    catalog::Host,
    event::Event,
    network::Awaited,
    terms::Terms,
    world::Roles,
};
use crate::{
    kubernetes::lease::Lease,
    membership::{Readiness, Seating, Standing, View},
    mesh::reachability::Reachability,
    ownership::{
        Timing,
        control::PodName,
        machine::{Ownership, Situation},
    },
    runtime::Condition,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WatchFault {
    /// The watch delivers nothing until it is opened again.
    Silent,
    /// New watches open, but deliver nothing either. A list still gives the current pods.
    StaleCache,
}

/// A member's watch of the pods in one namespace.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    /// How many changes of the API server's history the watch has passed.
    pub position: usize,
    /// The version of the last change or list that the watch has delivered.
    pub version: u64,
    pub fault: Option<WatchFault>,
}

pub struct Process {
    pub id: String,
    pub pod: PodName,
    pub node: usize,
    pub hosts: Roles,
    /// The member has the older of two protocols, and links only with members that have the same protocol.
    pub is_older: bool,
    pub timing: Timing,
    pub machine: Box<Ownership>,
    pub host: Host,
    pub situation: Situation,
    /// The situation that the machine was last told. `None` if the machine has had an input since.
    pub told: Option<Situation>,
    pub candidate: Option<Candidate>,
    pub terms: Terms,
    pub callers: [Caller; ENTITIES + 1],

    pub alive: bool,
    /// The application has asked the member to leave.
    pub is_leaving: bool,
    /// Set once the member is leaving or evicted. Its actors have to be gone by this time.
    pub stop_by: Option<Instant>,
    pub has_killed_actors: bool,

    pub epoch: Instant,
    /// How fast the member's clock runs, relative to true time.
    pub rate: f64,
    pub paused_until: Time,
    /// The events that came for the member during a pause.
    pub deferred: Vec<Event>,
    pub timer: Option<Time>,

    pub reachability: Reachability,
    /// The member's requests to peers that have no answer yet, by their ids.
    pub awaited: BTreeMap<u64, Awaited>,
    /// The view has shown this member's own record, which peers need in order to accept a link.
    pub has_seen_itself: bool,

    pub view: View,
    pub watches: [Watch; NAMESPACES.len()],
    /// How many lists the view has had.
    pub lists: u64,
    pub cached_lease: Option<Lease>,
    pub api_fault: Option<ApiFault>,
    /// The extra time that the member's next request takes to arrive, and the extra time that the answer takes.
    pub lag: (Time, Time),
    /// The write that is in doubt.
    pub writing: Option<Standing>,

    /// The kubelet does not report on the member, so the pod's readiness stays as it is.
    pub unprobed: bool,
    pub fails_probe: bool,
    pub wrong_secret: bool,
    /// Since when the member's health has differed from its pod's readiness.
    pub probe_differs: Option<Time>,
    pub readiness: Readiness,
    pub seating: Seating,
}

impl Process {
    pub fn clock(&self, now: Time) -> Instant {
        self.epoch + Duration::from_micros((now as f64 * self.rate) as u64)
    }

    /// The first true time at which the member's clock shows `instant`.
    pub fn when(&self, instant: Instant) -> Time {
        ((instant - self.epoch).as_micros() as f64 / self.rate) as Time + 3
    }

    pub fn is_running(&self, now: Time) -> bool {
        self.alive && self.paused_until <= now
    }

    pub fn is_ready(&self, now: Time) -> bool {
        let healthy =
            || !matches!(self.machine.condition(self.clock(now)), Condition::Aside(_) | Condition::Suspended);
        self.is_running(now) && self.stop_by.is_none() && healthy()
    }

    /// Whether every watch works, and no request is held up.
    pub fn is_in_step(&self) -> bool {
        self.watches.iter().all(|watch| watch.fault.is_none()) && self.writing.is_none()
    }

    pub fn has_term(&self) -> bool {
        let has_waiting: bool =
            self.host.mailboxes[SINGLETON].as_ref().is_some_and(|it| !it.queue.is_empty());
        has_waiting || self.candidate.as_ref().is_some_and(Candidate::has_term)
    }

    pub fn actor(&self, identity: usize) -> Option<&Actor> {
        self.host.mailboxes[identity].as_ref()?.actor.as_ref()
    }

    /// Whether the lease under which the member has the identity is over for good.
    pub fn is_revoked(&self, identity: usize) -> bool {
        let is_old: bool =
            self.host.mailboxes[identity].as_ref().is_some_and(|it| it.lease != self.host.lease);
        is_old || self.has_killed_actors || (identity == SINGLETON && self.terms.lease_ends.is_none())
    }

    /// Whether the lease under which the member has the identity is held.
    pub fn holds(&self, identity: usize, now: Time) -> bool {
        let now: Instant = self.clock(now);
        let is_in_term: bool = identity != SINGLETON || Some(now) < self.terms.lease_ends;
        !self.is_revoked(identity) && self.host.holds_lease(now) && is_in_term
    }

    /// The member's activation of an identity, if that activation would take a step now.
    pub fn acting(&self, identity: usize, now: Time) -> Option<Activation> {
        let actor: &Actor = self.actor(identity).filter(|actor| self.alive && !actor.is_killed())?;
        self.holds(identity, now).then_some(actor.activation)
    }

    /// Whether the member would handle a new message for the identity.
    pub fn serves(&self, identity: usize, now: Time) -> bool {
        let is_open: bool = self.host.mailboxes[identity].as_ref().is_some_and(|mailbox| !mailbox.is_paused);
        is_open && self.is_running(now) && self.acting(identity, now).is_some()
    }
}
