//! Neighbours that a member cannot work with. Each is a pod with a record and no process.

use k8s_openapi::api::core::v1::Pod as PodObject;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{clerk::*, losses::Reports, *};

/// Writes a record on the pod. It is that of a host of desks, with `fields` added or replaced.
pub async fn write_record(kubernetes: &Kubernetes, pod: &Pod, fields: Value) {
    let mut record =
        json!({"v": 1, "id": pod.name(), "port": 1, "kinds": ["desk"], "started": "2020-01-01T00:00:00Z"});
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let keys = json!({
        "labels": {"ractor-kube/cluster": "shop"}, "annotations": {"ractor-kube/member": record.to_string()},
    });
    let pods = kube::Api::<PodObject>::default_namespaced(kubernetes.client());
    let patch = Patch::Merge(json!({"metadata": keys}));
    pods.patch(pod.name(), &Default::default(), &patch).await.unwrap();
}

/// A host with every sort of actor that starts by itself.
fn full_host(office: &Office, pod: &str) -> Builder {
    let chief = office.clerk(pod);
    let builder = office.host(pod).keep_running(DESK, ["kept"]);
    builder.callable_singleton(CHIEF, move |term| chief(term.cluster(), "chief"))
}

async fn until_ready(member: &Cluster, limit: u64) {
    let deadline = Instant::now() + seconds(limit);
    while !member.health().is_ready() {
        assert!(Instant::now() < deadline, "{}", member.health());
        sleep(millis(50)).await;
    }
}

fn lines_with(reports: &Reports, words: &str) -> Vec<String> {
    reports.lines().into_iter().filter(|line| line.contains(words)).collect()
}

#[tokio::test(start_paused = true)]
async fn beside_an_older_member_a_newcomer_runs_nothing_says_why_and_takes_over_by_itself() {
    let running = json!({"protocol": 2, "standing": {"generation": 2, "run": 2}});
    let idle = json!({"protocol": 2, "kinds": [], "standing": {"generation": 2}});
    // Each comes with the seconds for which its actors may run on once its pod is gone.
    for (older, may_run_on) in [(running, 3), (idle, 0), (json!({}), 8)] {
        let office = Office::default();
        let (reports, _guard) = Reports::capture();
        write_record(&office.kubernetes, &office.pod("old"), older).await;
        let began = Instant::now();
        let new = full_host(&office, "new").join().await.unwrap();
        assert!(began.elapsed() < seconds(1), "the join took {:?}", began.elapsed());

        for _ in 0..120 {
            let health = new.health();
            assert!(
                health.is_live() && !health.is_ready() && health.to_string().contains("`Recreate`"),
                "{health}"
            );
            sleep(seconds(1)).await;
        }
        assert_eq!(lines_with(&reports, "`Recreate`").len(), 1, "{:?}", reports.lines());

        office.pod("old").delete();
        sleep(seconds(may_run_on)).await;
        assert_eq!(office.book().starts.keys().collect::<Vec<_>>(), [""; 0]);
        until_ready(&new, 5).await;
        for (kind, identity) in [("desk", "kept"), ("chief", ""), ("pool", "")] {
            let target = reach(&new, kind, identity).timeout(seconds(15));
            assert_eq!(target.call(Task(0, 0)).await.unwrap(), "new");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_waits_for_older_members_leaves_at_once() {
    let office = Office::default();
    write_record(
        &office.kubernetes,
        &office.pod("old"),
        json!({"protocol": 2, "standing": {"generation": 2, "run": 2}}),
    )
    .await;
    let new = full_host(&office, "new").join().await.unwrap();
    let began = Instant::now();
    new.leave().await.unwrap();
    assert!(began.elapsed() < seconds(1) && office.book().starts.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_stuck_pod_of_a_rollback_is_warned_of_once_and_disturbs_nobody() {
    let office = Office::default();
    let (reports, _guard) = Reports::capture();
    let [a, _b] = office.hosts(["a", "b"]).await;
    let [desk] = desks(&a);
    a.entity(DESK, &desk).call(Task(0, 0)).await.unwrap();

    write_record(
        &office.kubernetes,
        &office.pod("old"),
        json!({"protocol": 2, "standing": {"generation": 1, "aside": "starting"}}),
    )
    .await;
    for _ in 0..30 {
        sleep(seconds(1)).await;
        assert!(a.health().is_ready());
        a.entity(DESK, &desk).call(Task(0, 0)).await.unwrap();
    }
    assert_eq!(office.book().starts[&desk].len(), 1);
    let warnings = lines_with(&reports, "`Recreate`");
    assert!(warnings.len() == 2 && warnings.iter().all(|line| line.contains("old (old)")), "{warnings:?}");

    let [replacement] = office.hosts(["c"]).await;
    let [its_desk] = desks(&replacement);
    assert_eq!(a.entity(DESK, &its_desk).call(Task(0, 0)).await.unwrap(), "c");
    let worker = a.worker_on(POOL, replacement.id().unwrap());
    assert_eq!(worker.call(Task(0, 0)).await.unwrap(), "c");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_has_no_mesh_or_names_no_protocol_and_shares_no_kind_keeps_nobody_out() {
    let office = Office::default();
    let (reports, _guard) = Reports::capture();
    write_record(&office.kubernetes, &office.pod("plain"), json!({"protocol": 0, "kinds": ["cart"]})).await;
    write_record(&office.kubernetes, &office.pod("unnamed"), json!({"kinds": ["cart"]})).await;
    let [a] = office.hosts(["a"]).await;
    assert_eq!(a.entity(DESK, "x").call(Task(0, 0)).await.unwrap(), "a");
    assert_eq!(a.worker(POOL).call(Task(0, 0)).await.unwrap(), "a");
    assert_eq!(lines_with(&reports, "Recreate"), [""; 0]);
}
