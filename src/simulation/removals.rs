//! Scenarios that few random seeds reach: a member is removed and does not hear of it, or loses a witness.

use super::{
    ENTITIES, MILLISECOND, SECOND,
    api::{ApiFault, date},
    callers::Workload,
    event,
    faults::FOR_GOOD,
    for_each_seed,
    process::WatchFault,
    world::{Spec, World},
};

impl World {
    /// The serial number of the member's activation of each entity.
    fn serials(&self, member: usize) -> [Option<u64>; ENTITIES] {
        std::array::from_fn(|identity| {
            self.processes[member].actor(identity).map(|actor| actor.activation.serial)
        })
    }

    fn runs_entities(&self, member: usize) -> bool {
        (0..ENTITIES).any(|identity| self.processes[member].acting(identity, self.now).is_some())
    }
}

/// A sole member is cut off and removed, and a successor starts. The overlap ends when a peer disowns the member.
pub fn a_removed_majority_is_told(world: &mut World, _seed: u64) {
    world.deploy(&[0], |_, node| Spec::host_on(node));
    world.break_api(0, ApiFault::Silent, FOR_GOOD);
    world.set_workload(Workload::Busy);
    world.partition(&[0], FOR_GOOD);
    let successor: usize = world.add(|_| Spec::host_on(1)).unwrap();
    world.wait(SECOND);
    world.force_delete(0);
    world.wait(15 * SECOND);
    assert!(world.runs_entities(successor) && world.ledger.tally.overlaps_of_removed_members > 0);
    world.disown(0);
    world.wait(2 * SECOND);
    assert!(!world.runs_entities(0));
}

#[test]
fn a_removed_majority_overlaps_with_lower_tokens_until_a_peer_tells_it() {
    for_each_seed(8, a_removed_majority_is_told);
}

pub fn a_removed_majority_has_an_outage_limit(world: &mut World, _seed: u64) {
    let spec = |node: usize| Spec { api_outage_limit: Some(20 * SECOND), ..Spec::host_on(node) };
    world.deploy(&[0, 1], |_, node| spec(node));
    world.remove_unheard(&[0, 1], FOR_GOOD);
    world.add(|_| spec(2));
    world.wait(22 * SECOND);
    assert!(world.ledger.tally.overlaps_of_removed_members > 0);
    assert!(!world.runs_entities(0) && !world.runs_entities(1));
}

#[test]
fn a_removed_majority_overlaps_until_its_outage_limit() {
    for_each_seed(8, a_removed_majority_has_an_outage_limit);
}

/// One of three members is cut off and removed. That is no majority, so nothing excuses an overlap.
pub fn a_minority_is_removed(world: &mut World, _seed: u64) {
    world.deploy(&[0, 1, 2], |_, node| Spec::host_on(node));
    world.wait(4 * SECOND);
    world.remove_unheard(&[0], FOR_GOOD);
    world.wait(8 * SECOND);
    assert!(!world.runs_entities(0));
}

#[test]
fn a_removed_minority_stops_before_its_successors_start() {
    for_each_seed(4, a_minority_is_removed);
}

/// Two members lose the API server, and so never learn that the third member's pod is gone. They would answer the
/// third member again when its partition heals, by which time a newcomer has joined.
#[test]
fn a_removed_member_that_a_newcomer_never_saw_does_not_resume() {
    for_each_seed(8, |world, _| {
        world.checks_keys = false;
        world.deploy(&[0, 1, 2], |_, node| Spec::host_on(node));
        (0..3).for_each(|member| world.break_api(member, ApiFault::Silent, FOR_GOOD));
        world.partition(&[0], 8 * SECOND);
        world.force_delete(0);
        world.add(|_| Spec::host_on(3));
        world.wait(20 * SECOND);
        assert_eq!(world.ledger.tally.overlaps_of_removed_members, 0);
        assert!((0..ENTITIES).all(|identity| world.answers(3, identity) == Some(3)));
    });
}

