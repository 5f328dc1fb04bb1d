//! Someone rolls out a change of the protocol with a rolling update, forwards or back.

use super::{
    ENTITIES, SECOND,
    faults::FOR_GOOD,
    for_each_seed,
    world::{NOTHING, Spec, World},
};
use crate::{membership::Aside, runtime::Condition};

fn older_on(node: usize) -> Spec {
    Spec { is_older: true, ..Spec::host_on(node) }
}

impl World {
    /// For 12 s, the members that serve are untouched, and the newcomers stand aside for `reason` and begin no run.
    fn expect_aside(&mut self, newcomers: &[usize], reason: Aside) {
        let before = self.placement();
        for _ in 0..24 {
            self.expect(&before, &[], 0, SECOND / 2);
            for &newcomer in newcomers {
                let standing = self.api.record(newcomer).unwrap().standing.as_ref().unwrap();
                assert_eq!((self.condition(newcomer), standing.run), (Condition::Aside(reason), 0));
                assert!(standing.declared.is_empty() && standing.down.is_empty(), "{standing:?}");
            }
        }
    }

    /// Ends these members, each in a random way. The first member may run on without knowing that its pod is gone.
    fn remove(&mut self, members: &[usize]) {
        for &member in members {
            match self.random.u8(..4) {
                0 => self.crash(member),
                1 => self.force_delete(member),
                2 if member == members[0] => {
                    self.cut_off(&[member], FOR_GOOD);
                    self.force_delete(member);
                }
                _ => self.leave(member),
            }
        }
    }

    /// Asserts that `members` become ready and run every identity. The checker has already compared each of their
    /// activations, and its token, with the earlier activations.
    fn assert_served_by(&mut self, members: &[usize]) {
        self.run(15 * SECOND, |world| !members.iter().all(|it| world.processes[*it].is_ready(world.now)));
        self.served_within(10 * SECOND);
        self.wait(SECOND);
        assert!(self.placement().iter().all(|(host, _)| members.contains(host)));
        assert_eq!(self.ledger.tally.overlaps_of_removed_members, 0);
    }
}

#[test]
fn newcomers_stand_aside_beside_older_members_and_take_over_once_those_have_gone() {
    for_each_seed(12, |world, _| {
        world.deploy(&[0, 1, 2], |_, node| older_on(node));
        let front_end = Spec { hosts: NOTHING, ..Spec::host_on(2) };
        let newcomers = [Spec::host_on(0), Spec::host_on(1), front_end].map(|spec| world.join(spec));
        world.expect_aside(&newcomers, Aside::Protocol);
        world.remove(&[0, 1, 2]);
        world.assert_served_by(&newcomers);
    });
}

/// Nobody can declare the older member, and its pod is not Ready. Neither fact is a reason to take over.
#[test]
fn an_older_member_that_is_not_ready_is_never_waited_out() {
    for_each_seed(4, |world, _| {
        world.deploy(&[0], |_, node| older_on(node));
        world.processes[0].fails_probe = true;
        world.wait(5 * SECOND);
        let newcomer = world.join(Spec::host_on(1));
        world.wait(60 * SECOND);
        assert_eq!(world.condition(newcomer), Condition::Aside(Aside::Protocol));
        assert!((0..ENTITIES).all(|identity| world.processes[0].acting(identity, world.now).is_some()));
    });
}

/// An older front end has no run, and could call none of the newcomer's entities.
#[test]
fn a_newcomer_waits_for_an_older_member_that_runs_nothing() {
    for_each_seed(4, |world, _| {
        let front_end = world.join(Spec { hosts: NOTHING, ..older_on(0) });
        world.processes[front_end].fails_probe = true;
        let newcomer = world.join(Spec::host_on(1));
        world.wait(12 * SECOND);
        assert_eq!(world.condition(newcomer), Condition::Aside(Aside::Protocol));
        world.leave(front_end);
        world.assert_served_by(&[newcomer]);
    });
}

#[test]
fn the_stuck_pod_of_a_rollback_disturbs_nobody_keeps_no_replacement_out_and_takes_over_in_the_end() {
    for_each_seed(30, |world, _| {
        world.deploy(&[0, 1, 2], |_, node| Spec::host_on(node));
        let stuck = world.join(older_on(0));
        world.expect_aside(&[stuck], Aside::Starting);

        let replacement = world.join(Spec::host_on(0));
        world.leave(0);
        world.assert_served_by(&[1, 2, replacement]);

        world.remove(&[1, 2, replacement]);
        world.assert_served_by(&[stuck]);
    });
}

/// The older member begins a run while no other member is up. Once the others are up again, both sides have runs.
#[test]
fn if_both_protocols_have_runs_one_side_yields() {
    for_each_seed(8, |world, _| {
        world.deploy(&[0, 1], |_, node| Spec::host_on(node));
        [0, 1].into_iter().for_each(|member| world.processes[member].fails_probe = true);
        world.wait(5 * SECOND);
        let older = world.join(older_on(2));
        world.run(10 * SECOND, |world| !world.processes[older].is_ready(world.now));
        assert!(world.processes[older].is_ready(world.now));

        [0, 1].into_iter().for_each(|member| world.processes[member].fails_probe = false);
        world.wait(10 * SECOND);
        world.assert_served_by(&[0, 1]);
        assert!(!world.processes[older].is_ready(world.now));
    });
}
