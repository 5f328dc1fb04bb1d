//! One member: its real machine and view, and a model of its activations.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{IDENTITIES, Time, api::ApiFault, event::Event};
use crate::{
    membership::{Readiness, Standing, View},
    ownership::{
        control::{Control, PodName},
        effects::Effects,
        machine::{Ownership, Situation},
        snapshot::ClaimsSnapshot,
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

pub struct Process {
    pub id: String,
    pub node: usize,
    pub hosts: bool,
    /// The member has the older of two protocols, and links only with members that have the same protocol.
    pub is_older: bool,
    pub machine: Box<Ownership>,
    pub host: Host,
    pub situation: Situation,
    pub alive: bool,
    /// When the member began to leave or was evicted. The process ends once its activations have ended.
    pub ending: Option<Time>,

    pub epoch: Instant,
    /// How fast the member's clock runs, relative to true time.
    pub rate: f64,
    pub paused_until: Time,
    /// The events that came for the member during a pause.
    pub deferred: Vec<Event>,
    pub timer: Option<Time>,

    pub view: View,
    /// How many changes of the API server's history the view has, and how many lists the view has had.
    pub version: usize,
    pub lists: u64,
    pub watch_fault: Option<WatchFault>,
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
            !matches!(self.machine.condition(self.clock(now)), Condition::Aside(_) | Condition::Suspended);
        self.is_running(now) && self.ending.is_none() && healthy
    }

    /// The member's activation of an identity, if that activation would handle a message now.
    pub fn acting(&self, identity: usize, now: Time) -> Option<&Activation> {
        let held = self.alive && self.clock(now) < self.host.lease;
        self.host.activations[identity].as_ref().filter(|activation| held && !activation.revoked)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Activation {
    /// The activation's place in the order of all starts, on all members.
    pub serial: u64,
    pub token: u64,
    /// Since when the activation has been stopping.
    pub stopping: Option<Instant>,
    /// The activation's lease is over for good.
    pub revoked: bool,
}

/// An identity that the member has accepted, whether or not its entity is running.
#[derive(Default)]
pub struct Entry {
    /// A number that changes when the identity becomes this member's again, and when it ceases to be this member's.
    pub tenure: u64,
    pub is_cleared: bool,
    pub released_by: Vec<Arc<str>>,
    /// The members that wait for this member to release the identity, each with the tenure in which it asked.
    pub askers: BTreeMap<usize, u64>,
    /// The ended epoch that cannot be released while this entry exists.
    pub holds: Option<u64>,
    pub revoked: bool,
}

pub enum Output {
    Send(String, Control),
    Read(u64, String, PodName),
    Write(Standing),
    Relist,
}

/// The model of the table of activations, and of the ownership actor's outputs.
pub struct Host {
    pub keys: [u64; IDENTITIES],
    pub activations: [Option<Activation>; IDENTITIES],
    pub entries: [Option<Entry>; IDENTITIES],
    pub tenures: u64,
    /// The ended epochs that are not released yet.
    pub held: Vec<u64>,
    permit: Option<Arc<ClaimsSnapshot>>,
    pub lease: Instant,
    /// How long actors go on past their lease. It is zero unless that rule is broken on purpose.
    pub overrun: Duration,
    /// The activations need another look, for example because the permit has changed or the lease has come back.
    pub stirred: bool,
    pub outputs: Vec<Output>,
    pub now: Instant,
    reads: u64,
}

impl Host {
    pub fn new(keys: [u64; IDENTITIES], now: Instant) -> Self {
        Self {
            keys,
            activations: Default::default(),
            entries: Default::default(),
            tenures: 0,
            held: Vec::new(),
            permit: None,
            lease: now,
            overrun: Duration::ZERO,
            stirred: false,
            outputs: Vec::new(),
            now,
            reads: 0,
        }
    }

    pub fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    pub fn holders(&self, identity: usize) -> Option<Vec<Arc<str>>> {
        self.permit.as_ref()?.holders(self.keys[identity])
    }

    fn replace(&mut self, permit: Arc<ClaimsSnapshot>, ended: Option<u64>) -> bool {
        let mut held = false;
        for identity in (0..IDENTITIES).filter(|_| ended.is_some()) {
            let Some(entry) = &mut self.entries[identity] else { continue };
            match (permit.owns(self.keys[identity]), entry.holds) {
                (false, None) => {
                    entry.holds = ended;
                    held = true;
                }
                (true, Some(_)) => {
                    entry.holds = None;
                    entry.is_cleared = false;
                    entry.released_by = Vec::new();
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
        self.permit = Some(permit);
        self.stirred = true;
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
        let until = if self.now < until { until + self.overrun } else { until };
        self.stirred |= self.lease <= self.now && self.now < until;
        self.lease = until;
    }

    fn revoke(&mut self) {
        self.activations.iter_mut().flatten().for_each(|activation| activation.revoked = true);
        self.entries.iter_mut().flatten().for_each(|entry| entry.revoked = true);
        self.permit = None;
        self.lease = self.now;
        self.stirred = true;
    }

    fn clear(&mut self, _: usize, snapshot: &Arc<ClaimsSnapshot>, ended: Option<u64>) -> bool {
        self.replace(snapshot.clone(), ended)
    }
}
