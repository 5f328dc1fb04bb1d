//! A member's requests to the API server, its watch and its view.

use std::borrow::Cow;

use super::{
    MILLISECOND, SECOND, Time,
    api::{ApiFault, date},
    broken::BrokenRule,
    event::{Event, Frame, Reply, Request},
    process::WatchFault,
    world::World,
};
use crate::{
    Event as Change,
    membership::{PROTOCOL, Pod},
    ownership::pod_state::{PodState, Presence, date_of_write},
};

const REQUEST_TIMEOUT: Time = 10 * SECOND;

/// A pod as a member reads it. An older member runs the present machine, so it must find no older protocol in any
/// record.
fn as_read(pod: &Pod, reader_is_older: bool, broken: Option<BrokenRule>) -> Cow<'_, Pod> {
    let older = format!("\"protocol\":{}", PROTOCOL - 1);
    let record: Option<String> = match &pod.record {
        Some(text) if reader_is_older => Some(text.replace(&older, &format!("\"protocol\":{PROTOCOL}"))),
        Some(text) if broken == Some(BrokenRule::OlderMemberIsDead) && text.contains(&older) => None,
        _ => return Cow::Borrowed(pod),
    };
    Cow::Owned(Pod { record, ..pod.clone() })
}

impl World {
    pub fn request(&mut self, me: usize, request: Request) {
        let fault = self.api_fault(me);
        let failure = match fault {
            Some(ApiFault::Refused) => 10 * MILLISECOND + self.random.u64(..SECOND / 2),
            _ => REQUEST_TIMEOUT,
        };
        // Always schedule the request's failure. Whichever comes first, the failure or the answer, counts.
        match &request {
            Request::Read { number, deadline, .. } => {
                self.schedule(
                    (self.now + failure).min(*deadline),
                    me,
                    Event::Reply(Reply::Read(*number, None)),
                );
            }
            Request::Write(standing) => {
                self.schedule(self.now + failure, me, Event::RetryWrite(standing.generation))
            }
            Request::List => {}
        }
        let (delay, answered) = match fault {
            Some(ApiFault::Refused | ApiFault::Silent) => return,
            Some(ApiFault::Late(delay)) => (delay, false),
            Some(ApiFault::Slow(longest)) => (self.random.u64(..longest), true),
            None => (self.random.u64(..20 * MILLISECOND), true),
        };
        let (lag, answer_lag) = std::mem::take(&mut self.processes[me].lag);
        self.schedule(
            self.now + delay + lag,
            me,
            Event::Request { request, answer_lag: answered.then_some(answer_lag) },
        );
    }

    pub fn serve(&mut self, me: usize, request: Request, answer_lag: Option<Time>) {
        let now = date(self.now);
        // The service account token of a deleted pod is void. Half of the seeds model that.
        if self.api.outages > 0 || self.api.pod(me).is_none() && self.salt.is_multiple_of(2) {
            return;
        }
        let reply = match request {
            Request::Read { number, id, pod, .. } => {
                let found = self.api.pod(id[1..].parse().unwrap());
                let mut pod_state = PodState::new(found, "shop", &id, &pod, now);
                if self.broken == Some(BrokenRule::DeletedPodIsDead)
                    && pod_state.presence == Presence::Gone
                    && id != self.ids[me]
                {
                    pod_state.presence = Presence::Exited;
                }
                Reply::Read(number, Some(pod_state))
            }
            Request::Write(standing) => {
                let Some(old) = self.api.record(me).and_then(|record| record.standing.as_ref()) else {
                    return;
                };
                let generation = standing.generation;
                if old.generation < generation {
                    self.ledger.wrote(me, old, &standing);
                    self.api.change(me, |_, record| record.as_mut().unwrap().standing = Some(standing));
                }
                Reply::Written { generation, date: date_of_write(self.api.pod(me).unwrap(), now) }
            }
            Request::List => self.list(),
        };
        let longest = match self.api_fault(me) {
            Some(ApiFault::Slow(longest)) => longest,
            None => 20 * MILLISECOND,
            Some(_) => return,
        };
        if let Some(lag) = answer_lag {
            let delay = lag + self.random.u64(..longest);
            self.schedule(self.now + delay, me, Event::Reply(reply));
        }
    }

