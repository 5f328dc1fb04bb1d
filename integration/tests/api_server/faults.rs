//! Faults between a member and the real server.

use std::sync::Arc;

use integration::{
    proxy::{Action, Proxy},
    *,
};
use ractor_kube::{Builder, Cluster, ErrorKind, Events};
use serde_json::json;
use tokio::{sync::Semaphore, time::timeout};

use crate::{assert_says, seconds};

/// The member `a` behind a proxy, and the peer `b`.
struct Rig {
    bed: Bed,
    proxy: Proxy,
    a: Cluster,
    events: Events,
}

impl Rig {
    async fn new(settings: impl FnOnce(Builder) -> Builder) -> Self {
        let bed = Bed::real().await;
        let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
        tokio::join!(bed.pod("a"), bed.peer("b"));
        let a = settings(bed.builder("a").client(proxy.client())).join().await.unwrap();
        Bed::wait_for(&a, 2).await;
        Self { events: changes(&a).await, bed, proxy, a }
    }

    async fn until(&self, verb: &str, count: usize) {
        eventually(PATIENCE, async || ensure(self.proxy.count(verb) >= count, self.proxy.verbs())).await;
    }

    /// Asserts that the next event is the join of a new peer.
    async fn still_follows(&mut self, peer: &str) {
        self.bed.peer(peer).await;
        expect(&mut self.events, &[&format!("joined {peer} up")]).await;
    }
}

fn rewrite(change: impl Fn(String) -> String + Send + Sync + 'static) -> Action {
    Action::Rewrite(Arc::new(change))
}

#[tokio::test]
async fn a_steady_member_writes_once_lists_once_and_then_only_watches_and_probes() {
    let rig = Rig::new(|builder| builder.watch_timeout(seconds(8))).await;
    rig.a.set_kinds([""; 0]).await.unwrap();
    rig.until("watch", 3).await;
    let (probes, others): (Vec<_>, Vec<_>) =
        rig.proxy.calls().into_iter().partition(|call| call.verb == "probe");
    let verbs = Vec::from_iter(others.iter().map(|call| call.verb));
    assert_eq!(verbs[..5], ["get", "list", "watch", "get", "patch"]);
    // Each probe also gets one pod.
    let later = |verb: &str| verbs[5..].iter().filter(|it| **it == verb).count();
    assert!(later("get") <= probes.len() && later("get") + later("watch") == verbs.len() - 5, "{verbs:?}");
    let answer = rig.bed.request("GET", &probes[0].uri, json!(null)).await;
    assert!(answer["items"].as_array().unwrap().len() == 1 && probes.len() <= 3, "{answer} {probes:?}");
}

#[tokio::test]
async fn a_status_or_a_broken_object_on_the_watch_is_never_a_pod_and_never_fatal() {
    let mut rig = Rig::new(|it| it).await;
    let status = |code: u16| json!({"kind": "Status", "metadata": {}, "status": "Failure", "code": code});
    let lines = [
        (json!({"type": "ERROR", "object": status(410)}).to_string(), &[][..]),
        (json!({"type": "ERROR", "object": status(500)}).to_string(), &["stale 500", "synced"]),
        (json!({"type": "ADDED", "object": status(200)}).to_string(), &[]),
        (json!({"type": "MODIFIED", "object": {"metadata": {"name": "b", "uid": "u", "resourceVersion": "1"}}}).to_string(), &[]),
        (json!({"type": "DELETED", "object": {}}).to_string(), &[]),
        ("<html>".into(), &[]),
    ];
    for (round, (line, events)) in lines.into_iter().enumerate() {
        let lists = rig.proxy.count("list");
        rig.proxy.once("watch", Action::Answer(200, line + "\n"));
        rig.proxy.cut();
        rig.until("list", lists + 1).await;
        expect(&mut rig.events, events).await;
        rig.still_follows(&format!("p{round}")).await;
    }
}

