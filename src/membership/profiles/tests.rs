use super::*;
use crate::membership::{
    Status, View,
    standing::Declaration,
    tests::{at, pod, record},
};

fn put(view: &mut View, id: &str, standing: Standing) -> Vec<String> {
    let mut record = record(id);
    record.standing = Some(standing);
    view.put(&"ns".into(), &pod(id, &record), at(200.0));
    view.settle().iter().map(|event| event.to_string().split(" at ").next().unwrap().into()).collect()
}

fn running(run: u64, generation: u64, witnesses: &[&str]) -> Standing {
    let witnesses = witnesses.iter().map(|id| MemberKey::of(id)).collect();
    Standing { run, generation, witnesses, ..Standing::default() }
}

fn declaring(generation: u64) -> Standing {
    let declared = vec![Declaration { member: MemberKey::of("m"), generation, ceiling: 9 }];
    Standing { declared, ..Standing::default() }
}

fn status(view: &View) -> Status {
    view.topology().member("m").unwrap().status()
}

#[test]
fn it_takes_one_of_one_witness_and_two_of_two_or_three() {
    for (witnesses, needed) in [(&["a"][..], 1), (&["a", "b"], 2), (&["a", "b", "c"], 2)] {
        let mut view = View::new(None);
        put(&mut view, "m", running(2, 3, witnesses));
        for witness in &witnesses[..needed] {
            assert_eq!(status(&view), Status::Up);
            put(&mut view, witness, declaring(3));
        }
        assert_eq!((status(&view), view.topology().hosts("cart").count()), (Status::Down, needed));
    }
}

#[test]
fn a_stranger_or_another_generation_declares_nothing() {
    let mut view = View::new(None);
    put(&mut view, "m", running(2, 3, &["a"]));
    put(&mut view, "stranger", declaring(3));
    put(&mut view, "a", declaring(2));
    assert_eq!(status(&view), Status::Up);
}

#[test]
fn a_member_stays_down_through_a_late_write_and_its_declarers_leave_until_a_new_run() {
    let mut view = View::new(None);
    put(&mut view, "m", running(2, 3, &["a"]));
    put(&mut view, "a", declaring(3));
    view.remove(&"ns".into(), "a");
    assert_eq!(put(&mut view, "m", running(2, 4, &[])), ["left a (a): removed"]);
    assert_eq!(status(&view), Status::Down);
    assert_eq!(put(&mut view, "m", running(5, 5, &[])), ["changed m (m): up"]);
}

#[test]
fn a_repeated_verdict_is_enough_for_a_new_view() {
    let mut view = View::new(None);
    let down = vec![Verdict { member: MemberKey::of("m"), run: 2, ceiling: 9 }];
    put(&mut view, "x", Standing { down, ..Standing::default() });
    assert_eq!(put(&mut view, "m", running(2, 3, &["a"])), ["joined m (m): down"]);
}

#[test]
fn a_change_of_witnesses_is_no_event() {
    let mut view = View::new(None);
    put(&mut view, "m", running(2, 3, &["a"]));
    assert_eq!(put(&mut view, "m", running(2, 4, &["b"])), [""; 0]);
}
