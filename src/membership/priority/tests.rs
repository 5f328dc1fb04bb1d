use crate::membership::{
    Aside, MemberKey, Pod, Record, Standing, View,
    standing::Verdict,
    tests::{at, pod, record},
};

type Edit = fn(&mut Pod, &mut Record);

const NOT_READY: Edit = |pod, _| pod.ready = false;
const NEVER_READY: Edit = |pod, record| {
    pod.ready = false;
    record.was_ready = false;
};
const YIELDED: Edit = |pod, record| {
    pod.ready = false;
    record.yielded_kinds.insert("cart".into());
};
const TERMINATING: Edit = |pod, _| pod.grace_ends = Some(at(300.0));
const LEAVING: Edit = |_, record| record.leaving = true;
const NO_RUN: Edit = |_, record| record.standing = Some(Standing::default());
const ASIDE: Edit = |_, record| record.standing.as_mut().unwrap().aside = Some(Aside::Requested);
const DOWN: Edit = |_, record| {
    let verdict = Verdict { member: MemberKey::of(&record.id), run: 1, ceiling: 0 };
    record.standing.as_mut().unwrap().down.push(verdict);
};

/// Puts a member into the view that has a mesh and a run and is up, except for `edits`.
fn put(view: &mut View, id: &str, edits: &[Edit]) {
    let mut record = record(id);
    record.protocol = Some(3);
    record.was_ready = true;
    record.standing = Some(Standing { generation: 1, run: 1, ..Standing::default() });
    let mut pod = pod(id, &record);
    edits.iter().for_each(|edit| edit(&mut pod, &mut record));
    pod.record = Some(record.encode());
    view.put(&"ns".into(), &pod, at(200.0));
    view.settle();
}

fn hosts(view: &View) -> Vec<&str> {
    view.topology().hosts("cart").map(|host| host.id()).collect()
}

#[test]
fn each_fallback_hosts_only_once_all_better_members_are_gone() {
    let groups: [&[(&str, &[Edit])]; 5] = [
        &[("a", &[]), ("b", &[NOT_READY])],
        &[("c", &[TERMINATING]), ("d", &[TERMINATING, NOT_READY]), ("e", &[TERMINATING, NO_RUN])],
        &[("f", &[NEVER_READY]), ("g", &[YIELDED]), ("h", &[NOT_READY, NO_RUN])],
        &[("i", &[TERMINATING, NEVER_READY]), ("j", &[TERMINATING, YIELDED])],
        &[("k", &[LEAVING]), ("l", &[LEAVING, TERMINATING, NEVER_READY])],
    ];
    let mut view = View::new(None);
    groups.into_iter().flatten().for_each(|(id, edits)| put(&mut view, id, edits));
    for group in groups {
        let ids: Vec<&str> = group.iter().map(|(id, _)| *id).collect();
        assert_eq!(hosts(&view), ids);
        assert!(ids.contains(&view.topology().owner("cart", "x").unwrap().id()));
        ids.iter().for_each(|id| view.remove(&"ns".into(), id));
        view.settle();
    }
    assert_eq!(view.topology().owner("cart", "x"), None);
}

#[test]
fn a_member_that_can_run_nothing_is_no_fallback() {
    let cases: [&[Edit]; 6] = [
        &[NOT_READY, ASIDE],
        &[NOT_READY, DOWN],
        &[TERMINATING, ASIDE],
        &[TERMINATING, DOWN],
        &[LEAVING, DOWN],
        &[LEAVING, NO_RUN],
    ];
    for (index, edits) in cases.into_iter().enumerate() {
        let mut view = View::new(None);
        put(&mut view, "a", &edits[..1]);
        assert_eq!(hosts(&view), ["a"], "case {index}");
        put(&mut view, "a", edits);
        assert_eq!((view.topology().len(), hosts(&view)), (1, vec![]), "case {index}");
    }
}

#[test]
fn a_member_with_no_mesh_or_an_older_protocol_is_a_host_only_while_it_is_up() {
    let protocols: [Edit; 3] = [
        |_, record| record.protocol = None,
        |_, record| record.protocol = Some(0),
        |_, record| record.protocol = Some(2),
    ];
    for protocol in protocols {
        let mut view = View::new(None);
        for edit in [NOT_READY, TERMINATING, LEAVING] {
            put(&mut view, "a", &[protocol]);
            assert_eq!(hosts(&view), ["a"]);
            put(&mut view, "a", &[protocol, edit]);
            assert_eq!(hosts(&view), [""; 0]);
        }
    }
}