#[tokio::test]
async fn a_corrupt_or_oversized_event_is_made_up_for_by_a_list() {
    for damage in
        [|line: String| line.replace("\"Running\"", "7"), |line: String| line + &" ".repeat(17 << 20)]
    {
        let mut rig = Rig::new(|it| it).await;
        rig.proxy.once("watch", rewrite(damage));
        rig.proxy.cut();
        rig.until("watch", 2).await;
        rig.bed.set_ready("b", false).await;
        expect(&mut rig.events, &["changed b not_ready"]).await;
        assert_eq!(rig.proxy.count("list"), 2);
    }
}

#[tokio::test]
async fn a_corrupt_or_oversized_pod_in_a_list_hides_nobody_and_removes_nobody() {
    for field in ["\"deletionTimestamp\":7".to_owned(), format!("\"x\":\"{}\"", "x".repeat(17 << 20))] {
        let mut rig = Rig::new(|it| it).await;
        rig.bed.peer("c").await;
        let damage =
            rewrite(move |list| list.replace("\"name\":\"b\",", &format!("\"name\":\"b\",{field},")));
        let mut expired = false;
        let proxy = Proxy::start(rig.bed.member.clone(), seconds(0)).await;
        let first = rig.bed.builder("").client(proxy.client()).observe().await.unwrap();
        let for_fresh = damage.clone();
        proxy.rule(move |call| match call.verb {
            "watch" if !std::mem::replace(&mut expired, true) => Action::Answer(410, "gone".into()),
            "list" => damage.clone(),
            _ => Action::Pass,
        });
        rig.events = changes(&first).await;
        proxy.cut();
        eventually(PATIENCE, async || ensure(proxy.count("list") == 2, proxy.verbs())).await;
        rig.still_follows("d").await;
        proxy.once("list", for_fresh);
        let fresh = rig.bed.builder("").client(proxy.client()).observe().await.unwrap().topology();
        assert_eq!((first.topology().len(), fresh.len(), fresh.member("b")), (4, 3, None));
    }
}

#[tokio::test]
async fn membership_needs_only_the_core_api_and_a_missing_api_is_named() {
    let rig = Rig::new(|it| it).await;
    let missing =
        json!({"message": "the server could not find the requested resource", "details": {}}).to_string();
    rig.proxy.rule(move |call| {
        if call.uri.starts_with("/api/v1/") { Action::Pass } else { Action::Answer(404, missing.clone()) }
    });
    assert_says(
        rig.a.holder("s").await.unwrap_err(),
        &["get leases.coordination.k8s.io", "404", "/apis/coordination.k8s.io/v1"],
    );
    rig.a.leave().await.unwrap();
    rig.bed.builder("a").client(rig.proxy.client()).join().await.unwrap().leave().await.unwrap();
}

#[tokio::test]
async fn a_silent_watch_is_noticed_by_default_within_35_seconds() {
    let mut rig = Rig::new(|it| it).await;
    rig.proxy.silence();
    rig.bed.delete("b", 0).await;
    timeout(seconds(35), expect(&mut rig.events, &["stale"])).await.unwrap();
    expect(&mut rig.events, &["left b removed", "synced"]).await;
}

