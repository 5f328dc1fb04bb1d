//! A member's requests to the API server, its watch and its view.

use std::{borrow::Cow, sync::Arc};

use super::{
    CLUSTER, MILLISECOND, NAMESPACES, SECOND, Time,
    api::{ApiFault, LeaseOutcome, date},
    broken::BrokenRule,
    event::{Event, Reply, Request},
    exceptions::AFTER_SERVERS_WORD,
    member_index,
    process::WatchFault,
    world::World,
};
use crate::{
    Event as Change,
    membership::{PROTOCOL, Pod},
    ownership::pod_state::{PodState, Presence, date_of_write, runner_on},
};

const TOLERATED_SKEW: Time = 500 * super::MILLISECOND;

const REQUEST_TIMEOUT: Time = 10 * SECOND;

/// A pod as a member reads it. An older member runs the present machine, so it must find no older protocol in any
/// record.
fn as_read(pod: &Pod, reader_is_older: bool, broken: Option<BrokenRule>) -> Cow<'_, Pod> {
    if !reader_is_older && broken != Some(BrokenRule::OlderMemberIsDead) {
        return Cow::Borrowed(pod);
    }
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
                    Event::Reply(Box::new(Reply::Read(*number, None))),
                );
            }
            Request::Write(standing) => {
                self.schedule(self.now + failure, me, Event::RetryWrite(standing.generation))
            }
            Request::Lease(write) if fault == Some(ApiFault::Refused) => {
                let reply =
                    Reply::Lease { token: write.token, sent: write.sent, outcome: LeaseOutcome::Failed };
                self.schedule(self.now + failure, me, Event::Reply(Box::new(reply)));
            }
            Request::Runners(run) => {
                self.schedule(self.now + failure, me, Event::Reply(Box::new(Reply::Runners(*run, None))));
            }
            Request::List(_) | Request::Lease(_) => {}
        }
        let (delay, answered) = match fault {
            Some(ApiFault::Refused | ApiFault::Silent) => return,
            Some(ApiFault::Late(delay)) => (delay, false),
            Some(ApiFault::Slow(longest)) => (self.random.u64(..longest), true),
            Some(ApiFault::SlowWrites(time)) if matches!(request, Request::Write(_) | Request::Lease(_)) => {
                (time, true)
            }
            Some(ApiFault::SecondTry(delay)) => {
                self.processes[me].api_fault = None;
                (delay, true)
            }
            None | Some(ApiFault::SlowWrites(_)) => (self.random.u64(..20 * MILLISECOND), true),
        };
        let (lag, mut answer_lag) = std::mem::take(&mut self.processes[me].lag);
        // In other namespaces, a member may only list. A list is as current as a read, but takes longer.
        if matches!(&request, Request::Read { pod, .. } if pod.namespace != self.processes[me].pod.namespace)
        {
            answer_lag += self.random.u64(..100 * MILLISECOND);
        }
        self.schedule(
            self.now + delay + lag,
            me,
            Event::Request { request: Box::new(request), answer_lag: answered.then_some(answer_lag) },
        );
    }

    pub fn serve(&mut self, me: usize, request: Request, answer_lag: Option<Time>) {
        // A request reaches one of two servers, whose clocks differ by as much as the guarantees allow.
        let now = date(self.now + self.now % 2 * TOLERATED_SKEW);
        // The service account token of a deleted pod is void. Half of the seeds model that.
        if self.api.outages > 0 || self.api.pod(me).is_none() && self.salt.is_multiple_of(2) {
            return;
        }
        let reply = match request {
            Request::Read { number, id, pod, .. } => {
                let found = self.api.pod(member_index(&id));
                let mut pod_state = PodState::new(found, CLUSTER, &id, &pod, now);
                if self.broken == Some(BrokenRule::DeletedPodIsDead)
                    && pod_state.presence == Presence::Gone
                    && id != self.ids[me]
                {
                    pod_state.presence = Presence::Exited;
                }
                if id != self.ids[me] {
                    Reply::Read(number, Some(pod_state))
                } else if self.api.has_removed(me, self.now) {
                    Reply::OwnPodIsGone(number, pod_state)
                } else {
                    self.ledger.members[me].last_own_read = self.now;
                    Reply::Read(number, Some(pod_state))
                }
            }
            Request::Write(standing) => {
                let Some(old) = self.api.record(me).and_then(|record| record.standing.as_ref()) else {
                    return;
                };
                let generation = standing.generation;
                if old.generation < generation {
                    self.ledger.wrote(old, &standing);
                    self.note_cluster(me);
                    self.api.change(me, |_, record| record.as_mut().unwrap().standing = Some(standing));
                }
                Reply::Written { generation, date: date_of_write(self.api.pod(me).unwrap(), now) }
            }
            Request::List(namespace) => self.list(namespace),
            Request::Runners(run) => {
                let own: &str = &self.processes[me].pod.namespace;
                let others = self.api.listed.values().filter(|version| NAMESPACES[version.namespace] != own);
                Reply::Runners(run, Some(others.filter_map(|version| runner_on(&version.pod, now)).collect()))
            }
            Request::Lease(write) => Reply::Lease {
                token: write.token,
                sent: write.sent,
                outcome: self.api.write_lease(&self.ids[me], write),
            },
        };
        let longest = match self.api_fault(me) {
            Some(ApiFault::Slow(longest)) => longest,
            None | Some(ApiFault::SlowWrites(_) | ApiFault::SecondTry(_)) => 20 * MILLISECOND,
            Some(_) => return,
        };
        if let Some(lag) = answer_lag {
            let delay = lag + self.random.u64(..longest);
            self.schedule(self.now + delay, me, Event::Reply(Box::new(reply)));
        }
    }

    pub fn list(&self, namespace: usize) -> Reply {
        let listed = self.api.listed.values().filter(|version| version.namespace == namespace);
        let pods: Vec<usize> = listed.map(|version| version.pod.version.parse().unwrap()).collect();
        Reply::List { namespace, position: self.api.history.len(), pods }
    }

    pub fn reply(&mut self, me: usize, reply: Reply) {
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        process.host.now = now;
        process.told = None;
        match reply {
            Reply::Read(number, pod_state) => process.machine.read(number, pod_state.as_ref(), now),
            Reply::Runners(run, runners) => process.machine.listed_runners(run, runners, now),
            Reply::OwnPodIsGone(number, pod_state) => {
                process.machine.read(number, Some(&pod_state), now);
                self.note_told(me, AFTER_SERVERS_WORD);
            }
            Reply::Written { generation, date }
                if process.writing.as_ref().is_some_and(|standing| standing.generation == generation) =>
            {
                process.writing = None;
                process.machine.written(date, now, &mut process.host);
                if date.is_none() {
                    self.note_told(me, AFTER_SERVERS_WORD);
                }
            }
            Reply::List { namespace, position, pods } if process.watches[namespace].position <= position => {
                let name: Arc<str> = NAMESPACES[namespace].into();
                let pods = pods.iter().map(|version| &self.api.history[version - 1].pod);
                for pod in pods.clone() {
                    process.view.put(&name, &as_read(pod, process.is_older, self.broken), date(self.now));
                }
                process.view.retain(&name, &pods.map(|pod| pod.name.as_str()).collect());
                process.lists += u64::from(self.broken != Some(BrokenRule::NewcomerDoesNotWait));
                let watch = &mut process.watches[namespace];
                watch.position = position;
                watch.version = position as u64;
                watch.fault.take_if(|fault| *fault == WatchFault::Silent);
                self.settle(me);
                self.wake_watch(me, namespace);
            }
            Reply::Lease { token, sent, outcome } => self.lease_written(me, token, sent, outcome),
            Reply::Written { .. } | Reply::List { .. } => {}
        }
    }

    pub fn watch(&mut self, me: usize, namespace: usize, position: usize) {
        let watch = self.processes[me].watches[namespace];
        if watch.fault.is_some() || position <= watch.position || !self.can_write(me) {
            return;
        }
        let process = &mut self.processes[me];
        let name: Arc<str> = NAMESPACES[namespace].into();
        // The machine sees only the view after the last of these changes, as can happen with the real topology actor.
        let mut changes: Vec<Change> = Vec::new();
        for index in
            (watch.position..position).filter(|index| self.api.history[*index].namespace == namespace)
        {
            let change = &self.api.history[index];
            let pod = &change.pod;
            if !change.removed || pod.deleted {
                process.view.put(&name, &as_read(pod, process.is_older, self.broken), date(self.now));
            }
            if change.removed {
                process.view.remove(&name, &pod.name);
            }
            process.situation.evicted |= pod.deleted && pod.name == process.id;
            process.watches[namespace].version = index as u64 + 1;
            changes.extend(process.view.settle());
        }
        process.watches[namespace].position = position;
        self.publish(me, changes);
    }

    /// The Lease is in the first namespace, and its watch shares the faults of that namespace's watch of the pods.
    pub fn watch_lease(&mut self, me: usize, version: usize) {
        let can_watch: bool = self.can_write(me) && self.processes[me].watches[0].fault.is_none();
        let process = &mut self.processes[me];
        let cached: usize = process.cached_lease.as_ref().map_or(0, |lease| lease.version.parse().unwrap());
        if can_watch && cached < version {
            process.cached_lease = Some(self.api.lease_history[version - 1].clone());
            process.wake_candidate();
        }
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

    /// Tells the machine, the mesh, the drivers and the candidate about the view.
    fn publish(&mut self, me: usize, changes: Vec<Change>) {
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        let versions: &[u64] = &process.watches.map(|watch| watch.version)[..self.namespaces];
        process.machine.observe(
            process.view.topology(),
            process.view.profiles(),
            versions,
            process.lists,
            now,
        );
        process.told = None;
        process.host.note_cluster_change();
        process.wake_candidate();
        let mut has_left: bool = process.situation.evicted;
        for change in changes {
            let other: usize = member_index(change.member().unwrap().id());
            match change {
                Change::Left(_, reason) if other == me => {
                    self.processes[me].situation.evicted |= reason == crate::LeftReason::Expired;
                    has_left = true;
                }
                Change::Joined(_) => self.mesh_sees_join(me, other),
                Change::Left(member, reason) => {
                    self.processes[me].machine.left(member.id(), reason, now);
                    self.mesh_sees_leave(me, other, reason);
                }
                _ => {}
            }
        }
        if has_left {
            self.note_told(me, AFTER_SERVERS_WORD);
        }
    }
}
