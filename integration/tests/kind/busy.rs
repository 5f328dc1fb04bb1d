//! A rolling update of pods whose entities chain calls, defer replies, keep timers and have backlogs.

use integration::{ensure, eventually};
use serde_json::{Value, json};

use crate::space::*;

async fn deploy(space: &Space, role: &str, replicas: usize) {
    let mut deployment = space.members(role, replicas).await;
    let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
    container["command"] = json!(["busy", role, "4697"]);
    // With the example's small request, the start of other containers would starve these of CPU.
    container["resources"]["requests"]["cpu"] = json!("200m");
    container["readinessProbe"] = json!({"tcpSocket": {"port": 4697}, "periodSeconds": 1});
    space.apply(&deployment).await;
    space.kubectl(&format!("rollout status deployment/{role}")).await;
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
    let latest = async |is_wanted: &dyn Fn(&Value) -> bool| {
        eventually(SLOW, async || {
            let last = space.events(name(&load)).await?.pop().ok_or("no findings yet")?;
            ensure(is_wanted(&last), &last).map(|()| last["findings"].clone())
        })
        .await
    };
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
