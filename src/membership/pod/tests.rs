use super::*;
use crate::membership::tests::{at, pod, record};

/// The verdict at second 200 on a member that started at 100.2, after `edit`.
fn verdict(edit: impl FnOnce(&mut Pod)) -> Result<Status, Absence> {
    let mut pod = pod("a", &record("a"));
    edit(&mut pod);
    pod.judge(&record("a"), at(200.0))
}

fn restarted(finished: Option<f64>, began: f64) -> impl FnOnce(&mut Pod) {
    move |pod| {
        pod.containers[0].restarts = 1;
        pod.containers[0].exit = finished.map(|second| Exit { at: Some(at(second)), observed: true });
        pod.containers[0].started = Some(at(began));
    }
}

#[test]
fn status_follows_readiness_and_termination() {
    assert_eq!(verdict(|_| ()), Ok(Status::Up));
    assert_eq!(verdict(|pod| pod.ready = false), Ok(Status::NotReady));
    assert_eq!(verdict(|pod| pod.grace_ends = Some(at(201.0))), Ok(Status::Leaving));
    assert_eq!(verdict(|pod| pod.grace_ends = Some(at(200.0))), Err(Absence::Expired));
}

#[test]
fn a_member_needs_an_address_a_running_phase_and_a_running_container() {
    assert_eq!(verdict(|pod| pod.ips.clear()), Err(Absence::NoAddress));
    assert_eq!(verdict(|pod| pod.phase = "Failed".into()), Err(Absence::Phase("Failed".into())));
    assert_eq!(verdict(|pod| pod.containers[0].running = false), Err(Absence::NotRunning("app".into())));
}

#[test]
fn a_record_that_outlived_its_process_is_no_member() {
    assert_eq!(verdict(restarted(Some(150.0), 151.0)), Err(Absence::Died));
    assert_eq!(verdict(restarted(Some(100.0), 101.0)), Err(Absence::Died), "died in its first second");
    assert_eq!(verdict(restarted(None, 151.0)), Err(Absence::Died), "the kubelet forgot the exit");
}

#[test]
fn an_earlier_crash_does_not_count_against_the_present_process() {
    assert_eq!(verdict(restarted(Some(99.0), 100.0)), Ok(Status::Up));
    assert_eq!(verdict(restarted(Some(100.0), 100.0)), Ok(Status::Up), "restarted within a second");
    assert_eq!(verdict(restarted(Some(99.0), 101.0)), Ok(Status::Up), "the runtime noted the start late");
}

#[test]
fn within_the_second_of_the_join_the_restart_count_tells_whose_exit_it_was() {
    for finished in [Some(100.0), None] {
        let mut pod = pod("a", &record("a"));
        let mut record = record("a");
        restarted(finished, 100.0)(&mut pod);
        record.restarts = Some(0);
        assert_eq!(pod.judge(&record, at(200.0)), Err(Absence::Died));
        record.restarts = Some(1);
        assert_eq!(pod.judge(&record, at(200.0)), Ok(Status::Up));
    }
}

#[test]
fn a_restart_count_that_was_reset_is_no_death() {
    let mut pod = pod("a", &record("a"));
    let mut record = record("a");
    record.restarts = Some(3);
    assert_eq!(pod.judge(&record, at(200.0)), Ok(Status::Up));
    restarted(Some(90.0), 91.0)(&mut pod);
    assert_eq!(pod.judge(&record, at(200.0)), Ok(Status::Up));
}

#[test]
fn only_the_members_own_container_counts() {
    let exit = Some(Exit { at: Some(at(150.0)), observed: true });
    let mut pod = pod("a", &record("a"));
    pod.containers.push(Container { name: "sidecar".into(), exit, ..Container::default() });
    assert_eq!(pod.judge(&record("a"), at(200.0)), Ok(Status::Up));
    let mut in_sidecar = record("a");
    in_sidecar.container = Some("sidecar".into());
    assert_eq!(pod.judge(&in_sidecar, at(200.0)), Err(Absence::Died));
}

#[test]
fn a_container_that_the_kubelet_lost_is_not_known_to_have_died() {
    let lost = |pod: &mut Pod| pod.containers[0].exit = Some(Exit { at: Some(at(150.0)), observed: false });
    assert_eq!(verdict(lost), Err(Absence::NotRunning("app".into())));
}
