//! Runs many members, each with a clock of its own, under random faults that follow from a seed.
//!
//! Whatever decides is the real code: each member's view, its ownership machine, the table of each kind, the lifecycle
//! and the queue of each identity, the singleton's election, and the mesh's rules for links. The simulation plays the
//! tasks that connect those parts, and also the network, the API server, the actors and the senders of casts. There
//! are no calls, no workers and no topics.
//!
//! A *checker* sees all members from outside. `checker.rs` fails the test if an identity runs twice or a token goes
//! back, and `delivery.rs` does so if a cast is lost, repeated, early or out of order. `store.rs` does so if a
//! durable actor loses a turn. `broken.rs` shows that each check can fail.
//!
//! A member is named by its index in the `World`. An identity is a number: the entities come first, and then the
//! singleton.
//!
//! The environment variable `SEEDS` picks a seed or a range of seeds, and `VERBOSE=1` prints what happens.

mod actor;
mod alarm;
mod api;
mod broken;
mod callers;
mod candidate;
mod catalog;
mod checker;
mod clocks;
mod delivery;
mod driver;
mod event;
mod exceptions;
mod faults;
mod graceful;
mod leave;
mod ledger;
mod mailbox;
mod network;
mod process;
mod removals;
mod requests;
mod seats;
mod sessions;
mod shell;
mod store;
mod table;
mod terms;
mod upgrades;
mod world;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use self::{
    api::ApiFault,
    callers::Workload,
    faults::FOR_GOOD,
    ledger::Tally,
    process::WatchFault,
    world::{EVERYTHING, Spec, World},
};

/// True time, in microseconds. Each member's clock runs a little faster or slower than this.
type Time = u64;

const MILLISECOND: Time = 1000;
const SECOND: Time = 1000 * MILLISECOND;
const FAILOVER: Time = 5 * SECOND;
/// The speeds of the members' clocks differ by just under 10%.
const SLOWEST_CLOCK: f64 = 0.953;
const FASTEST_CLOCK: f64 = 1.048;

/// A run ends early after this many failed seeds.
const MOST_FAILURES: usize = 100;

const CLUSTER: &str = "shop";
const NAMESPACES: [&str; 2] = ["east", "west"];
const KINDS: [&str; 2] = ["cart", "room"];
const ENTITIES: usize = 8;
const SINGLETON: usize = ENTITIES;

/// The place of an identity's kind in `KINDS`. The singleton's place is after the last kind.
fn kind_of(identity: usize) -> usize {
    match identity {
        0..5 => 0,
        5..SINGLETON => 1,
        _ => KINDS.len(),
    }
}

/// The index of the member with this id.
fn member_index(id: &str) -> usize {
    id[1..].parse().unwrap()
}

/// Runs `scenario` for `count` seeds, or for the seeds in `SEEDS`. Returns the number of seeds, and the sum of what
/// happened.
fn for_each_seed(count: u64, scenario: fn(&mut World, u64)) -> (u64, Tally) {
    let seeds = match std::env::var("SEEDS").unwrap_or_default().trim() {
        "" => 0..count,
        text => match text.split_once("..") {
            Some((from, to)) => from.parse().unwrap()..to.parse().unwrap(),
            None => text.parse().map(|seed| seed..seed + 1).unwrap(),
        },
    };
    assert!(!seeds.is_empty(), "SEEDS names no seed");
    let mut total = Tally::default();
    let mut failed = Vec::new();
    for seed in seeds.clone() {
        let mut world = World::new(seed);
        if catch_unwind(AssertUnwindSafe(|| scenario(&mut world, seed))).is_err() {
            println!("seed {seed} failed");
            failed.push(seed);
        }
        total += world.ledger.tally;
        if failed.len() == MOST_FAILURES {
            break;
        }
    }
    println!("seeds={seeds:?} failed={} {total}", failed.len());
    assert!(failed.is_empty(), "the seeds {failed:?} failed; repeat one with SEEDS={} VERBOSE=1", failed[0]);
    (seeds.end - seeds.start, total)
}

#[test]
fn every_row_of_the_table_holds() {
    for_each_seed(4 * table::ROWS, |world, seed| world.check_row(seed % table::ROWS));
}

/// The environment variable `MEMBERS` sets the size of the cluster.
#[test]
fn a_large_cluster_idles_cheaply_and_fails_over_in_time() {
    let count: usize = std::env::var("MEMBERS").map_or(30, |it| it.trim().parse().unwrap());
    let (messages, failover) = World::new(0).check_size(count);
    println!(
        "{count} members: {messages:.2} messages a second each way on a link; failover in {failover} µs"
    );
    // If members pinged all peers in each round, this would be 4.
    assert!((1.4..2.0).contains(&messages));
}

