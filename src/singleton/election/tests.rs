use super::*;

const TEN: Duration = Duration::from_secs(10);
const NOTHING: Evidence = Evidence { holder_died: false, holder_is_unknown: false, eldest: false };
const VERSION_1: &str = r#"{
    "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
    "metadata": {
        "name": "ractor-kube-shop-scheduler-d4587ddf0d1f9136",
        "labels": {"ractor-kube/cluster": "shop"},
        "annotations": {"ractor-kube/term": "{\"singleton\":\"scheduler\",\"token\":1767605400000,\"namespace\":\"ns\",\"pod\":\"p\",\"podUid\":\"u\",\"started\":\"2026-01-05T09:30:00Z\"}"}
    },
    "spec": {
        "holderIdentity": "a", "leaseDurationSeconds": 10, "leaseTransitions": 0,
        "acquireTime": "2026-01-05T09:30:00.000000Z", "renewTime": "2026-01-05T09:30:00.000000Z"
    }
}"#;

fn stored() -> Lease {
    serde_json::from_str(&VERSION_1.replace("\"labels\"", "\"resourceVersion\": \"5\", \"labels\"")).unwrap()
}

fn candidate(me: &str) -> (Election, Instant) {
    let now = Instant::now();
    (Election::new("shop", "scheduler", me, Timing { duration: TEN, is_bound: false }, now), now)
}

#[test]
fn the_lease_matches_the_version_1_vectors() {
    let (election, term) = (candidate("a").0, stored().term.unwrap());
    assert_eq!(election.next_token(term.started), term.token);
    assert_eq!(election.bid(&term, term.started), serde_json::from_str::<Value>(VERSION_1).unwrap());
    assert_eq!(lease_name("Shop_1", "购物/车"), "ractor-kube-shop1--f7c06e1615071d3b");
}

#[test]
fn a_term_with_a_run_matches_its_version_1_vector() {
    let term = TermRecord { run: Some(2), ..stored().term.unwrap() };
    assert!(serde_json::to_string(&term).unwrap().ends_with(r#""started":"2026-01-05T09:30:00Z","run":2}"#));
}

fn bound() -> Lease {
    let term = TermRecord { run: Some(2), is_bound: true, ..stored().term.unwrap() };
    Lease { term: Some(term), ..stored() }
}

#[test]
fn a_bound_term_matches_its_version_1_vector() {
    let election =
        Election::new("shop", "scheduler", "a", Timing { duration: TEN, is_bound: true }, Instant::now());
    let term = bound().term.unwrap();
    let vector = VERSION_1.replace(r#"Z\"}"#, r#"Z\",\"run\":2,\"bound\":true}"#);
    assert_eq!(election.bid(&term, term.started), serde_json::from_str::<Value>(&vector).unwrap());
}

#[test]
fn a_bound_term_is_not_waited_out_even_if_its_lease_is_deleted_or_restored() {
    let restored =
        Lease { holder: None, term: Some(TermRecord { token: 1, ..stored().term.unwrap() }), ..stored() };
    for later in [Some(bound()), None, Some(restored)] {
        let (mut election, now) = candidate("b");
        election.observe(Some(bound()), now);
        election.observe(later, now);
        assert_eq!(election.due(&NOTHING), now + DAY);
        assert!(election.due(&Evidence { holder_died: true, ..NOTHING }) <= now + TEN);
        assert!(election.holder_to_check(&NOTHING).is_none() && election.late_release().is_none());
    }
}

#[test]
fn a_bound_term_of_an_unknown_holder_is_waited_out_from_when_its_pod_is_found_gone() {
    use crate::membership::tests::{at, pod, record};
    let (mut election, now) = candidate("b");
    let unknown = Evidence { holder_is_unknown: true, ..NOTHING };
    election.observe(Some(bound()), now);
    election.checked_holder(Some(&pod("p", &record("a"))), at(200.0), now);
    assert!(election.due(&unknown) == now + DAY && election.holder_to_check(&unknown).is_some());
    election.checked_holder(Some(&pod("p", &record("next"))), at(200.0), now + TEN);
    assert_eq!((election.due(&unknown), election.due(&NOTHING)), (now + 2 * TEN, now + DAY));
}

#[test]
fn a_lease_runs_from_when_it_was_last_seen_to_change_and_for_as_long_as_its_holder_said() {
    let (mut election, now) = candidate("b");
    election.observe(Some(stored()), now);
    election.observe(Some(stored()), now + TEN / 2);
    assert_eq!(election.due(&NOTHING), now + TEN);
    election.observe(Some(Lease { version: "6".into(), seconds: Some(30), ..stored() }), now + TEN);
    assert_eq!(election.due(&NOTHING), now + 4 * TEN);
}

#[test]
fn a_release_or_a_proved_death_frees_the_lease_at_once() {
    let (mut election, now) = candidate("b");
    election.observe(Some(stored()), now);
    assert_eq!(election.due(&Evidence { holder_died: true, ..NOTHING }), now);
    election.observe(Some(Lease { holder: None, ..stored() }), now);
    assert_eq!(election.due(&NOTHING), now);
}

#[test]
fn a_deleted_lease_is_waited_out_and_its_token_is_passed_whatever_the_clock_says() {
    let (mut election, now) = candidate("b");
    let eldest = Evidence { eldest: true, ..NOTHING };
    assert_eq!((election.due(&eldest), election.due(&NOTHING)), (now, now + TEN));
    election.observe(Some(stored()), now);
    election.observe(None, now + TEN);
    assert_eq!(election.due(&eldest), now + 2 * TEN);
    assert_eq!(election.next_token(Timestamp::UNIX_EPOCH), token(&stored()) + 1);
}

#[test]
fn a_lease_that_has_gone_back_in_time_is_waited_out_even_if_it_looks_free() {
    let ((mut election, now), term) = (candidate("b"), stored().term.unwrap());
    let later = TermRecord { token: term.token + 5, ..term.clone() };
    election.observe(Some(Lease { term: Some(later), ..stored() }), now);
    election.observe(Some(Lease { holder: None, ..stored() }), now);
    assert_eq!(election.due(&Evidence { holder_died: true, eldest: true, ..NOTHING }), now + TEN);
    assert_eq!(election.next_token(term.started), term.token + 6);
}
