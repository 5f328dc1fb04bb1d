//! Rolling updates of pods whose entities chain calls, defer replies, keep timers and have backlogs, and of pods that have
//! many entities.

use integration::{ensure, eventually};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    placements::{IDENTITIES, Placements},
    space::*,
};

async fn deploy(space: &Space, role: &str, replicas: usize) {
    let mut deployment = space.members(role, replicas).await;
    let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
    container["command"] = json!(["busy", role, "4697"]);
    // With the example's small request, the start of other containers would starve these of CPU.
    container["resources"]["requests"]["cpu"] = json!(format!("{}m", 1000 / replicas.max(5)));
    container["readinessProbe"] = json!({"tcpSocket": {"port": 4697}, "periodSeconds": 1});
    space.apply(&deployment).await;
    space.kubectl(&format!("rollout status deployment/{role}")).await;
}

/// Waits for a line of the load's findings.
async fn findings(space: &Space, load: &Value, is_wanted: &dyn Fn(&Value) -> bool) -> Value {
    eventually(SLOW, async || {
        let last = space.events(name(load)).await?.pop().ok_or("no findings yet")?;
        ensure(is_wanted(&last), &last).map(|()| last["findings"].clone())
    })
    .await
}

#[tokio::test]
async fn a_rollout_of_ten_hosts_moves_each_of_ten_thousand_entities_once() {
    let space = Space::alone("seats").await;
    deploy(&space, "host", 10).await;
    let observer =
        ractor_kube::Cluster::builder("shop").client(space.client.clone()).namespace(space.namespace);
    let observer = observer.observe().await.unwrap();
    let has_settled = async || {
        let pods = space.pods("host").await?;
        ensure(pods.len() == 10 && observer.topology().hosts("busy").count() == 10, pods.len())
    };
    eventually(SLOW, has_settled).await;
    deploy(&space, "sweep", 1).await;
    let load = space.pods("sweep").await.unwrap().remove(0);
    let count = |findings: &Value, what: &str| findings[what].as_u64().unwrap() as usize;
    let after_a_sweep = async || {
        let calls = count(&findings(&space, &load, &|_| true).await, "calls");
        findings(&space, &load, &|it| count(&it["findings"], "calls") > calls + IDENTITIES).await
    };
    let mut before = after_a_sweep().await;

    let mut results = Vec::new();
    for (surge, unavailable, most_moves) in [("\"25%\"", "\"25%\"", 1.3), ("1", "0", 1.1)] {
        let strategy =
            format!(r#"{{"rollingUpdate":{{"maxSurge":{surge},"maxUnavailable":{unavailable}}}}}"#);
        space.kubectl(&format!(r#"patch deployment/host -p {{"spec":{{"strategy":{strategy}}}}}"#)).await;
        let placements = Placements::follow(&observer, "busy", 10);
        let began = Instant::now();
        space.kubectl("rollout restart deployment/host").await;
        space.kubectl("rollout status deployment/host").await;
        eventually(SLOW, has_settled).await;
        let time = began.elapsed();
        let after = after_a_sweep().await;
        let restarts = (count(&after, "moves") - count(&before, "moves")) as f64 / IDENTITIES as f64;
        let placements = placements.lock().unwrap();
        let (moves, busiest) = (placements.moves(), placements.busiest);
        println!(
            "measured: a surge of {surge} takes {time:.1?}, with {moves:.2} changes of owner and {restarts:.2} restarts for \
             each entity, and {busiest:.2} even shares on the busiest host"
        );
        results.push(
            (1.0..=most_moves).contains(&restarts)
                && moves <= most_moves
                && busiest <= 1.5
                && !placements.had_no_host,
        );
        before = after;
    }
    assert!(results == [true; 2] && before["faults"] == json!([]), "{before}");
    space.remove().await;
}

#[tokio::test]
async fn a_rolling_update_of_five_busy_pods_fails_none_of_ten_thousand_calls() {
    let space = Space::alone("busy").await;
    deploy(&space, "host", 5).await;
    let have_runs = async || {
        let pods = space.pods("host").await?;
        let runs =
            |pod: &Value| text(&pod["metadata"]["annotations"]["ractor-kube/member"]).contains("\"run\":");
        ensure(pods.len() == 5 && pods.iter().all(runs), pods.len())
    };
    eventually(SLOW, have_runs).await;
    deploy(&space, "load", 1).await;
    let load = space.pods("load").await.unwrap().remove(0);
    let latest = async |is_wanted: &dyn Fn(&Value) -> bool| findings(&space, &load, is_wanted).await;
    let calls = |findings: &Value| findings["calls"].as_u64().unwrap();
    let before = calls(&latest(&|it| calls(&it["findings"]) > 500).await);

    // Only the calls during an update count, so there are as many updates as that takes.
    let mut updates = 0;
    while calls(&latest(&|_| true).await) < before + 10_000 {
        space.kubectl("rollout restart deployment/host").await;
        space.kubectl("rollout status deployment/host").await;
        eventually(SLOW, have_runs).await;
        updates += 1;
    }
    signal(&load, "TERM").await;
    let findings = latest(&|it| it["is_last"] == true).await;
    println!("measured: {updates} rolling updates of busy entities: {findings}");
    assert!(findings["faults"] == json!([]) && findings["moves"].as_u64() > Some(100), "{findings}");
    // This time depends on the machine, so the simulation asserts the 1 s. Here, no call may wait out a lease.
    assert!(findings["slowest_idle"].as_f64().unwrap() < 3.0, "{findings}");
    space.remove().await;
}
