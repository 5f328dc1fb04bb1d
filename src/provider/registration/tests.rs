use super::*;
use crate::membership::tests::{at, pod, record};

fn intent(present: bool) -> Intent {
    let cluster = "shop".into();
    let uid = "uid-p".into();
    Intent {
        cluster,
        uid,
        record: record("me"),
        present,
        written: true,
        cost: None,
        replaced_cost: None,
        terms: 0,
    }
}

fn keys(plan: Plan) -> Value {
    let Plan::Write(patch) = plan else { panic!("{plan:?}") };
    assert_eq!(
        (&patch["metadata"]["uid"], &patch["metadata"]["resourceVersion"]),
        (&json!("uid-p"), &json!("1"))
    );
    json!([patch["metadata"]["labels"], patch["metadata"]["annotations"]])
}

#[test]
fn only_what_differs_is_written() {
    let registered = pod("p", &record("me"));
    assert_eq!(intent(true).plan(&registered, None), Plan::Nothing);
    assert_eq!(
        keys(intent(true).plan(&Pod { cluster: None, ..registered }, None)),
        json!([{LABEL: "shop"}, {}])
    );
}

#[test]
fn a_leave_removes_both_keys_but_not_a_label_of_the_template() {
    let mut intent = intent(false);
    let pod = pod("p", &record("me"));
    assert_eq!(keys(intent.plan(&pod, None)), json!([{LABEL: null}, {ANNOTATION: null}]));
    intent.record.keep_label = true;
    assert_eq!(keys(intent.plan(&pod, None)), json!([{}, {ANNOTATION: null}]));
}

#[test]
fn a_successors_record_is_never_touched_and_a_predecessors_is_replaced() {
    let mut other = record("other");
    other.started = at(150.0);
    assert!(matches!(intent(false).plan(&pod("p", &other), None), Plan::Evicted(_)));
    assert!(matches!(intent(true).plan(&pod("p", &other), None), Plan::Evicted(_)));
    other.started = at(50.0);
    assert!(matches!(intent(true).plan(&pod("p", &other), None), Plan::Write(_)));
}

#[test]
fn a_write_in_doubt_is_made_to_fail_even_when_the_pod_looks_right() {
    let bare = Pod { cluster: None, record: None, ..pod("p", &record("me")) };
    assert_eq!(intent(false).plan(&bare, Some("0")), Plan::Nothing);
    assert!(keys(intent(false).plan(&bare, Some("1")))[1][ANNOTATION].as_str().unwrap().contains("leaving"));
}

#[test]
fn a_deletion_cost_of_someone_elses_is_left_alone() {
    let intent = Intent { cost: Some("9".into()), ..intent(true) };
    let pod = pod("p", &record("me"));
    assert_eq!(intent.plan(&Pod { deletion_cost: Some("5".into()), ..pod.clone() }, None), Plan::Nothing);
    let mut holder = record("me");
    holder.replaced_cost = Some(String::new());
    let ours = Pod { deletion_cost: Some("9".into()), record: Some(holder.encode()), ..pod };
    assert_eq!(
        keys(intent.plan(&ours, None)),
        json!([{}, {ANNOTATION: record("me").encode(), DELETION_COST: null}])
    );
}
