use proptest::prelude::*;

use super::*;
use crate::membership::{
    View,
    tests::{at, pod, record, seeded},
};

/// Members "0" to "2", of which those whose bit is set in `up` are Ready.
fn topology(members: usize, up: u8) -> Topology {
    let mut view = View::new(None);
    for index in 0..members {
        let mut pod = pod(&index.to_string(), &record(&index.to_string()));
        pod.ready = up >> index & 1 == 1;
        view.put(&"ns".into(), &pod, at(200.0));
    }
    view.settle();
    view.topology().clone()
}

fn key_of(owner: &str) -> u64 {
    let identity =
        (0..).map(|n| n.to_string()).find(|n| topology(3, 0b111).owner("cart", n).unwrap().id() == owner);
    placement::key("cart", &identity.unwrap())
}

#[test]
fn a_lost_host_is_waited_for_and_a_minority_never_takes_over() {
    let (now, key) = (Instant::now(), key_of("0"));
    let mut claims = Claims::new("cart", "0".into());
    claims.observe(&topology(3, 0b111), true, now);
    assert!(!claims.may_start(key, now + 10 * TAKEOVER));
    claims.linked("1", now);
    claims.heard_by("1", claims.claim().0, now);
    claims.observe(&topology(3, 0b111), true, now);
    assert!(!claims.may_start(key, now + TAKEOVER / 2) && claims.may_start(key, now + TAKEOVER));
}

#[test]
fn a_removed_peers_claim_is_passed_on_until_it_is_void_or_its_death_is_proved() {
    for proved in [false, true] {
        let (now, key) = (Instant::now(), key_of("1"));
        let mut claims = Claims::new("cart", "0".into());
        claims.observe(&topology(2, 0b11), true, now);
        let hosts = vec![placement::seed("0"), placement::seed("1")];
        claims.claimed_by(
            "1",
            Claim { hosts: hosts.clone(), regions: vec![Region { owner: hosts[1], hosts }] },
            now,
        );
        claims.observe(&topology(1, 0b1), true, now);
        if proved {
            claims.ended("1");
        }
        claims.review(now);
        assert_eq!(
            (claims.may_start(key, now), claims.claim().1.regions.len()),
            (proved, if proved { 1 } else { 2 })
        );
        claims.review(now + TAKEOVER);
        assert_eq!((claims.may_start(key, now + TAKEOVER), claims.claim().1.regions.len()), (true, 1));
    }
}

#[test]
fn an_identity_that_a_peer_gives_to_an_unknown_host_is_not_started() {
    let (now, mut claims) = (Instant::now(), Claims::new("cart", "0".into()));
    claims.linked("1", now);
    claims.observe(&topology(2, 0b01), true, now);
    claims.heard_by("1", claims.claim().0, now);
    claims.claimed_by("1", Claim { hosts: ["0", "2"].map(placement::seed).into(), regions: vec![] }, now);
    assert!(claims.may_start(key_of("0"), now) && !claims.may_start(key_of("2"), now));
}

enum Message {
    Claim(u64, Claim),
    Heard(u64),
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 2000, ..seeded() })]

    /// Views change at will, control messages arrive late, and an entity takes its time to stop.
    #[test]
    fn two_members_never_run_one_identity(key: u64, steps in prop::collection::vec((0..3usize, 0..3usize, 0..6u8, 0..8u8), 0..300)) {
        let (now, views): (_, Vec<_>) = (Instant::now(), (0..8).map(|up| topology(3, up)).collect());
        let mut members = [0, 1, 2].map(|index| Claims::new("cart", index.to_string()));
        members.iter_mut().enumerate().for_each(|(me, claims)| (0..3).filter(|it| *it != me).for_each(|it| claims.linked(&it.to_string(), now)));
        let mut wires: [[VecDeque<Message>; 3]; 3] = Default::default();
        // `Some(None)` is running, and `Some(Some(epoch))` is stopping.
        let mut running: [Option<Option<u64>>; 3] = [None; 3];
        for (me, other, action, up) in steps {
            let claims = &mut members[me];
            match action {
                0 => if let Some(epoch) = claims.observe(&views[usize::from(up)], true, now)
                    && running[me] == Some(None) && !claims.owns(key)
                {
                    claims.hold(epoch);
                    running[me] = Some(Some(epoch));
                },
                1 => if let Some(Some(epoch)) = running[me] {
                    claims.release(epoch);
                    running[me] = None;
                },
                _ => match wires[other][me].pop_front() {
                    Some(Message::Claim(number, regions)) => {
                        claims.claimed_by(&other.to_string(), regions, now);
                        wires[me][other].push_back(Message::Heard(number));
                    }
                    Some(Message::Heard(number)) => claims.heard_by(&other.to_string(), number, now),
                    None => {}
                },
            }
            if claims.review(now) {
                let (number, regions) = claims.claim();
                (0..3).filter(|to| *to != me).for_each(|to| wires[me][to].push_back(Message::Claim(number, regions.clone())));
            }
            if running[me].is_none() && claims.may_start(key, now) {
                running[me] = Some(None);
            }
            prop_assert!(running.iter().flatten().count() <= 1);
        }
    }
}
