//! The faults that the simulation can cause, and the random choice among them.

use super::{
    MILLISECOND, SECOND, Time,
    api::{ApiFault, date},
    event::{Event, Request, Undo},
    process::WatchFault,
    world::{Spec, World},
};
use crate::membership::{MemberKey, Standing};

const MOST_MEMBERS: usize = 12;
/// For a fault that lasts until everything is healed.
pub const FOR_GOOD: Time = 1_000_000 * SECOND;

impl World {
    pub fn after(&mut self, time: Time, undo: Undo) {
        self.log(|| format!("in {:.1} s: {undo:?}", time as f64 / 1e6));
        self.undo.push((self.now + time, undo));
    }

    pub fn pause(&mut self, member: usize, time: Time) {
        self.log(|| format!("m{member:02} is paused for {:.2} s", time as f64 / 1e6));
        if self.processes[member].alive && self.ledger.members[member].frozen_since.is_none() {
            self.check_actors(member);
            self.freeze_hooks(member);
            self.ledger.members[member].frozen_since = Some(self.now);
        }
        let process = &mut self.processes[member];
        process.paused_until = process.paused_until.max(self.now + time);
        let until = process.paused_until;
        self.schedule(until, member, Event::Nudge);
    }

    pub fn block(&mut self, paths: Vec<(usize, usize)>, time: Time) {
        paths.iter().for_each(|(from, to)| self.paths[*from][*to].blocks += 1);
        self.after(time, Undo::Unblock(paths));
    }

    /// Cuts these members off from the other members, including the members that join later.
    pub fn partition(&mut self, side: &[usize], time: Time) {
        let others = (0..self.processes.len()).filter(|other| !side.contains(other));
        let paths = others.flat_map(|other| side.iter().flat_map(move |one| [(*one, other), (other, *one)]));
        self.block(paths.collect(), time);
        self.islands.push((side.into(), self.now + time));
    }

    pub fn lose_packets(&mut self, one: usize, other: usize, loss: f64, time: Time) {
        self.paths[one][other].loss = loss;
        self.paths[other][one].loss = loss;
        self.after(time, Undo::Loss(one, other));
    }

    pub fn break_api(&mut self, member: usize, fault: ApiFault, time: Time) {
        self.log(|| format!("m{member:02} gets {fault:?}"));
        self.processes[member].api_fault = Some(fault);
        self.after(time, Undo::Api(member));
    }

    pub fn outage(&mut self, time: Time) {
        self.api.outages += 1;
        self.after(time, Undo::Outage);
    }

    pub fn break_watch(&mut self, member: usize, fault: WatchFault, time: Time) {
        // With two namespaces, the fault hits either watch or both.
        let spared: usize =
            if self.namespaces > 1 { self.random.usize(..=self.namespaces) } else { usize::MAX };
        for namespace in (0..self.namespaces).filter(|namespace| *namespace != spared) {
            self.log(|| format!("the watch {namespace} of m{member:02} gets {fault:?}"));
            self.processes[member].watches[namespace].fault = Some(fault);
            self.after(time, Undo::Watch(member, namespace));
        }
    }

    pub fn fail_probe(&mut self, member: usize, time: Time) {
        self.processes[member].fails_probe = true;
        self.after(time, Undo::Probe(member));
    }

    pub fn stand_aside(&mut self, member: usize, time: Time) {
        self.processes[member].situation.requested = true;
        self.schedule(self.now, member, Event::Nudge);
        self.after(time, Undo::ComeBack(member));
    }

    /// Sends a few bursts of casts, so that the next fault or change finds backlogs and running handlers.
    pub fn rush(&mut self) {
        (0..3).for_each(|_| self.send_burst());
        let time = self.random.u64(..4 * self.latency + 20 * MILLISECOND);
        self.wait(time);
    }

    /// Cuts these members off from the other members and from Kubernetes, as if their node had lost its network. They
    /// still reach each other.
    pub fn cut_off(&mut self, side: &[usize], time: Time) {
        self.partition(side, time);
        for &member in side {
            self.break_api(member, ApiFault::Silent, time);
            self.processes[member].unprobed = true;
        }
    }

