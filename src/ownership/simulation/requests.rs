//! A member's requests to the API server, its watch and its view.

use super::{
    MILLISECOND, SECOND, Time,
    api::{ApiFault, date},
    event::{Event, Frame, Reply, Request},
    process::{Rules, WatchFault},
    world::World,
};
use crate::{
    Event as Change,
    ownership::sighting::{Sighting, date_of_write},
};

const REQUEST_TIMEOUT: Time = 10 * SECOND;

impl World {
    pub fn request(&mut self, me: usize, request: Request) {
        let fault = self.api_fault(me);
        let failure = match fault {
            Some(ApiFault::Refused) => 10 * MILLISECOND + self.random.u64(..SECOND / 2),
            _ => REQUEST_TIMEOUT,
        };
        // Whichever comes first of this and the answer counts.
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
            Request::List | Request::Watch => {}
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
        // A deleted pod's token is void.
        if self.api.outages > 0 || self.api.pod(me).is_none() && self.salt.is_multiple_of(2) {
            return;
        }
        let reply = match request {
            Request::Read { number, id, pod, .. } => {
                let found = self.api.pod(id[1..].parse().unwrap());
                Reply::Read(number, Some(Sighting::new(found, "shop", &id, &pod, now)))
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
            Request::Watch => Reply::Watch(self.now),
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
        match (reply, &mut process.rules) {
            (Reply::Read(number, sighting), Rules::Present(machine)) => {
                machine.read(number, sighting.as_ref(), now)
            }
            (Reply::Written { generation, date }, Rules::Present(machine))
                if process.writing.as_ref().is_some_and(|standing| standing.generation == generation) =>
            {
                process.writing = None;
                machine.written(date, now, &mut process.host);
            }
            (Reply::List(version, pods), _) if process.version <= version => {
                let (namespace, old) = ("ns".into(), process.is_old());
                let pods = pods.iter().map(|version| &self.api.history[version - 1]);
                let pods = pods.map(|it| if old { &it.for_release_1 } else { &it.pod });
                pods.clone().for_each(|pod| drop(process.view.put(&namespace, pod, date(self.now))));
                process.view.retain("ns", &pods.map(|pod| pod.name.as_str()).collect());
                (process.version, process.lists) = (version, process.lists + 1);
                process.watch_fault.take_if(|fault| *fault == WatchFault::Silent);
                self.settle(me);
                self.wake_watch(me);
            }
            (Reply::Watch(asked), _) => {
                process.confirmed = process.clock(asked);
                process.watch_fault.take_if(|fault| *fault == WatchFault::Silent);
                self.watch(me, self.api.history.len());
            }
            _ => {}
        }
    }

    pub fn watch(&mut self, me: usize, version: usize) {
        if self.processes[me].watch_fault.is_some() || !self.can_write(me) {
            return;
        }
        let (process, namespace) = (&mut self.processes[me], "ns".into());
        // The machine gets only the last of these states, as it can from the topology actor.
        let mut changes: Vec<Change> = Vec::new();
        while process.version < version {
            let change = &self.api.history[process.version];
            let pod = if process.is_old() { &change.for_release_1 } else { &change.pod };
            if !change.removed || pod.deleted {
                process.view.put(&namespace, pod, date(self.now));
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
        let (now, view) = (process.clock(self.now), &process.view);
        if let Rules::Present(machine) = &mut process.rules {
            machine.observe(view.topology(), view.profiles(), &[process.version as u64], process.lists, now);
        }
        for change in changes {
            let other: usize = change.member().unwrap().id()[1..].parse().unwrap();
            match change {
                Change::Left(_, reason) if other == me => {
                    self.processes[me].situation.evicted |= reason == crate::LeftReason::Expired;
                }
                Change::Joined(_) if other != me => {
                    (self.paths[me][other].joined, self.paths[me][other].left) = (Some(self.now), None);
                    self.dial(me, other);
                }
                Change::Left(member, reason) => {
                    self.paths[me][other].left = Some(self.now);
                    match &mut self.processes[me].rules {
                        Rules::Present(machine) => machine.left(member.id(), reason, now),
                        Rules::Release1(machine) if reason.is_final() => machine.ended(member.id()),
                        _ => {}
                    }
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
