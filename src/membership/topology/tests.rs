use proptest::prelude::*;

use super::*;
use crate::Status;
use crate::membership::{
    Record,
    tests::{member, pod, seeded},
};
use crate::placement;

fn topology(ids: impl IntoIterator<Item = impl ToString>) -> Topology {
    let mut topology = Topology::new();
    ids.into_iter().for_each(|id| topology.put(member(&id.to_string(), Status::Up)));
    topology
}

/// Worked out from `docs/record.md` with the reference C library of xxHash.
#[test]
fn placement_matches_the_version_1_vectors() {
    assert_eq!(placement::seed("a"), 0xe6c632b61e964e1f);
    let topology = topology(["a", "b", "c", "d", "e"]);
    for (identity, key, score_of_a, owner) in [
        ("user-42", 0x2bc880a69281bed0, 0xd5ef5abe9cb25711, "e"),
        ("", 0x13bafb1aa588a2f7, 0xe96148ec2b73ce34, "d"),
        ("购物车", 0xedc447c4a3015c3b, 0x7806f2ade4f86c8a, "d"),
        (&"x".repeat(300), 0xd141b82785c622aa, 0xf2927c2d19a0ca0e, "b"),
    ] {
        assert_eq!(placement::key("cart", identity), key);
        assert_eq!(placement::score(key, placement::seed("a")), score_of_a);
        assert_eq!(topology.owner("cart", identity).unwrap().id(), owner);
    }
}

#[test]
fn without_a_mesh_only_up_hosts_of_the_kind_own_anything() {
    let mut topology = topology(["a", "b"]);
    assert_eq!(topology.owner("other", "x"), None);
    topology.put(member("a", Status::NotReady));
    topology.put(member("b", Status::Leaving));
    assert_eq!((topology.len(), topology.owner("cart", "x")), (2, None));
}

#[test]
fn a_million_identities_spread_evenly_over_ten_members() {
    let (topology, mut shares) = (topology(0..10), BTreeMap::<&str, u32>::new());
    for identity in 0..1_000_000 {
        *shares.entry(topology.owner("cart", &format!("user-{identity}")).unwrap().id()).or_default() += 1;
    }
    assert!(shares.values().all(|share| (98_000..=102_000).contains(share)), "{shares:?}");
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 48, ..seeded() })]

    #[test]
    fn a_leave_moves_only_that_members_share_and_spares_old_snapshots(
        ids in prop::collection::hash_set("[a-f]{1,5}", 2..400),
    ) {
        let before = topology(&ids);
        let mut after = before.clone();
        let gone = before.owner("cart", "0").unwrap().id();
        after.remove(gone);
        prop_assert_eq!((before.len(), after.len()), (ids.len(), ids.len() - 1));
        prop_assert!(before.members().map(Member::id).is_sorted());
        for identity in (0..50).map(|n| n.to_string()) {
            let key = placement::key("cart", &identity);
            let expected = ids.iter().max_by_key(|id| placement::score(key, placement::seed(id))).unwrap();
            prop_assert_eq!(before.owner("cart", &identity).unwrap().id(), expected);
            prop_assert_eq!(after.owner("cart", &identity).unwrap().id() == expected, expected != gone);
        }
    }
}

/// The records are as `docs/record.md` shows them.
#[test]
fn seats_groups_and_pins_match_their_version_1_vectors() {
    let host = |id: &str, seat: &str| {
        let text = format!(
            r#"{{"v":1,"id":"{id}","port":1,"kinds":["cart"],"started":"1970-01-01T00:01:40Z","protocol":3,"registered":[{{"kind":"cart","role":"entity"}}],"seat":{{"number":"{seat}","stage":"held"}},"placement":{{"cart":{{"group":{{"name":"carts","upTo":"/"}},"kept":"26cbff4587715acb1d0073e9d323017cc5afedee36bcd969"}}}}}}"#
        );
        let record = Record::decode(&text).unwrap();
        assert_eq!(record.encode(), text);
        Member::new("default".into(), &pod(id, &record), record, Status::Up, None)
    };
    let kept = placement::KeptKeys::new((0..4).map(|number| placement::key("carts", &number.to_string())));
    assert_eq!(String::from(kept), "26cbff4587715acb1d0073e9d323017cc5afedee36bcd969");
    let mut topology = Topology::new();
    for (id, seat) in [("a", "00000000000000ff"), ("b", "e6c632b61e964e1f"), ("c", "00000000000000ff")] {
        topology.put(host(id, seat));
    }
    let owners: String =
        (0..16).map(|number| topology.owner("cart", &format!("{number}/x")).unwrap().id()).collect();
    assert_eq!(owners, "bbaaabaabababbaa");
}
