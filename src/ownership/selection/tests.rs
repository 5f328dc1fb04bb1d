use super::*;
use crate::{
    membership::{
        PROTOCOL, Standing, View,
        tests::{at, pod, record},
    },
    ownership::{peer::Evidence, token::Tokens},
};

/// Members that all answer, each named for its zone, its node and itself, such as `a1x`.
struct Rig {
    view: View,
    ids: Vec<String>,
    now: Instant,
}

impl Rig {
    fn new(ids: impl IntoIterator<Item = impl ToString>) -> Self {
        let (mut view, ids): (_, Vec<String>) =
            (View::new(None), ids.into_iter().map(|id| id.to_string()).collect());
        for id in &ids {
            let mut record = record(id);
            (record.protocol, record.standing) = (Some(PROTOCOL), Some(Standing::default()));
            let mut pod = pod(id, &record);
            (pod.zone, pod.node) = (Some(id[..1].into()), Some(id[..2].into()));
            view.put(&"ns".into(), &pod, at(200.0));
        }
        view.settle();
        Self { view, ids, now: Instant::now() }
    }

    fn choose(&self, me: &str, present: &[&str]) -> Vec<&str> {
        let mut peers = Peers::default();
        peers.observe(
            MemberKey::of(me),
            &["cart"],
            self.view.topology(),
            self.view.profiles(),
            &Tokens::default(),
            self.now,
        );
        for (_, peer) in peers.iter_mut() {
            (peer.unlinked, peer.promise_to_us) = (None, Some(Evidence { asked: self.now, ceiling: 1 }));
        }
        let (me, present) = (
            self.view.profiles().get(MemberKey::of(me)).unwrap(),
            present.iter().map(|id| MemberKey::of(id)),
        );
        let chosen =
            witnesses(me, &present.collect::<Vec<MemberKey>>(), &peers, false, Timing::default(), self.now);
        self.ids.iter().filter(|id| chosen.contains(&MemberKey::of(id))).map(String::as_str).collect()
    }
}

#[test]
fn witnesses_are_on_other_nodes_if_any_member_is() {
    assert_eq!(Rig::new(["a1x", "a1y", "a1z"]).choose("a1x", &[]), ["a1y", "a1z"]);
    assert_eq!(Rig::new(["a1x", "a1y", "a2x"]).choose("a1x", &["a1y"]), ["a2x"]);
    assert_eq!(Rig::new(["a1x", "a2x", "a2y"]).choose("a1x", &[]), ["a2x", "a2y"]);
}

#[test]
fn no_node_has_two_of_them_if_there_is_another_and_other_zones_come_first() {
    let rig = Rig::new(["a1x", "a2x", "a2y", "a3x", "a3y"]);
    assert_eq!(rig.choose("a1x", &[]).iter().map(|id| &id[..2]).collect::<Vec<_>>(), ["a2", "a3"]);
    let rig = Rig::new(["a1x", "a2x", "a3x", "a4x", "b5x", "c6x"]);
    assert_eq!(rig.choose("a1x", &["a2x", "a3x", "a4x"])[1..], ["b5x", "c6x"]);
}

#[test]
fn the_duty_is_spread_and_witnesses_that_are_as_good_as_any_stay() {
    let rig = Rig::new(('A'..='Z').map(|node| format!("a{node}x")));
    let named: Vec<&str> = rig.ids.iter().flat_map(|me| rig.choose(me, &[])).collect();
    assert!(
        named.len() == 78 && rig.ids.iter().all(|id| named.iter().filter(|it| *it == id).count() == 3),
        "{named:?}"
    );
    assert_eq!(rig.choose("aAx", &["aBx", "aCx", "aDx"]), ["aBx", "aCx", "aDx"]);
}

#[test]
fn voters_are_rewritten_for_any_change_in_a_small_cluster_and_for_a_sixth_of_a_large_one() {
    let member_keys = |range: std::ops::Range<u64>| range.map(MemberKey).collect::<Vec<MemberKey>>();
    assert!(voters_differ(&member_keys(0..4), &member_keys(0..3)) && voters_differ(&[], &member_keys(0..1)));
    assert!(
        !voters_differ(&member_keys(0..59), &member_keys(10..69))
            && voters_differ(&member_keys(0..59), &member_keys(11..70))
    );
}