/// A cluster of a random shape gets many faults at once. Once the faults have ended, the cluster has to serve every
/// identity, and to account for every cast.
fn many_faults(world: &mut World, seed: u64) {
    // Of eight clusters, one mixes protocols and gets every fault, and one mixes them and gets mild faults.
    let mixed = seed % 4 == 3;
    let gentle = seed % 8 == 7;
    let varied = seed % 4 == 2;
    let node_count = world.random.usize(1..=5);
    let api_outage_limit = (world.random.u8(..4) == 0).then(|| world.random.u64(5 * SECOND..20 * SECOND));
    world.namespaces = if world.random.u8(..3) == 0 { 2 } else { 1 };
    world.stop_timeout = world.random.bool().then_some(Duration::from_secs(5));
    world.leave_time = Duration::from_secs(world.random.choice([2, 6, 27]).unwrap());
    let spec = move |world: &mut World| Spec {
        node: world.random.usize(..node_count),
        hosts: world.random_roles(),
        api_outage_limit,
        is_older: mixed && world.random.bool(),
        failover: if varied { world.random.choice([1, 2, 5, 20]).unwrap() * SECOND } else { FAILOVER },
    };
    let most = world.random.choice([3, 4, 6, 12]).unwrap();
    let nodes = vec![0; world.random.usize(if gentle { 3 } else { 1 }..=most)];
    let begins_older = mixed && world.random.bool();
    world.deploy(&nodes, |world, _| Spec { is_older: begins_older, ..spec(world) });

    world.set_workload(Workload::Faulty);
    world.ambushes = !gentle && world.random.bool();
    let longest_gap = world.random.choice([SECOND, 3 * SECOND, 6 * SECOND]).unwrap();
    for _ in 0..20 {
        // The Deployment replaces what is missing, sooner or later.
        while world.alive().len() < nodes.len() && world.random.bool() {
            world.add(spec);
        }
        world.rush();
        if gentle {
            world.strike_gently(spec)
        } else {
            world.strike(spec)
        }
        let gap = if world.random.u8(..4) == 0 { 10 * MILLISECOND } else { longest_gap };
        let gap = world.random.u64(..gap) + if gentle { SECOND } else { 0 };
        world.wait(gap);
    }
    world.ambushes = false;
    world.wait(6 * SECOND);

    world.set_workload(Workload::Calm);
    world.heal();
    for member in world.alive() {
        if world.processes[member].is_older {
            world.leave(member);
        }
    }
    world.add(|world| Spec { hosts: EVERYTHING, is_older: false, ..spec(world) });
    world.wait(2 * SECOND);
    world.run(30 * SECOND, |world| world.processes.iter().any(|process| process.alive && process.is_older));
    world.served_within(if varied { 40 * SECOND } else { 20 * SECOND });
    // A candidate rests for up to 30 s after its actor has failed.
    world.singleton_runs_within(45 * SECOND);
    world.check_every_cast();
}

#[test]
fn no_two_activations_overlap_and_tokens_only_grow_under_many_faults_at_once() {
    let (seeds, tally) = for_each_seed(80, many_faults);
    if seeds >= 80 {
        let enough =
            tally.activations > 50 * seeds && tally.moves > 10 * seeds && tally.declarations > seeds / 2;
        let casts =
            [tally.delayed, tally.forwarded, tally.forwarded_to_next_term, tally.dead_letters, tally.died];
        let has_every_case: bool = !casts.contains(&0) && tally.overlaps_of_removed_members > 0;
        assert!(enough && has_every_case && tally.single_releases > seeds, "too little happened: {tally}");
    }
}

/// Few seeds have this case, so the test above cannot count on it. The search begins at a seed that had the case before.
#[test]
fn the_faults_include_work_that_goes_on_after_a_freeze() {
    let has_case = |seed: u64| {
        let mut world = World::new(seed);
        many_faults(&mut world, seed);
        world.ledger.tally.overlaps_of_begun_work > 0
    };
    assert!((81..1000).any(has_case));
}

/// In these seeds a member begins a run while all its peers are silent, and is then removed and cut off.
#[test]
fn a_member_does_not_become_a_majority_by_beginning_a_new_run() {
    for seed in [10613, 16693] {
        many_faults(&mut World::new(seed), seed);
    }
}

/// In this seed a newcomer with a stale view is linked to a member that has been removed.
#[test]
fn a_newcomer_does_not_raise_the_tokens_of_a_removed_member() {
    many_faults(&mut World::new(36570), 36570);
}

/// In this seed a member keeps forwarding to a former holder, who begins a new term after a term of a third member.
#[test]
fn casts_from_before_a_missed_term_do_not_reach_a_holder_that_comes_back() {
    many_faults(&mut World::new(34707), 34707);
}

/// In this seed a host is killed after its pings have named a new run, and before the run's first write has landed.
#[test]
fn a_run_whose_first_write_never_lands_holds_up_no_entity() {
    many_faults(&mut World::new(104488), 104488);
}

/// A member is cut off, and also stalls, or has most of the members on its side, or has a stale view. Each of these
/// second faults would defeat a rule that only waits the member out.
#[test]
fn a_member_that_is_cut_off_and_has_a_second_fault_runs_nothing_twice() {
    let stalls = |world: &mut World| {
        world.cut_off(&[0], FOR_GOOD);
        world.api.set_ready(0, false);
        for _ in 0..2 {
            world.wait(SECOND / 2);
            world.pause(0, 4 * SECOND);
            world.wait(4 * SECOND);
        }
    };
    let shared_node = |world: &mut World| {
        world.cut_off(&[0, 1], FOR_GOOD);
        [0, 1].into_iter().for_each(|member| world.api.set_ready(member, false));
        world.add(|_| Spec::host_on(2));
    };
    let stale_cache = |world: &mut World| {
        world.partition(&[0], FOR_GOOD);
        world.break_watch(0, WatchFault::StaleCache, FOR_GOOD);
        world.break_api(0, ApiFault::Slow(10 * MILLISECOND), FOR_GOOD);
        world.processes[0].unprobed = true;
        world.api.set_ready(0, false);
    };
    type Fault = fn(&mut World);
    let faults: [(&[usize], Fault); 3] =
        [(&[0, 1, 2], stalls), (&[0, 0, 1], shared_node), (&[0, 1, 2], stale_cache)];
    for (index, (nodes, fault)) in faults.into_iter().enumerate() {
        for seed in 0..4 {
            let mut world = World::new(seed);
            world.deploy(nodes, |_, node| Spec::host_on(node));
            fault(&mut world);
            world.wait(15 * SECOND);
            assert_eq!(world.unserved(), None, "fault {index}, seed {seed}");
            assert_eq!(world.ledger.tally.overlaps_of_removed_members, 0, "fault {index}, seed {seed}");
        }
    }
}
