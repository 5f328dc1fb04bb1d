//! One member: its real machine and view, and a model of its activations.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{IDENTITIES, Time, api::ApiFault, event::Event, release_1};
use crate::{
    membership::{Standing, View},
    ownership::{
        clearance::Clearance,
        control::{Control, PodName},
        effects::Effects,
        machine::{Ownership, Situation},
    },
    runtime::Condition,
};

pub enum Rules {
    Present(Box<Ownership>),
    Release1(Box<release_1::Ownership>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WatchFault {
    /// Nothing comes until the watch is opened again.
    Silent,
    /// New watches open, and nothing comes on them either. A list is current.
    StaleCache,
}

pub struct Process {
    pub id: String,
    pub node: usize,
    pub hosts: bool,
    pub rules: Rules,
    pub host: Host,
    pub situation: Situation,
    pub alive: bool,
    /// It has begun to leave or was evicted at that time, and ends once its activations have.
    pub ending: Option<Time>,

    pub epoch: Instant,
    /// How fast its clock runs.
    pub rate: f64,
    pub paused_until: Time,
    /// What came for it during a pause.
    pub deferred: Vec<Event>,
    pub timer: Option<Time>,

    pub view: View,
    /// How much of the server's history the view has, and how many lists.
    pub version: usize,
    pub lists: u64,
    /// For release 1: when a watch was last opened.
    pub confirmed: Instant,
    pub watch_fault: Option<WatchFault>,
    pub api_fault: Option<ApiFault>,
    /// How much longer its next request takes to arrive, and to be answered.
    pub lag: (Time, Time),
    /// The write that is in doubt.
    pub writing: Option<Standing>,

    /// The kubelet does not report on it, so its pod stays as it is.
    pub unprobed: bool,
    pub fails_probe: bool,
    pub wrong_secret: bool,
    /// Since when its health has differed from its pod's readiness.
    pub probe_differs: Option<Time>,
}

impl Process {
    pub fn clock(&self, now: Time) -> Instant {
        self.epoch + Duration::from_micros((now as f64 * self.rate) as u64)
    }

    /// The first moment at which its clock shows `instant`.
    pub fn when(&self, instant: Instant) -> Time {
        ((instant - self.epoch).as_micros() as f64 / self.rate) as Time + 3
    }

    pub fn is_running(&self, now: Time) -> bool {
        self.alive && self.paused_until <= now
    }

    pub fn is_old(&self) -> bool {
        matches!(self.rules, Rules::Release1(_))
    }

    pub fn is_ready(&self, now: Time) -> bool {
        let healthy = match &self.rules {
            Rules::Present(machine) => {
                !matches!(machine.condition(self.clock(now)), Condition::Aside(_) | Condition::Suspended)
            }
            Rules::Release1(_) => true,
        };
        self.is_running(now) && self.ending.is_none() && healthy
    }

    /// Its activation of an identity, if that would handle a message now.
    pub fn acting(&self, identity: usize, now: Time) -> Option<&Activation> {
        let held = self.alive && self.clock(now) < self.host.lease;
        self.host.activations[identity].as_ref().filter(|activation| held && !activation.revoked)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Activation {
    /// Its place among all starts.
    pub serial: u64,
    pub token: Option<u64>,
    /// Since when it has been stopping, and when it is killed at the latest.
    pub stopping: Option<Instant>,
    pub killed_at: Option<Instant>,
    /// Its lease is over for good.
    pub revoked: bool,
}

/// An identity that the member has, running or not.
#[derive(Default)]
pub struct Entry {
    /// Changes when the identity becomes this member's again, and when it ceases to be.
    pub tenure: u64,
    pub is_cleared: bool,
    pub released_by: Vec<Arc<str>>,
    /// Each with the tenure in which it asked.
    pub askers: BTreeMap<usize, u64>,
    pub holds: Option<u64>,
    pub revoked: bool,
}

pub enum Permit {
    None,
    Present(Arc<Clearance>),
    Release1(Box<release_1::Claims>),
}

impl Permit {
    fn owns(&self, key: u64) -> bool {
        match self {
            Self::None => false,
            Self::Present(clearance) => clearance.owns(key),
            Self::Release1(claims) => claims.owns(key),
        }
    }

    pub fn holders(&self, key: u64, now: Instant) -> Option<Vec<Arc<str>>> {
        match self {
            Self::None => None,
            Self::Present(clearance) => clearance.holders(key, now),
            Self::Release1(claims) => claims.may_start(key, now).then(Vec::new),
        }
    }
}

pub enum Output {
    Send(String, Control),
    Broadcast(Control),
    Read(u64, String, PodName),
    Write(Standing),
    Relist,
    Refresh,
}

/// Stands for the table of activations and the actor's outputs.
pub struct Host {
    pub keys: [u64; IDENTITIES],
    pub activations: [Option<Activation>; IDENTITIES],
    pub entries: [Option<Entry>; IDENTITIES],
    pub tenures: u64,
    /// The ended epochs that are not released yet.
    pub held: Vec<u64>,
    pub permit: Permit,
    pub lease: Instant,
    /// The permit has changed, or the lease has come back.
    pub stirred: bool,
    pub outputs: Vec<Output>,
    pub now: Instant,
    reads: u64,
}

impl Host {
    pub fn new(keys: [u64; IDENTITIES], lease: Instant, now: Instant) -> Self {
        let (activations, entries, tenures, held, outputs, reads) = Default::default();
        let permit = Permit::None;
        Self { keys, activations, entries, tenures, held, permit, lease, stirred: false, outputs, now, reads }
    }

    fn replace(&mut self, permit: Permit, ended: Option<u64>) -> bool {
        let mut held = false;
        for identity in (0..IDENTITIES).filter(|_| ended.is_some()) {
            let Some(entry) = &mut self.entries[identity] else { continue };
            match (permit.owns(self.keys[identity]), entry.holds) {
                (false, None) => (entry.holds, held) = (ended, true),
                (true, Some(_)) if matches!(permit, Permit::Present(_)) => {
                    (entry.holds, entry.is_cleared, entry.released_by) = (None, false, Vec::new());
                }
                _ => continue,
            }
            self.tenures += 1;
            entry.tenure = self.tenures;
            if let Some(activation) = &mut self.activations[identity] {
                activation.stopping.get_or_insert(self.now);
            }
        }
        self.held.extend(ended.filter(|_| held));
        (self.permit, self.stirred) = (permit, true);
        held
    }
}

impl Effects for Host {
    fn send<'a>(&mut self, to: impl Iterator<Item = &'a str>, message: &Control) {
        self.outputs.extend(to.map(|id| Output::Send(id.into(), message.clone())));
    }

    fn read(&mut self, id: &str, pod: &PodName) -> u64 {
        self.reads += 1;
        self.outputs.push(Output::Read(self.reads, id.into(), pod.clone()));
        self.reads
    }

    fn write(&mut self, standing: &Standing) {
        self.outputs.push(Output::Write(standing.clone()));
    }

    fn relist(&mut self) {
        self.outputs.push(Output::Relist);
    }

    fn lease(&mut self, until: Instant) {
        self.stirred |= self.lease <= self.now && self.now < until;
        self.lease = until;
    }

    fn revoke(&mut self) {
        self.activations.iter_mut().flatten().for_each(|activation| activation.revoked = true);
        self.entries.iter_mut().flatten().for_each(|entry| entry.revoked = true);
        (self.permit, self.lease, self.stirred) = (Permit::None, self.now, true);
    }

    fn clear(&mut self, _: usize, clearance: &Arc<Clearance>, ended: Option<u64>) -> bool {
        self.replace(Permit::Present(clearance.clone()), ended)
    }
}

impl release_1::Effects for Host {
    fn broadcast(&mut self, message: &Control) {
        self.outputs.push(Output::Broadcast(message.clone()));
    }

    fn probe(&mut self) {
        self.outputs.push(Output::Refresh);
    }

    fn extend_lease(&mut self, until: Instant) -> bool {
        let in_time = self.now < self.lease;
        if !in_time {
            self.revoke();
        }
        self.lease = until;
        in_time
    }

    fn hurry(&mut self) {
        for activation in self.activations.iter_mut().flatten() {
            activation.killed_at.get_or_insert(self.now + release_1::HASTE);
        }
    }

    fn permit(&mut self, _: usize, claims: &release_1::Claims, ended: Option<u64>) -> bool {
        self.replace(Permit::Release1(Box::new(claims.clone())), ended)
    }
}
