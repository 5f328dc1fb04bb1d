use proptest::prelude::*;

use super::*;
use crate::membership::{
    Status,
    pod::Exit,
    tests::{at, pod, record, replay, seeded},
};

fn put(view: &mut View, pod: &Pod) -> Vec<String> {
    view.put(&"ns".into(), pod, at(200.0));
    settled(view)
}

fn settled(view: &mut View) -> Vec<String> {
    view.settle().iter().map(|event| event.to_string().split(" at ").next().unwrap().into()).collect()
}

#[test]
fn a_new_id_on_a_pod_is_a_leave_then_a_join() {
    let mut view = View::new(None);
    assert_eq!(put(&mut view, &pod("p", &record("z"))), ["joined p (z): up"]);
    assert_eq!(put(&mut view, &pod("p", &record("a"))), ["left p (z): replaced", "joined p (a): up"]);
}

#[test]
fn a_change_that_members_cannot_see_is_no_event() {
    let mut view = View::new(None);
    put(&mut view, &pod("p", &record("a")));
    assert!(put(&mut view, &Pod { version: "2".into(), ..pod("p", &record("a")) }).is_empty());
}

#[test]
fn a_terminating_pod_leaves_when_its_grace_period_ends() {
    let mut view = View::new(None);
    put(&mut view, &Pod { grace_ends: Some(at(230.0)), ..pod("p", &record("a")) });
    view.expire(at(229.9));
    assert_eq!((settled(&mut view).len(), view.next_expiry()), (0, Some(at(230.0))));
    view.expire(at(230.0));
    assert_eq!((settled(&mut view), view.next_expiry()), (vec!["left p (a): expired".into()], None));
}

#[test]
fn a_copy_of_a_pod_neither_doubles_nor_removes_the_original() {
    let mut view = View::new(None);
    put(&mut view, &Pod { created: Some(at(1.0)), ..pod("p", &record("a")) });
    assert!(put(&mut view, &Pod { created: Some(at(2.0)), ..pod("copy", &record("a")) }).is_empty());
    assert!(
        view.findings().non_members()[0].to_string().contains("ns/copy is no member: its record is a copy")
    );
    view.remove(&"ns".into(), "copy");
    assert!(settled(&mut view).is_empty());
}

#[test]
fn an_unusable_record_is_reported_once() {
    let mut view = View::new(None);
    let bad = Pod { record: Some("{".into()), ..pod("p", &record("a")) };
    assert!(view.put(&"ns".into(), &bad, at(0.0)).is_some());
    assert!(view.put(&"ns".into(), &bad, at(0.0)).is_none());
}

#[test]
fn only_an_observed_exit_in_the_same_pod_proves_a_death() {
    for (observed, uid, proved) in [(true, "uid-p", true), (false, "uid-p", false), (true, "other", false)] {
        let mut view = View::new(None);
        let mut pod = pod("p", &record("a"));
        pod.containers[0].exit = Some(Exit { at: Some(at(150.0)), observed });
        put(&mut view, &pod);
        assert_eq!(view.findings().has_exited("ns", "p", uid, at(100.2)), proved);
        assert!(!view.findings().has_exited("ns", "p", uid, at(150.5)));
    }
}

#[test]
fn the_preferred_family_comes_first_and_an_advertised_host_overrides_both() {
    let address = |family, host: Option<&str>| {
        let mut view = View::new(family);
        let mut record = record("a");
        record.host = host.map(Into::into);
        put(
            &mut view,
            &Pod { ips: vec![[10, 0, 0, 1].into(), "fd00::1".parse().unwrap()], ..pod("p", &record) },
        );
        view.topology().member("a").unwrap().address().to_string()
    };
    assert_eq!(address(None, None), "10.0.0.1:4697");
    assert_eq!(address(Some(AddressFamily::V6), None), "[fd00::1]:4697");
    assert_eq!(address(Some(AddressFamily::V6), Some("p.shop")), "p.shop:4697");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_view_depends_on_the_pods_alone_and_its_events_add_up_to_it(
        steps in prop::collection::vec((0..6u8, prop::option::of((0..8u8, any::<bool>())), any::<bool>()), 0..60),
    ) {
        let namespace = "ns".into();
        let mut view = View::new(None);
        let mut pods = BTreeMap::new();
        let mut told = BTreeMap::new();
        for (name, state, by_list) in steps {
            let name = format!("p{name}");
            match state {
                Some((id, ready)) => {
                    let pod = Pod { ready, ..pod(&name, &record(&id.to_string())) };
                    view.put(&namespace, &pod, at(200.0));
                    pods.insert(name, pod);
                }
                None if pods.remove(&name).is_some() && by_list => {
                    view.retain("ns", &pods.keys().map(String::as_str).collect());
                }
                None => view.remove(&namespace, &name),
            }
            view.settle().into_iter().for_each(|event| replay(&mut told, event));
        }
        let mut fresh = View::new(None);
        pods.values().rev().for_each(|pod| drop(put(&mut fresh, pod)));
        prop_assert!(view.topology().members().eq(fresh.topology().members()));
        prop_assert!(view.topology().members().eq(told.values()));
        prop_assert!(view.topology().hosts("cart").eq(told.values().filter(|m| m.status() == Status::Up)));
    }
}
