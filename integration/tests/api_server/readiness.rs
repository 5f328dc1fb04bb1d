//! Which members host a kind while their pods are not Ready or are terminating.

use std::time::Instant;

use integration::*;
use ractor_kube::{Cluster, Status, Topology};
use serde_json::Value;

use crate::{assert_says, plugin::plugin, seconds};

async fn until_status(observer: &Cluster, pod: &str, status: Status) -> Topology {
    let has_status = |topology: &Topology| {
        topology.members().any(|member| member.pod() == pod && member.status() == status)
    };
    observer.wait_for(has_status, PATIENCE).await.unwrap()
}

/// Waits until the counter's own view shows `pod` with this status.
async fn until_seen(counter: &Counter, pod: &str, status: &str) {
    eventually(PATIENCE, async || {
        let report = counter.report().await?;
        let is_wanted = |member: &Value| member["pod"] == pod && member["status"] == status;
        ensure(report["members"].as_array().unwrap().iter().any(is_wanted), &report)
    })
    .await;
}

#[tokio::test]
async fn a_host_that_is_not_ready_keeps_its_entities_for_fifteen_seconds() {
    let bed = Bed::real().await;
    let a = Counter::start(&bed, "a").await;
    let _b = Counter::start(&bed, "b").await;
    let observer = bed.builder("").observe().await.unwrap();
    let identity = a.find("b").await;
    let before = a.count(&identity).await.unwrap();

    let began = Instant::now();
    bed.set_ready("b", false).await;
    until_seen(&a, "b", "not_ready").await;
    assert_eq!(a.count(&identity).await.unwrap()["token"], before["token"]);
    let topology = until_status(&observer, "b", Status::NotReady).await;
    let kind = &topology.members().next().unwrap().kinds()[0];
    assert_eq!(topology.owner(kind, &identity).unwrap().pod(), "b");

    eventually(PATIENCE, async || ensure(a.count(&identity).await?["pod"] == "a", "it is still on b")).await;
    assert!(began.elapsed() >= seconds(15), "{:?}", began.elapsed());
    assert_eq!(bed.record("b").await["yieldedKinds"][0], **kind);

    bed.set_ready("b", true).await;
    eventually(PATIENCE, async || {
        let record = bed.record("b").await;
        ensure(record["wasReady"] == true && record["yieldedKinds"].is_null(), record)
    })
    .await;
}

#[tokio::test]
async fn the_only_pod_serves_before_it_is_ready_and_after_it_is_deleted() {
    let bed = Bed::real().await;
    bed.pod("a").await;
    bed.set_ready("a", false).await;
    let a = Counter::start_in(&bed, "a", &[], &[]).await;
    let observer = bed.builder("").observe().await.unwrap();
    let token = a.count("x").await.unwrap()["token"].take();

    let topology = until_status(&observer, "a", Status::NotReady).await;
    let kind = &topology.members().next().unwrap().kinds()[0];
    assert_says(plugin(&bed, &["owner", kind, "x"]).await.1, &["not_ready"]);
    let (works, text) = plugin(&bed, &["explain", kind, "x"]).await;
    assert!(works, "{text}");
    assert_says(text, &["owner    pod a", "although its pod is not Ready"]);

    bed.delete("a", 60).await;
    until_seen(&a, "a", "leaving").await;
    assert_eq!(a.count("x").await.unwrap()["token"], token);
    assert_says(plugin(&bed, &["owner", kind, "x"]).await.1, &["leaving"]);
}
