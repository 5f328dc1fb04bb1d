//! Seeds in which nothing fails. Members join, leave and stand aside, and probes blink, while the actors are busy. No
//! cast may be lost, and no actor may be killed.

use super::{
    MILLISECOND, SECOND,
    api::date,
    callers::Workload,
    event::Undo,
    for_each_seed,
    world::{EVERYTHING, Spec, World},
};
use crate::runtime::Condition;

impl World {
    /// Deletes the member's pod with a grace period that is long enough. The member leaves after the pod's preStop hook.
    pub fn terminate(&mut self, member: usize) {
        self.log(|| format!("the pod of m{member:02} is terminating"));
        let end = date(self.now + if self.seats.is_some() { 56 } else { 33 } * SECOND);
        self.api.change(member, |pod, _| pod.grace_ends = pod.grace_ends.or(Some(end)));
        let hook = self.random.u64(..2 * SECOND);
        self.after(hook, Undo::Leave(member));
    }

    /// Lets the member leave in one of two ways: its pod is deleted, or its application calls `leave`.
    fn retire(&mut self, member: usize) {
        if self.random.bool() { self.terminate(member) } else { self.leave(member) }
    }

    /// The members that have not been asked to leave or to stand aside.
    pub fn staying(&self) -> Vec<usize> {
        let is_staying = |member: &usize| {
            let process = &self.processes[*member];
            let is_terminating: bool = self.api.pod(*member).is_none_or(|pod| pod.grace_ends.is_some());
            !process.is_leaving && !process.situation.requested && !is_terminating
        };
        self.alive().into_iter().filter(is_staying).collect()
    }

    /// Whether a member other than `member` hosts everything, and takes part. Its pod need not be Ready.
    fn can_spare(&self, member: usize) -> bool {
        let serves = |other: usize| {
            self.processes[other].hosts == EVERYTHING && self.condition(other) == Condition::Serving
        };
        self.staying().into_iter().any(|other| other != member && serves(other))
    }
}

pub fn only_graceful_events(world: &mut World, _seed: u64) {
    world.is_graceful = true;
    world.namespaces = world.random.usize(1..=2);
    let spec = |world: &mut World| {
        let hosts = if world.processes.is_empty() { EVERYTHING } else { world.random_roles() };
        Spec { hosts, ..Spec::host_on(world.random.usize(..3)) }
    };
    let nodes = vec![0; world.random.usize(1..=5)];
    world.deploy(&nodes, |world, _| spec(world));
    world.set_workload(Workload::Busy);
    let longest_gap = world.random.choice([100 * MILLISECOND, SECOND, 4 * SECOND]).unwrap();
    for _ in 0..16 {
        world.rush();
        let member: usize = world.random.choice(world.staying()).unwrap();
        let time = world.random.u64(..12 * SECOND);
        match world.random.u8(..8) {
            0..=2 if world.alive().len() < 8 => _ = world.add(spec),
            3..=5 if world.can_spare(member) => world.retire(member),
            6 if world.can_spare(member) => world.stand_aside(member, time),
            7 => world.fail_probe(member, 2 * time),
            _ => {}
        }
        let gap = world.random.u64(..longest_gap);
        world.wait(gap);
    }
    if world.random.bool() {
        world.rush();
        world.alive().into_iter().for_each(|member| world.retire(member));
        world.run(if world.seats.is_some() { 53 } else { 30 } * SECOND, |world| !world.alive().is_empty());
        assert_eq!(world.alive(), [0; 0], "some members have not left");
    }
    world.check_every_cast();
}

#[test]
fn nothing_is_lost_or_killed_by_only_graceful_events() {
    let (seeds, tally) = for_each_seed(24, only_graceful_events);
    if seeds >= 24 {
        let enough =
            tally.moves > 5 * seeds && tally.forwarded > 5 * seeds && tally.forwarded_to_next_term > 0;
        assert!(enough && tally.delayed > 10 * seeds, "too little happened: {tally}");
    }
}
