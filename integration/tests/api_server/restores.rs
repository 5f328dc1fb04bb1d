//! An API server that has lost its etcd, or whose etcd has gone back in time.

use futures::FutureExt;
use integration::{
    proxy::{Action, Proxy},
    *,
};
use ractor_kube::Cluster;
use serde_json::json;
use tokio::time::Instant;

use crate::{seconds, terms::Terms};

/// Waits for a view that is not stale and has exactly these pods. Prints how long that took.
async fn shows(cluster: &Cluster, pods: &[&str], fault: &str) {
    let began = Instant::now();
    eventually(PATIENCE, async || {
        let topology = cluster.topology();
        let mut seen = Vec::from_iter(topology.members().map(|member| member.pod()));
        seen.sort();
        ensure(seen == pods && !topology.is_stale(), (seen, topology.is_stale()))
    })
    .await;
    println!("measured: {:.1?} until the view is right after {fault}", began.elapsed());
}

async fn raise_revision(bed: &Bed, by: usize) {
    for round in 0..by {
        bed.edit("noise", json!({"labels": {"round": round.to_string()}})).await;
    }
}

#[tokio::test]
async fn a_view_is_stale_without_etcd_and_right_after_a_restore() {
    let server = Server::start("").await;
    let bed = Bed::on(&server).await;
    tokio::join!(bed.pod("noise"), bed.pod("a"), bed.peer("doomed"));
    let builder = |pod| bed.builder(pod).watch_timeout(seconds(12));
    let a = builder("a").join().await.unwrap();
    let mut events = changes(&a).await;
    server.back_up().await;
    raise_revision(&bed, 100).await;
    bed.peer("forgotten").await;
    expect(&mut events, &["joined forgotten up"]).await;

    let start = async || Proxy::start(bed.member.clone(), seconds(0)).await;
    let blind = start().await;
    let late = start().await;
    let overtaken = builder("").client(late.client()).observe().await.unwrap();
    server.kill_etcd();
    let began = Instant::now();
    assert!(next(&mut events).await.starts_with("stale"));
    println!(
        "measured: {:.1?} until the view is stale without etcd, with a watch_timeout of 12 s",
        began.elapsed()
    );

    // The server is not restarted, so its cache still has all that etcd has lost.
    late.rule(|_| Action::Answer(503, "down".into()));
    late.cut();
    server.restore().await;
    bed.delete("doomed", 0).await;
    bed.peer("new").await;
    eventually(PATIENCE, async || ensure(a.topology().member("new").is_some(), a.topology())).await;
    eventually(PATIENCE, async || {
        let mut replay = a.events();
        let told =
            Vec::from_iter(std::iter::from_fn(|| replay.recv().now_or_never()?).map(|it| it.to_string()));
        ensure(told.len() == 3 && told[2].contains("Restart every API server"), told)
    })
    .await;

    // This one meets no failure at all: its watch resumes from a version that the server has not reached.
    server.kill();
    server.launch().await;
    shows(&a, &["a", "new"], "a restart of the API server").await;
    let list = json!({"metadata": {"resourceVersion": "99999"}, "items": []});
    blind.once("list", Action::Answer(200, list.to_string()));
    let behind = builder("").client(blind.client()).observe().await.unwrap();
    shows(&behind, &["a", "new"], "a step back with no outage, with a watch_timeout of 12 s").await;

    raise_revision(&bed, 200).await;
    late.rule(|_| Action::Pass);
    shows(&overtaken, &["a", "new"], "a restore whose revisions have caught up").await;
}

/// With a newer etcd, Kubernetes 1.31 and later answer consistent lists from the cache. The proxy makes this server do so too.
#[tokio::test]
async fn a_restore_is_noticed_although_the_server_answers_every_list_from_its_old_cache() {
    let server = Server::start("").await;
    let bed = Bed::on(&server).await;
    bed.pod("a").await;
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    proxy.rule(|call| {
        if matches!(call.verb, "list" | "probe") && !call.uri.contains("resourceVersion") {
            call.uri += "&resourceVersion=0";
        }
        Action::Pass
    });
    let a = bed.builder("a").client(proxy.client()).join().await.unwrap();
    server.back_up().await;
    bed.pod("noise").await;
    raise_revision(&bed, 100).await;
    bed.peer("forgotten").await;
    Bed::wait_for(&a, 2).await;
    server.restore().await;
    let began = Instant::now();
    eventually(PATIENCE, async || {
        let topology = a.topology();
        ensure(topology.is_stale() || topology.member("forgotten").is_none(), topology)
    })
    .await;
    println!("measured: {:.1?} until a view behind an old cache is stale or right", began.elapsed());
}

#[tokio::test]
async fn a_restore_that_frees_a_lease_starts_no_second_term() {
    let server = Server::start("").await;
    let bed = Bed::on(&server).await;
    let terms = Terms::default();
    tokio::join!(bed.pod("first"), bed.pod("a"), bed.pod("b"));
    let join = async |pod| {
        let builder = bed.builder(pod).lease_duration(seconds(20)).watch_timeout(seconds(6));
        terms.candidate(builder, pod, false).join().await.unwrap()
    };
    let first = join("first").await;
    terms.after(1).await;
    first.leave().await.unwrap();
    server.back_up().await;
    let _a = join("a").await;
    terms.after(2).await;
    let _b = join("b").await;
    server.kill();
    server.restore().await;
    server.launch().await;
    let all = terms.after(3).await;
    assert!(all[2].0 != "overlap" && all[2].1 > all[1].1, "{all:?}");
}

#[tokio::test]
async fn a_restore_so_quick_that_the_revisions_catch_up_is_noticed_by_the_change_that_it_has_undone() {
    let server = Server::start("").await;
    let bed = Bed::on(&server).await;
    tokio::join!(bed.pod("noise"), bed.peer("doomed"));
    server.back_up().await;
    raise_revision(&bed, 10).await;
    bed.peer("forgotten").await;
    let a = bed.builder("").observe().await.unwrap();
    server.restore().await;
    bed.delete("doomed", 0).await;
    bed.peer("new").await;
    raise_revision(&bed, 20).await;
    shows(&a, &["new"], "a quick restore").await;
}