/// The witness that is left cannot declare the dead member alone.
#[test]
fn a_dead_member_is_taken_over_although_one_of_its_two_witnesses_has_left_or_crashed() {
    for_each_seed(40, |world, seed| {
        world.deploy(&[0, 1, 2], |_, node| Spec::host_on(node));
        let serials = |world: &World| world.serials(2);
        let before = serials(world);
        world.cut_off(&[0], FOR_GOOD);
        world.wait(seed % 40 * 100 * MILLISECOND);
        if world.random.bool() {
            world.leave(1);
        } else {
            world.crash(1);
        }
        world.served_within(7 * SECOND);
        let is_kept = |(before, after): (&Option<u64>, _)| before.is_none() || *before == after;
        assert!(before.iter().zip(serials(world)).all(is_kept), "the survivor lost its actors");
    });
}

/// Three members are cut off together, and one of them is removed. The other two keep renewing its lease. A newcomer
/// that never saw the removed member then reaches those two.
#[test]
fn a_removed_member_stops_once_its_voters_meet_a_newcomer() {
    for_each_seed(8, |world, _| {
        world.checks_keys = false;
        world.deploy(&[0, 1, 2], |_, node| Spec::host_on(node));
        world.cut_off(&[0, 1, 2], 6 * SECOND);
        world.undo.retain(|(_, undo)| !matches!(undo, event::Undo::Api(_)));
        world.force_delete(0);
        world.add(|_| Spec::host_on(3));
        world.wait(15 * SECOND);
        assert!((0..ENTITIES).all(|identity| world.processes[0].acting(identity, world.now).is_none()));
    });
}

/// A member is cut off after it has seen a newcomer join, and before the newcomer has begun its run. The member is
/// back just after the newcomer has been removed.
#[test]
fn a_removed_member_is_waited_for_although_its_run_was_never_seen() {
    for_each_seed(16, |world, _| {
        world.deploy(&[0, 1], |_, node| Spec::host_on(node));
        world.add(|_| Spec::host_on(2));
        world.block(vec![(0, 2), (2, 0)], SECOND);
        world.wait(SECOND / 2);
        world.cut_off(&[1], 12 * SECOND);
        world.wait(11 * SECOND + 700 * MILLISECOND);
        world.cut_off(&[2], FOR_GOOD);
        world.force_delete(2);
        world.processes[1].unprobed = true;
        world.api.set_ready(1, true);
        world.wait(10 * SECOND);
        assert_eq!(world.ledger.tally.overlaps_of_removed_members, 0);
        world.served_within(20 * SECOND);
    });
}

/// A sole member is removed while it is taking over from a dead member. Later its reads work again, but its watch
/// does not.
#[test]
fn a_removed_member_takes_no_time_from_the_api_server() {
    for_each_seed(16, |world, _| {
        world.deploy(&[0, 1], |_, node| Spec::host_on(node));
        world.kill(1, false);
        world.force_delete(1);
        world.wait(SECOND);
        world.break_watch(0, WatchFault::StaleCache, FOR_GOOD);
        world.break_api(0, ApiFault::Silent, 8 * SECOND);
        world.partition(&[0], FOR_GOOD);
        world.force_delete(0);
        let serials = |world: &World| world.serials(0);
        let before = serials(world);
        world.add(|_| Spec::host_on(2));
        world.wait(20 * SECOND);
        // If the removed member's reads are refused, it keeps the entities that it had, under tokens below its
        // successor's.
        let is_old = |(after, before): (&Option<u64>, _)| after.is_none() || *after == before;
        assert!(serials(world).iter().zip(before).all(is_old), "it took over, though it was removed");
    });
}

/// A pod whose grace period is over can still be written. The member of such a pod is cut off together with one other
/// member, and then has to begin a new run.
#[test]
fn a_removed_member_takes_no_time_from_its_own_write() {
    for_each_seed(16, |world, _| {
        world.deploy(&[0, 1], |_, node| Spec::host_on(node));
        for member in [0, 1] {
            world.break_watch(member, WatchFault::StaleCache, FOR_GOOD);
            let end = date(world.now);
            world.api.change(member, |pod, _| pod.grace_ends = Some(end));
        }
        world.partition(&[0, 1], FOR_GOOD);
        world.add(|_| Spec::host_on(2));
        world.wait(8 * SECOND);
        world.pause(0, 4 * SECOND);
        world.wait(10 * SECOND);
        // The removed member's clock has to stay below its successor's tokens. Otherwise its pings would pass the
        // higher clock on to any removed member that still runs.
        let successors = world.ledger.latest[..ENTITIES].iter().flatten().filter(|it| it.member == 2);
        assert!(Some(world.processes[0].machine.tokens.clock()) < successors.map(|it| it.token).min());
    });
}
