//! Faults as the plugin tells them, with no access to the mesh.

use std::time::Duration;

use integration::{network::Firewall, *};
use tokio::time::Instant;

use crate::site::Site;

async fn plugin(site: &Site, arguments: &[&str]) -> String {
    let mut command = site.bed.command("kubectl-ractor", "");
    let mut process = Process::start(command.args(["-n", &site.bed.namespace]).args(arguments));
    process.exit().await;
    process.stdout() + &process.stderr()
}

/// Waits until one line of `doctor` has all these words. It fails at twice the promise.
async fn named(site: &Site, began: Instant, fault: &str, words: &[&str]) {
    eventually(Duration::from_secs(2 * 10), async || {
        let report = plugin(site, &["doctor"]).await;
        ensure(report.lines().any(|line| words.iter().all(|word| line.contains(word))), report)
    })
    .await;
    println!("measured: {:.1?} until doctor names {fault}", began.elapsed());
}

#[tokio::test]
async fn a_frozen_pod_a_wrong_secret_and_a_blocked_port_are_each_named_with_the_cause() {
    let mut site = Site::new("a1 b2 c3 d4").await;
    assert!(plugin(&site, &["status"]).await.contains("No problems found"));

    let began = Instant::now();
    site.start("e", "5", &[("RACTOR_KUBE_COOKIE", "another-secret-altogether")]).await;
    named(&site, began, "a wrong secret", &["problem  pod e stands aside", "different secrets"]).await;

    let began = Instant::now();
    let blocked = Firewall::partition(&site.ips("d"));
    named(&site, began, "a blocked port", &["problem  pod d stands aside", "port is blocked"]).await;

    let began = Instant::now();
    site.process("c").freeze().await;
    named(&site, began, "a frozen pod", &["problem  pod c", "frozen"]).await;
    for arguments in [&["status"][..], &["doctor"], &["explain", "counter", "user-42"]] {
        println!("$ kubectl ractor {}\n{}", arguments.join(" "), plugin(&site, arguments).await);
    }

    drop(blocked);
    site.process("c").signal("CONT");
    site.members.remove("e");
    site.bed.delete("e", 0).await;
    eventually(PATIENCE, async || {
        let screen = plugin(&site, &["status"]).await;
        let record = site.bed.record("d").await;
        ensure(screen.contains("No problems found") && record["unlinked"].is_null(), (screen, record))
    })
    .await;
}