    /// Ends the member's process. With `closes_sockets`, its peers see its links close. Otherwise they get no sign,
    /// as when a node dies.
    pub fn kill(&mut self, member: usize, closes_sockets: bool) {
        self.log(|| format!("m{member:02} is killed"));
        if closes_sockets {
            self.hang_up(member, false);
        }
        self.processes[member].alive = false;
        self.note_death(member);
    }

    pub fn crash(&mut self, member: usize) {
        self.kill(member, true);
        let delay = self.random.u64(..SECOND);
        self.after(delay, Undo::ReportExit(member, self.now));
    }

    pub fn leave(&mut self, member: usize) {
        self.log(|| format!("m{member:02} begins to leave"));
        self.processes[member].is_leaving = true;
        self.schedule(self.now, member, Event::Nudge);
    }

    pub fn force_delete(&mut self, member: usize) {
        self.log(|| format!("the pod of m{member:02} is deleted"));
        self.api.delete(member);
    }

    pub fn undo_faults(&mut self) {
        let now = self.now;
        let is_due = |(at, undo): &mut (Time, Undo)| {
            *at <= now
                && (self.api.outages == 0
                    || !matches!(undo, Undo::ReportExit(..) | Undo::NotReady(_) | Undo::Delete(_)))
        };
        for (_, undo) in self.undo.extract_if(.., is_due).collect::<Vec<_>>() {
            self.log(|| format!("now: {undo:?}"));
            match undo {
                Undo::Unblock(paths) => {
                    for (from, to) in paths {
                        self.paths[from][to].blocks -= 1;
                        self.flush_path(from, to);
                    }
                }
                Undo::Loss(one, other) => {
                    self.paths[one][other].loss = 0.0;
                    self.paths[other][one].loss = 0.0;
                }
                Undo::Api(member) => {
                    self.processes[member].api_fault = None;
                    self.processes[member].unprobed = false;
                    self.resume_watches(member);
                }
                Undo::Outage => {
                    self.api.outages -= 1;
                    self.alive().into_iter().for_each(|member| self.resume_watches(member));
                }
                Undo::Watch(member, namespace) => {
                    self.processes[member].watches[namespace].fault = None;
                    self.resume_watch(member, namespace);
                }
                Undo::Probe(member) => self.processes[member].fails_probe = false,
                Undo::ComeBack(member) => self.processes[member].situation.requested = false,
                Undo::ReportExit(member, at) => self.api.report_exit(member, at),
                Undo::NotReady(member) => self.api.set_ready(member, false),
                Undo::Delete(member) => self.api.delete(member),
                Undo::Leave(member) if self.lingers(member) => self.after(MILLISECOND, Undo::Leave(member)),
                Undo::Leave(member) => self.leave(member),
            }
        }
    }

    fn resume_watches(&mut self, member: usize) {
        (0..self.namespaces).for_each(|namespace| self.resume_watch(member, namespace));
    }

    /// The member's watch goes on from where it was, or else the member finds that version gone and lists again.
    fn resume_watch(&mut self, member: usize, namespace: usize) {
        if self.random.u8(..4) == 0 && self.can_write(member) && self.api.pod(member).is_some() {
            self.request(member, Request::List(namespace));
        } else {
            self.wake_watch(member, namespace);
        }
        self.wake_lease_watch(member);
    }

    /// Ends every fault. Kubernetes removes the pods of the members that died unnoticed, and kills the processes of
    /// removed pods.
    pub fn heal(&mut self) {
        self.islands.clear();
        // The second round does what had to wait for the end of an outage of the API server.
        for _ in 0..2 {
            self.undo.iter_mut().for_each(|(at, _)| *at = 0);
            self.undo_faults();
        }
        for member in 0..self.processes.len() {
            if self.processes[member].alive && self.api.has_removed(member, self.now + 60 * SECOND) {
                self.kill(member, true);
            }
            let process = &mut self.processes[member];
            process.paused_until = process.paused_until.min(self.now);
            process.unprobed = false;
            let seems_to_run =
                self.api.pod(member).is_some_and(|pod| pod.record.is_some() && pod.containers[0].running);
            if !process.alive && seems_to_run {
                self.api.delete(member);
            }
            self.unhang(member);
            self.schedule(self.now, member, Event::Nudge);
        }
    }