    pub fn list(&self) -> Reply {
        let versions = self.api.listed.values().map(|version| version.pod.version.parse().unwrap());
        Reply::List(self.api.history.len(), versions.collect())
    }

    pub fn reply(&mut self, me: usize, reply: Reply) {
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        process.host.now = now;
        match reply {
            Reply::Read(number, pod_state) => process.machine.read(number, pod_state.as_ref(), now),
            Reply::Written { generation, date }
                if process.writing.as_ref().is_some_and(|standing| standing.generation == generation) =>
            {
                process.writing = None;
                process.machine.written(date, now, &mut process.host);
            }
            Reply::List(version, pods) if process.version <= version => {
                let namespace = "ns".into();
                let pods = pods.iter().map(|version| &self.api.history[version - 1].pod);
                for pod in pods.clone() {
                    process.view.put(
                        &namespace,
                        &as_read(pod, process.is_older, self.broken),
                        date(self.now),
                    );
                }
                process.view.retain("ns", &pods.map(|pod| pod.name.as_str()).collect());
                process.version = version;
                process.lists += u64::from(self.broken != Some(BrokenRule::NewcomerDoesNotWait));
                process.watch_fault.take_if(|fault| *fault == WatchFault::Silent);
                self.settle(me);
                self.wake_watch(me);
            }
            _ => {}
        }
    }

    pub fn watch(&mut self, me: usize, version: usize) {
        if self.processes[me].watch_fault.is_some() || !self.can_write(me) {
            return;
        }
        let process = &mut self.processes[me];
        let namespace = "ns".into();
        // The machine sees only the view after the last of these changes, as can happen with the real topology actor.
        let mut changes: Vec<Change> = Vec::new();
        while process.version < version {
            let change = &self.api.history[process.version];
            let pod = &change.pod;
            if !change.removed || pod.deleted {
                process.view.put(&namespace, &as_read(pod, process.is_older, self.broken), date(self.now));
            }
            if change.removed {
                process.view.remove(&namespace, &pod.name);
            }
            process.situation.evicted |= pod.deleted && pod.name == process.id;
            process.version += 1;
            changes.extend(process.view.settle());
        }
        self.publish(me, changes);
    }

    pub fn expire(&mut self, me: usize) {
        let process = &mut self.processes[me];
        if process.view.next_expiry().is_some_and(|end| end <= date(self.now)) {
            process.view.expire(date(self.now));
            self.settle(me);
        }
    }

    pub fn settle(&mut self, me: usize) {
        let changes = self.processes[me].view.settle();
        self.publish(me, changes);
    }

    /// Tells the machine and the mesh about the view.
    pub fn publish(&mut self, me: usize, changes: Vec<Change>) {
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        let view = &process.view;
        process.machine.observe(
            view.topology(),
            view.profiles(),
            &[process.version as u64],
            process.lists,
            now,
        );
        for change in changes {
            let other: usize = change.member().unwrap().id()[1..].parse().unwrap();
            match change {
                Change::Left(_, reason) if other == me => {
                    self.processes[me].situation.evicted |= reason == crate::LeftReason::Expired;
                }
                Change::Joined(_) if other != me => {
                    self.paths[me][other].joined = Some(self.now);
                    self.paths[me][other].left = None;
                    self.dial(me, other);
                }
                Change::Left(member, reason) => {
                    self.paths[me][other].left = Some(self.now);
                    self.processes[me].machine.left(member.id(), reason, now);
                    if self.paths[me][other].link.is_some() {
                        self.send(me, other, Frame::Disown);
                    } else if !reason.is_final() && self.can_meet(me, other) {
                        self.disown(other);
                    }
                }
                _ => {}
            }
        }
    }
}
