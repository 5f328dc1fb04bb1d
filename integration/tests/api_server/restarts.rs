//! Faults of the real server itself, so each test has its own.

use std::sync::Arc;

use integration::{
    proxy::{Action, Proxy},
    *,
};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{member, seconds};

#[tokio::test]
async fn a_killed_server_and_then_a_new_token_and_ca_cause_no_leave() {
    let server = Server::start("").await;
    let mut bed = Bed::on(&server).await;
    bed.peer("b").await;
    let mut a = member(&bed, "a", &[]).await;
    a.line(&["synced"]).await;
    for (peer, rotate) in [("c", false), ("d", true)] {
        server.kill();
        a.line(&["stale"]).await;
        if rotate {
            server.renew_credentials();
        }
        server.launch().await;
        bed.admin = server.client("admin").await;
        bed.peer(peer).await;
        a.line(&["joined", &format!("\"{peer}\"")]).await;
    }
    assert_eq!(
        (a.stdout().matches("joined").count(), a.stdout().matches("left").count()),
        (4, 0),
        "{}",
        a.stdout()
    );
}

#[tokio::test]
async fn a_real_410_relists_and_an_expired_continue_token_publishes_no_partial_list() {
    // The watch cache would serve what etcd has forgotten.
    let server = Server::start("--watch-cache=false").await;
    let bed = Bed::on(&server).await;
    for peer in ["a", "b", "c", "d", "e"] {
        bed.peer(peer).await;
    }
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    let watcher = bed.builder("").client(proxy.client()).request_timeout(PATIENCE).observe().await.unwrap();
    let mut events = changes(&watcher).await;

    let watch_gate = Arc::new(Semaphore::new(0));
    let page_gate = Arc::new(Semaphore::new(0));
    let gates = (watch_gate.clone(), page_gate.clone());
    proxy.rule(move |call| {
        call.uri = call.uri.replace("limit=500", "limit=2");
        match call.verb {
            "watch" => Action::Hold(gates.0.clone()),
            _ if call.uri.contains("continue=") => Action::Hold(gates.1.clone()),
            _ => Action::Pass,
        }
    });
    let asked = async |verb, count| {
        eventually(PATIENCE, async || ensure(proxy.count(verb) >= count, proxy.verbs())).await
    };
    let compact =
        async |round: &str| server.compact(&bed.edit("e", json!({"labels": {"round": round}})).await).await;
    proxy.cut();
    asked("watch", 2).await;
    bed.delete("a", 0).await;
    compact("1").await;
    watch_gate.add_permits(1);

    asked("list", 3).await;
    bed.delete("b", 0).await;
    compact("2").await;
    assert_eq!(watcher.topology().len(), 5);
    page_gate.add_permits(1);
    expect(&mut events, &["stale 410", "left a removed", "left b removed", "synced"]).await;
    assert_eq!(proxy.count("list"), 5);
}