    /// Causes one random fault or change. `spec` describes the member to start, if the change is a join.
    pub fn strike(&mut self, spec: impl Fn(&mut Self) -> Spec) {
        let alive = self.alive();
        let Some(&member) = self.random.choice(&alive) else { return };
        let other = *self.random.choice(&alive).unwrap();
        // Faults near the length of a lease are the ones that find races.
        let longest = self.random.choice([1, 4, 5, 12, 30]).unwrap() * SECOND;
        let time = self.random.u64(longest / 4..longest);
        let group: Vec<usize> = match self.random.u8(..6) {
            0..=2 => vec![member],
            3 => self.on_node_of(member),
            4 => alive.iter().copied().filter(|it| *it == member || self.random.bool()).collect(),
            _ => self.with_witnesses(member),
        };
        let api_faults = [
            ApiFault::Refused,
            ApiFault::Silent,
            ApiFault::Late(0),
            ApiFault::Late(time / 2),
            ApiFault::Slow(time.min(3 * SECOND)),
        ];
        let api_fault = self.random.choice(api_faults).unwrap();
        let watch_fault = self.random.choice([WatchFault::Silent, WatchFault::StaleCache]).unwrap();
        match self.random.u8(..25) {
            0..=3 if alive.len() < MOST_MEMBERS => _ = self.add(spec),
            4 | 22 if self.seats.is_some() && self.api.outages == 0 && self.random.bool() => {
                self.terminate(member)
            }
            4 | 5 => self.leave(member),
            6 => self.crash(member),
            7 => {
                group.iter().for_each(|member| self.kill(*member, false));
                self.kubernetes_notices(&group);
            }
            8 | 9 => {
                group.iter().for_each(|member| self.pause(*member, time));
                self.kubernetes_notices(&group);
            }
            10 | 11 => {
                self.cut_off(&group, time);
                self.kubernetes_notices(&group);
            }
            12 | 13 => {
                self.partition(&group, time);
                if self.random.bool() {
                    group.iter().for_each(|member| self.break_watch(*member, watch_fault, time));
                    self.kubernetes_notices(&group);
                }
            }
            14 if member != other => {
                let both = self.random.bool();
                self.block([(member, other), (other, member)][..1 + usize::from(both)].into(), time);
            }
            15 if member != other => {
                let loss = self.random.choice([0.3, 0.5, 0.8]).unwrap();
                self.lose_packets(member, other, loss, time);
            }
            16 | 17 => group.iter().for_each(|member| self.break_api(*member, api_fault, time)),
            18 | 19 => group.iter().for_each(|member| self.break_watch(*member, watch_fault, time)),
            20 => self.outage(time),
            21 if self.api.outages == 0 => group.iter().for_each(|member| self.force_delete(*member)),
            22 => self.fail_probe(member, time),
            23 => self.stand_aside(member, time),
            24 if self.api.outages == 0 => {
                let removed: &[usize] = if self.random.bool() { &alive } else { &group };
                self.remove_unheard(removed, time + 4 * SECOND);
                self.add(spec);
            }
            _ => {}
        }
    }

    /// Cuts these members off, and deletes their pods. They do not hear of that.
    pub fn remove_unheard(&mut self, group: &[usize], time: Time) {
        self.cut_off(group, time);
        group.iter().for_each(|member| self.force_delete(*member));
    }

