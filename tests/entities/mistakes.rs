//! A kind that is used in the wrong role, and an option that is set where it has no effect.

use ractor_kube::{CallErrorKind::NoHost, ErrorKind};

use crate::{clerk::*, losses::Reports, worker::timed, *};

/// A member with one worker of this kind.
fn with_workers(office: &Office, pod: &str, kind: ClerkKind) -> Builder {
    let clerk = office.clerk(pod);
    office.front(pod).workers(kind, 1, move |cluster| clerk(&cluster, ""))
}

fn with_singleton(office: &Office, pod: &str, kind: ClerkKind) -> Builder {
    let clerk = office.clerk(pod);
    office.host(pod).callable_singleton(kind, move |term| clerk(term.cluster(), ""))
}

/// A member that only calls, and has no setting of a host.
fn caller(office: &Office, pod: &str) -> Builder {
    Cluster::builder("shop").local(&office.pod(pod)).mesh("secret")
}

/// Asserts that there is one warning for each of these texts, and no other warning.
#[track_caller]
fn assert_warnings(reports: &Reports, texts: &[&str]) {
    let lines: Vec<String> = reports.lines();
    let is_found = |text: &&str| lines.iter().any(|line| line.contains(text));
    assert!(lines.len() == texts.len() && texts.iter().all(is_found), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_in_the_wrong_role_fails_at_once_and_names_both_roles_and_the_method() {
    let office = Office::default();
    let [a, web] = join([with_singleton(&office, "a", CHIEF), caller(&office, "web")]).await;
    let host: &str = a.id().unwrap();
    for member in [&a, &web] {
        for (address, words) in [
            (member.entity(POOL, "x"), "as workers, not as entities. Use `Cluster::worker`"),
            (member.singleton(POOL), "as workers, not as a singleton. Use `Cluster::worker`"),
            (member.worker(DESK), "as entities, not as workers. Use `Cluster::entity`"),
            (member.worker_on(DESK, host), "as entities, not as workers. Use `Cluster::entity`"),
            (member.singleton(DESK), "as entities, not as a singleton. Use `Cluster::entity`"),
            (member.entity(CHIEF, "x"), "as a singleton, not as entities. Use `Cluster::singleton`"),
            (member.worker(CHIEF), "as a singleton, not as workers. Use `Cluster::singleton`"),
        ] {
            let (outcome, time) = timed(address.call(Task(0, 0))).await;
            assert_fails(outcome, NoHost, words);
            assert!(time < millis(10), "{words} after {time:?}");
            assert_fails(address.cast(Task(0, 0)).await, NoHost, words);
        }
        let (_, outcome) = member.hosts(DESK).call(Task(0, 0)).await.remove(0);
        assert_fails(outcome, NoHost, "`Hosts::cast_to_active`");
        let (_, outcome) = member.hosts(POOL).cast_to_active(Task(0, 0)).await.remove(0);
        assert_fails(outcome, NoHost, "`Hosts::call`");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rolling_update_that_changes_a_kinds_role_is_warned_of_and_finishes() {
    let (reports, _guard) = Reports::capture();
    let office = Office::default();
    let [old, new] = join([office.host("old"), with_workers(&office, "new", Kind::new(DESK.name()))]).await;
    assert_warnings(&reports, &["this member runs the kind as workers, and old ("]);
    for _ in 0..20 {
        assert_eq!(old.worker(DESK).call(Task(0, 0)).await.unwrap(), "new");
    }
    let [kept] = desks(&old);
    assert_eq!(new.entity(DESK, kept).call(Task(0, 0)).await.unwrap(), "old");
    let [misplaced] = desks(&new);
    assert_fails(old.entity(DESK, misplaced).call(Task(0, 0)).await, NoHost, "as workers, not as entities");

    old.leave().await.unwrap();
    assert_eq!(new.worker(DESK).call(Task(0, 0)).await.unwrap(), "new");
}

#[tokio::test(start_paused = true)]
async fn one_name_for_entities_and_workers_or_a_cap_on_workers_fails_the_join() {
    let office = Office::default();
    let clerk = office.clerk("a");
    let both = with_workers(&office, "a", POOL).entity(POOL, move |it| clerk(it.cluster(), it.identity()));
    for (builder, words) in [
        (both, "\"pool\" is registered twice, as entities and as workers"),
        (with_workers(&office, "a", POOL.max_active(4)), "`max_active`, which limits only entities"),
    ] {
        let error = builder.join().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_name_for_workers_and_a_singleton_is_warned_of_and_both_take_calls() {
    let (reports, _guard) = Reports::capture();
    let office = Office::default();
    let [a] = join([with_singleton(&office, "a", POOL)]).await;
    assert_warnings(&reports, &["one name is registered as a singleton and as workers"]);
    a.worker(POOL).call(Task(0, 0)).await.unwrap();
    a.singleton(POOL).call(Task(0, 0)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_entitys_option_on_workers_or_a_singleton_is_warned_of() {
    let (reports, _guard) = Reports::capture();
    let office = Office::default();
    let workers = with_workers(&office, "a", POOL.idle_timeout(seconds(5)));
    let singleton = with_singleton(&office, "b", CHIEF.idle_timeout(seconds(5)).max_active(2));
    let _members = join([workers, singleton]).await;
    assert_warnings(
        &reports,
        &[
            "`Kind::idle_timeout` is only for entities, and has no effect on workers",
            "`Kind::idle_timeout` is only for entities, and has no effect on a singleton",
            "`Kind::max_active` is only for entities, and has no effect on a singleton",
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn a_hosts_setting_is_warned_of_only_on_a_member_that_it_cannot_affect() {
    let (reports, _guard) = Reports::capture();
    let office = Office::default();
    let tune = |builder: Builder| {
        builder.stop_timeout(seconds(9)).lease_duration(seconds(9)).holder_deletion_cost(9)
    };
    let _host = join([tune(with_singleton(&office, "a", CHIEF))]).await;
    assert_warnings(&reports, &[]);
    let _caller = join([tune(office.front("web"))]).await;
    assert_warnings(
        &reports,
        &[
            "`Builder::stop_timeout` has no effect here",
            "`Builder::lease_duration` has no effect here",
            "`Builder::holder_deletion_cost` has no effect here",
            "`Builder::on_dead_letter` has no effect here",
        ],
    );
    let error = caller(&office, "other").keep_running(DESK, ["x"]).join().await.unwrap_err();
    assert!(error.to_string().contains("register it with `entity` too"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_option_that_only_a_callers_copy_of_a_kind_has_is_warned_of_once() {
    let (reports, _guard) = Reports::capture();
    let office = Office::default();
    let [a, web] = join([office.host("a"), caller(&office, "web")]).await;
    for kind in [DESK, ClerkKind::new(DESK.name())] {
        web.entity(kind, "x").call(Task(0, 0)).await.unwrap();
    }
    assert_warnings(&reports, &[]);
    for _ in 0..3 {
        web.entity(DESK.idle_timeout(seconds(5)), "x").call(Task(0, 0)).await.unwrap();
        a.worker(POOL.stop_timeout(seconds(7))).call(Task(0, 0)).await.unwrap();
    }
    assert_warnings(
        &reports,
        &[
            "`idle_timeout(5s)` has no effect on a caller's copy",
            "`stop_timeout(7s)` has no effect on a caller's copy",
        ],
    );
}
