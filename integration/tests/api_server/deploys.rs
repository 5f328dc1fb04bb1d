//! Rolling updates of processes, under load.

use std::time::Duration;

use integration::*;
use serde_json::Value;

async fn host(bed: &Bed, pod: String) -> (String, Process) {
    bed.pod(&pod).await;
    let mut process = bed.run("busy", &pod, &["host", "0"]);
    process.line(&["joined"]).await;
    (pod, process)
}

/// The entities chain calls, defer replies, keep timers and have backlogs.
#[tokio::test]
async fn a_rolling_update_of_busy_entities_loses_nothing_and_logs_no_warning() {
    let bed = Bed::real().await;
    let mut hosts = Vec::new();
    for index in 0..3 {
        hosts.push(host(&bed, format!("old-{index}")).await);
    }
    bed.pod("load").await;
    let mut load = bed.run("busy", "load", &["load", "0"]);
    let more_calls = async |load: &Process| {
        let calls = || {
            let last: Option<Value> =
                load.stdout().lines().last().and_then(|it| serde_json::from_str(it).ok());
            last.and_then(|it| it["findings"]["calls"].as_u64()).unwrap_or(0)
        };
        let before = calls();
        eventually(PATIENCE, async || ensure(calls() > before + 100, load.stderr())).await;
    };
    for index in 0..3 {
        more_calls(&load).await;
        hosts.push(host(&bed, format!("new-{index}")).await);
        let (pod, mut replaced) = hosts.remove(0);
        replaced.signal("TERM");
        assert!(
            replaced.exit().await.success() && !replaced.stderr().contains("WARN"),
            "{}",
            replaced.stderr()
        );
        bed.delete(&pod, 0).await;
    }
    more_calls(&load).await;
    load.signal("TERM");
    let findings = &load.json(&["\"is_last\":true"]).await["findings"];
    println!("measured: {findings}");
    assert!(
        findings["faults"] == serde_json::json!([]) && findings["moves"].as_u64() > Some(100),
        "{findings}"
    );
    for process in hosts.iter().map(|(_, process)| process).chain([&load]) {
        assert!(!process.stderr().contains("WARN"), "{}", process.stderr());
    }
}

#[tokio::test]
async fn a_rolling_update_of_counters_fails_no_call_and_overlaps_no_activation_or_term() {
    let bed = Bed::real().await;
    let mut counters: Vec<Counter> = Vec::new();
    for index in 0..3 {
        counters.push(Counter::start(&bed, &format!("old-{index}")).await);
    }
    let identities: Vec<String> = (0..24).map(|number| number.to_string()).collect();
    let load = Load::start(&counters, &identities, Duration::from_millis(40));

    for index in 0..3 {
        load.run_for(10).await;
        let newcomer = Counter::start(&bed, &format!("new-{index}")).await;
        load.add(&newcomer).await;
        counters.push(newcomer);
        load.run_for(10).await;

        let mut replaced = counters.remove(0);
        load.remove(&replaced).await;
        bed.retire(&replaced.pod, &mut replaced.process).await;
    }
    load.run_for(10).await;
    let moves = count_clean_moves(&load.finish().await);
    assert!(
        moves > identities.len(),
        "every counter and the coordinator must move, but there were {moves} moves"
    );
}
