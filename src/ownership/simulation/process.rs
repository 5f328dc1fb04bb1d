//! One member: its real machine and view, and a model of its activations.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{IDENTITIES, Time, api::ApiFault, event::Event};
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
    /// It has the older of two protocols, and links only with members that have the same.
    pub is_older: bool,
    pub machine: Box<Ownership>,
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

    pub fn is_ready(&self, now: Time) -> bool {
        let healthy =
            !matches!(self.machine.condition(self.clock(now)), Condition::Aside(_) | Condition::Suspended);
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
    pub token: u64,
    /// Since when it has been stopping.
    pub stopping: Option<Instant>,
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

pub enum Output {
    Send(String, Control),
    Read(u64, String, PodName),
    Write(Standing),
    Relist,
}

/// Stands for the table of activations and the actor's outputs.
pub struct Host {
    pub keys: [u64; IDENTITIES],
    pub activations: [Option<Activation>; IDENTITIES],
    pub entries: [Option<Entry>; IDENTITIES],
    pub tenures: u64,
    /// The ended epochs that are not released yet.
    pub held: Vec<u64>,
    permit: Option<Arc<Clearance>>,
    pub lease: Instant,
    /// How long actors go on past their lease. It is zero unless that rule is broken on purpose.
    pub overrun: Duration,
    /// The permit has changed, or the lease has come back.
    pub stirred: bool,
    pub outputs: Vec<Output>,
    pub now: Instant,
    reads: u64,
}

impl Host {
    pub fn new(keys: [u64; IDENTITIES], now: Instant) -> Self {
        let (activations, entries, tenures, held, permit, overrun, outputs, reads) = Default::default();
        Self {
            keys,
            activations,
            entries,
            tenures,
            held,
            permit,
            lease: now,
            overrun,
            stirred: false,
            outputs,
            now,
            reads,
        }
    }

    pub fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    pub fn holders(&self, identity: usize) -> Option<Vec<Arc<str>>> {
        self.permit.as_ref()?.holders(self.keys[identity])
    }

    fn replace(&mut self, permit: Arc<Clearance>, ended: Option<u64>) -> bool {
        let mut held = false;
        for identity in (0..IDENTITIES).filter(|_| ended.is_some()) {
            let Some(entry) = &mut self.entries[identity] else { continue };
            match (permit.owns(self.keys[identity]), entry.holds) {
                (false, None) => (entry.holds, held) = (ended, true),
                (true, Some(_)) => {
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
        (self.permit, self.stirred) = (Some(permit), true);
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
        (self.permit, self.lease, self.stirred) = (None, self.now, true);
    }

    fn clear(&mut self, _: usize, clearance: &Arc<Clearance>, ended: Option<u64>) -> bool {
        self.replace(clearance.clone(), ended)
    }
}