    /// Sometimes slows a write, and meanwhile cuts the writer off from either its old witnesses or the new witnesses
    /// that the write names.
    pub fn ambush_write(&mut self, me: usize, new: &Standing) {
        if !self.ambushes || new.run == 0 || self.random.u8(..6) > 0 {
            return;
        }
        let time = self.random.u64(4 * SECOND..8 * SECOND);
        let lag = self.random.u64(2 * SECOND..7 * SECOND);
        self.processes[me].lag = if self.random.bool() { (lag, 0) } else { (0, lag) };
        let old = self.with_witnesses(me);
        let is_new =
            |other: &usize| new.witnesses.contains(&MemberKey::of(&self.ids[*other])) && !old.contains(other);
        let new: Vec<usize> = self.alive().into_iter().filter(is_new).collect();
        let lost = if self.random.bool() { old } else { new };
        self.block(
            lost.into_iter()
                .filter(|other| *other != me)
                .flat_map(|other| [(me, other), (other, me)])
                .collect(),
            time,
        );
        if self.random.bool() {
            self.break_watch(me, WatchFault::StaleCache, time);
        }
    }

    /// Sometimes slows the answer to a read of the pod of `other`, and meanwhile ends the faults that block the path
    /// to `other`.
    pub fn ambush_read(&mut self, me: usize, other: usize) {
        if !self.ambushes || other == me || self.random.u8(..4) > 0 {
            return;
        }
        self.processes[me].lag.1 = self.random.u64(SECOND..3 * SECOND);
        for (at, undo) in &mut self.undo {
            if matches!(undo, Undo::Unblock(paths) if paths.contains(&(me, other))) {
                *at = self.now;
            }
        }
    }

    /// Like `strike`, but with only the everyday faults and changes, each of which hits one member.
    pub fn strike_gently(&mut self, spec: impl Fn(&mut Self) -> Spec) {
        let alive = self.alive();
        let member = *self.random.choice(&alive).unwrap();
        match self.random.u8(..9) {
            _ if alive.len() < 4 => _ = self.add(spec),
            0..=2 if alive.len() < MOST_MEMBERS => _ = self.add(spec),
            3 => self.leave(member),
            4 => self.crash(member),
            5 => self.force_delete(member),
            6 => self.fail_probe(member, 6 * SECOND),
            7 => {
                self.kill(member, false);
                self.kubernetes_notices(&[member]);
            }
            8 => {
                self.cut_off(&[member], 15 * SECOND);
                self.after(3 * SECOND, Undo::NotReady(member));
                self.wait(20 * SECOND);
            }
            _ => {}
        }
    }

    /// Starts a member. `None` while the API server is out, because no member can join then.
    pub fn add(&mut self, spec: impl Fn(&mut Self) -> Spec) -> Option<usize> {
        let spec = spec(self);
        let new = (self.api.outages == 0).then(|| self.join(spec))?;
        for (side, until) in
            self.islands.clone().into_iter().filter(|(_, until)| *until > self.now).collect::<Vec<_>>()
        {
            self.block(side.iter().flat_map(|one| [(*one, new), (new, *one)]).collect(), until - self.now);
        }
        Some(new)
    }

    /// Kubernetes reacts to the loss of `group`, either sooner than it really would or never. It marks the pods as
    /// not Ready, deletes them, or sets an end to their grace period.
    fn kubernetes_notices(&mut self, group: &[usize]) {
        let noticed = self.random.u64(..8 * SECOND);
        let way = self.random.u8(..5);
        for &member in group {
            match way {
                0 | 1 => self.after(noticed, Undo::NotReady(member)),
                2 => self.after(noticed, Undo::Delete(member)),
                3 if self.api.outages == 0 => {
                    let end = date(self.now + noticed + 500 * MILLISECOND);
                    self.api.change(member, |pod, _| pod.grace_ends = pod.grace_ends.or(Some(end)));
                }
                _ => {}
            }
        }
    }

    pub fn on_node_of(&self, member: usize) -> Vec<usize> {
        self.alive()
            .into_iter()
            .filter(|it| self.processes[*it].node == self.processes[member].node)
            .collect()
    }

    pub fn with_witnesses(&self, member: usize) -> Vec<usize> {
        let standing = self.api.record(member).and_then(|record| record.standing.as_ref());
        let named =
            |other: usize| standing.is_some_and(|it| it.witnesses.contains(&MemberKey::of(&self.ids[other])));
        self.alive().into_iter().filter(|other| *other == member || named(*other)).collect()
    }
}
