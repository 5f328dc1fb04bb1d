use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::membership::{
    LeftReason, Status,
    tests::{member, replay, seeded},
};

#[test]
fn a_reader_that_never_reads_costs_bounded_memory() {
    let mut backlog = Backlog::default();
    for id in 0..20_000 {
        let member = member(&id.to_string(), Status::Up);
        backlog.push(Event::Joined(member.clone()));
        backlog.push(Event::Unreachable(member.clone()));
        backlog.push(Event::Stale(crate::Error::config("down")));
        backlog.push(Event::Left(member, LeftReason::Crashed));
        backlog.push(Event::Synced);
        assert!(backlog.events.len() < EXACT + 20);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn coalesced_events_add_up_to_the_truth(steps in prop::collection::vec((0..5u8, 0..7u8), 0..200)) {
        let mut backlog = Backlog::default();
        let mut truth = BTreeMap::new();
        let mut told = BTreeMap::new();
        let mut down = BTreeSet::new();
        let mut told_down = BTreeSet::new();
        let mut read = |event: Event| {
            match &event {
                Event::Unreachable(member) => assert!(told_down.insert(member.id().to_owned())),
                Event::Reachable(member) => assert!(told_down.remove(member.id())),
                Event::Left(member, _) => drop(told_down.remove(member.id())),
                _ => {}
            }
            replay(&mut told, event);
        };
        for (id, action) in steps {
            let id = id.to_string();
            let member = member(&id, if action % 2 == 0 { Status::Up } else { Status::NotReady });
            let event = match action {
                0 => { backlog.pop().map(&mut read); continue }
                1 => { backlog.coalesce(); continue }
                _ if !truth.contains_key(&id) => Event::Joined(member),
                2 | 3 => Event::Changed(member),
                4 => { down.remove(&id); Event::Left(member, LeftReason::Removed) }
                _ if down.remove(&id) => Event::Reachable(member),
                _ => { down.insert(id); Event::Unreachable(member) }
            };
            replay(&mut truth, event.clone());
            backlog.push(event);
        }
        std::iter::from_fn(|| backlog.pop()).for_each(&mut read);
        prop_assert_eq!((told, told_down), (truth, down));
    }
}