#[tokio::test]
async fn a_silent_list_or_patch_is_tried_again_and_a_leave_stays_bounded() {
    let bed = Bed::real().await;
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    let mut silent = vec!["get", "list", "watch", "patch"];
    proxy.rule(move |call| {
        silent.extract_if(.., |verb| *verb == call.verb).next().map_or(Action::Pass, |_| Action::Silence)
    });
    bed.pod("a").await;
    let a = bed
        .builder("a")
        .client(proxy.client())
        .request_timeout(seconds(3))
        .leave_timeout(seconds(3))
        .join()
        .await
        .unwrap();
    proxy.rule(|_| Action::Silence);
    assert_eq!(timeout(seconds(4), a.leave()).await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn a_list_that_stalls_halfway_is_asked_for_again() {
    let bed = Bed::real().await;
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    bed.peer("b").await;
    proxy.once("list", Action::Stall);
    let watcher = bed.builder("").client(proxy.client()).request_timeout(seconds(3)).observe().await.unwrap();
    assert_eq!((watcher.topology().len(), proxy.count("list")), (1, 2));
}

#[tokio::test]
async fn watches_that_end_early_resume_with_no_event_and_no_hot_loop() {
    for lasts in [seconds(2), seconds(0)] {
        let mut rig = Rig::new(|it| it).await;
        rig.proxy.rule(move |_| Action::EndAfter(lasts));
        rig.proxy.cut();
        assert!(timeout(seconds(6), rig.events.recv()).await.is_err());
        assert!(
            (3..=8).contains(&rig.proxy.count("watch")) && rig.proxy.count("list") == 1,
            "{:?}",
            rig.proxy.verbs()
        );
        rig.proxy.rule(|_| Action::Pass);
        rig.still_follows("c").await;
    }
}

#[tokio::test]
async fn an_outage_keeps_the_view_costs_few_requests_and_ends_with_the_true_difference() {
    let outage = async |status: u16| {
        let mut rig = Rig::new(|it| it).await;
        let before = rig.proxy.verbs().len();
        rig.proxy.rule(move |_| Action::Answer(status, "Too many requests, please try again later.".into()));
        rig.proxy.cut();
        expect(&mut rig.events, &[&format!("stale {status}")]).await;
        rig.bed.delete("b", 0).await;
        assert!(timeout(seconds(12), rig.events.recv()).await.is_err());
        assert!(rig.proxy.verbs().len() - before <= 15 && rig.a.topology().len() == 2);
        rig.proxy.rule(|_| Action::Pass);
        timeout(seconds(15), rig.a.wait_for(|it| it.len() == 1 && !it.is_stale(), PATIENCE))
            .await
            .unwrap()
            .unwrap();
        let told = [next(&mut rig.events).await, next(&mut rig.events).await];
        assert!(told.contains(&"left b removed".into()) && told.contains(&"synced".into()), "{told:?}");
    };
    futures::future::join_all([401, 403, 404, 429, 500, 503].map(outage)).await;
}

#[tokio::test]
async fn a_join_waits_for_a_sidecar_proxy_that_starts_ten_seconds_late() {
    let bed = Bed::real().await;
    bed.pod("a").await;
    let proxy = Proxy::start(bed.member.clone(), seconds(10)).await;
    assert!(bed.builder("a").client(proxy.client()).join().await.unwrap().me().is_some());
}

#[tokio::test]
async fn a_write_that_timed_out_does_not_undo_a_later_one() {
    let rig = Rig::new(|builder| builder.request_timeout(seconds(3))).await;
    let gate = Arc::new(Semaphore::new(0));
    rig.proxy.once("patch", Action::Hold(gate.clone()));
    futures::FutureExt::now_or_never(rig.a.set_kinds(["late"]));
    rig.until("patch", 3).await;
    rig.a.leave().await.unwrap();
    // The held write has the first turn at the permit, and gives it back once the server has answered.
    gate.add_permits(1);
    drop(gate.acquire().await);
    assert_eq!(rig.bed.keys("a").await, json!({"labels": {"app": "shop"}, "annotations": null}));
}

#[tokio::test]
async fn a_failed_join_whose_write_landed_leaves_no_record() {
    let bed = Bed::real().await;
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    bed.pod("a").await;
    let before = bed.keys("a").await;
    proxy.once("patch", Action::LoseAnswer);
    let error = bed.builder("a").client(proxy.client()).join_timeout(seconds(6)).join().await.unwrap_err();
    assert_eq!((error.kind(), proxy.count("patch"), bed.keys("a").await), (ErrorKind::Timeout, 2, before));
}
