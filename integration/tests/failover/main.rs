//! The table of outcomes in `docs/guarantees.md`, on a real API server and with real packet loss.
//! `integration/run failover` starts them.
//!
//! The simulation asserts the table's times. These tests print theirs, and fail only at twice the
//! promise, so that a busy machine does not fail them.

mod capture;
mod namespaces;
mod on_call;
mod site;
mod slow_api;

use std::{sync::Arc, time::Duration};

use integration::{
    network::{Firewall, GATEWAY},
    proxy::{Action, Proxy},
    *,
};
use serde_json::json;
use site::Site;
use tokio::time::{Instant, sleep};

const FAILOVER: Duration = Duration::from_secs(2 * 5);
const STANDING_ASIDE: Duration = Duration::from_secs(2 * 10);

async fn cut_off(site: &Site, pods: &str) -> (Firewall, [Firewall; 2]) {
    (Firewall::partition(&site.ips(pods)), Firewall::without_api(&site.ips(pods)).await)
}

async fn until_unready(site: &Site, pod: &str, reason: &str) {
    eventually(PATIENCE, async || {
        let readiness = site.readiness(pod).await;
        ensure(readiness.0 == 503 && readiness.1.contains(reason), readiness)
    })
    .await;
}

/// A bed whose first pod can be given the proxy as its API server, through the variable that is returned.
async fn proxied() -> (Bed, Proxy, String) {
    let server = network::server().await;
    let bed = Bed::on(server).await;
    let proxy = Proxy::start_at(GATEWAY, bed.member.clone(), Duration::ZERO).await;
    let path = server.directory.join(&bed.namespace);
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": proxy.url}}],
    });
    std::fs::write(&path, config.to_string()).unwrap();
    (bed, proxy, path.display().to_string())
}

/// From now on watches open with 200 and deliver nothing, as from a cache that is out of date.
fn freeze_cache(proxy: &Proxy) {
    proxy.rule(|call| {
        if call.verb == "watch" { Action::Rewrite(Arc::new(|_| String::new())) } else { Action::Pass }
    });
    proxy.silence();
}

#[tokio::test]
async fn a_member_that_freezes_is_replaced_and_comes_back_when_it_wakes() {
    let mut site = Site::new("a1 b2 c3").await;
    site.process("a").freeze().await;
    assert!(site.moved_from(&["a"], "a freeze").await < FAILOVER);
    site.process("a").signal("CONT");
    site.members["b"].counter.find("a").await;
    site.mark().await;
    site.never_twice().await;
}

#[tokio::test]
async fn a_member_that_dies_with_no_word_is_replaced() {
    let site = Site::new("a1 b2 c3").await;
    site.process("a").signal("KILL");
    assert!(site.moved_from(&["a"], "a death").await < FAILOVER);
    site.never_twice().await;
}

#[tokio::test]
async fn a_whole_node_that_is_cut_off_is_replaced() {
    let site = Site::new("a1 b1 c2 d3 e2").await;
    let _cut = cut_off(&site, "a b").await;
    assert!(site.moved_from(&["a", "b"], "the loss of a node").await < FAILOVER);
    site.run_for(2, &[]).await;
    site.never_twice().await;
}

#[tokio::test]
async fn one_of_two_members_is_replaced() {
    let site = Site::new("a1 b2").await;
    let _cut = cut_off(&site, "a").await;
    assert!(site.moved_from(&["a"], "the loss of one of two").await < FAILOVER);
    site.run_for(2, &[]).await;
    site.never_twice().await;
}

#[tokio::test]
async fn two_of_three_on_one_node_have_stopped_when_a_fourth_joins() {
    let mut site = Site::new("a1 b1 c2").await;
    let _cut = cut_off(&site, "a b").await;
    assert!(site.moved_from(&["a", "b"], "the loss of two of three").await < FAILOVER);
    tokio::join!(site.bed.set_ready("a", false), site.bed.set_ready("b", false));
    site.join("d", "3").await;
    site.run_for(3, &[]).await;
    assert!(site.calls(&["c", "d"]).last().unwrap().1.outcome.is_err());
    site.never_twice().await;
}

#[tokio::test]
async fn a_member_that_is_cut_off_and_stalls_twice_handles_nothing_after_its_successor() {
    let site = Site::new("a1 b2 c3").await;
    let _cut = cut_off(&site, "a").await;
    site.bed.set_ready("a", false).await;
    for _ in 0..2 {
        site.process("a").freeze().await;
        sleep(Duration::from_secs(4)).await;
        site.process("a").signal("CONT");
        sleep(Duration::from_millis(500)).await;
    }
    site.moved_from(&["a"], "a cut and two stalls").await;
    site.run_for(1, &[]).await;
    site.never_twice().await;
}

#[tokio::test]
async fn a_force_deleted_pod_is_replaced_though_its_process_does_not_know() {
    let site = Site::new("a1 b2 c3").await;
    let _cut = Firewall::without_api(&site.ips("a")).await;
    site.bed.delete("a", 0).await;
    assert!(site.moved_from(&["a"], "a force delete").await < FAILOVER);
    site.run_for(1, &[]).await;
    site.never_twice().await;
}

#[tokio::test]
async fn members_keep_their_state_through_short_stalls_of_one_and_a_long_stall_of_all() {
    let mut site = Site::new("a1 b2 c3").await;
    for _ in 0..4 {
        site.process("a").freeze().await;
        sleep(Duration::from_millis(1500)).await;
        site.process("a").signal("CONT");
        site.run_for(2, &[]).await;
    }
    site.untouched(&[]);

    site.mark().await;
    futures::future::join_all(["a", "b", "c"].map(|pod| site.process(pod).freeze())).await;
    sleep(Duration::from_secs(60)).await;
    ["a", "b", "c"].into_iter().for_each(|pod| site.process(pod).signal("CONT"));
    site.run_for(12, &[]).await;
    // The coordinator's Lease has run out meanwhile, and so have the calls that were under way.
    let tokens = |calls: Vec<(String, Call)>| {
        let counted = calls.into_iter().filter(|(path, _)| path != "/coordinator");
        counted
            .filter_map(|(path, call)| Some((path, call.outcome.ok()?["token"].as_u64())))
            .collect::<std::collections::BTreeSet<_>>()
    };
    site.began -= Duration::from_secs(1);
    assert_eq!(tokens(site.calls(&[])).len(), 3, "each identity has had one activation");
    assert!(
        site.calls(&[])
            .iter()
            .filter(|(_, call)| call.sent.elapsed() < Duration::from_secs(1))
            .all(|(path, call)| call.outcome.is_ok() || path == "/coordinator")
    );
    site.never_twice().await;
}

#[tokio::test]
async fn a_dead_pod_that_lingers_fails_no_call_while_all_its_declarers_are_replaced() {
    let mut site = Site::new("a1 b2 c3").await;
    site.process("a").signal("KILL");
    site.moved_from(&["a"], "a death").await;
    site.mark_through(&["a"]);
    for (new, node, old) in [("d", "2", "b"), ("e", "3", "c"), ("f", "2", "d")] {
        site.join(new, node).await;
        site.run_for(4, &["a"]).await;
        site.leave(old).await;
        site.run_for(4, &["a"]).await;
    }
    for (path, call) in site.calls(&["a"]) {
        assert!(call.outcome.is_ok() && call.ended - call.sent < Duration::from_secs(3), "{path}: {call:?}");
    }
    site.never_twice().await;
}

#[tokio::test]
async fn an_outage_stops_nothing_and_a_member_that_dies_in_it_is_replaced_when_it_ends() {
    let mut site = Site::new("a1 b2 c3").await;
    let outage = Firewall::without_api(&site.ips("a b c")).await;
    // This outlasts the duration of the coordinator's Lease.
    site.run_for(50, &[]).await;
    site.untouched(&[]);
    site.process("a").signal("KILL");
    site.run_for(2, &["a"]).await;
    site.untouched(&["a"]);
    assert!(site.calls(&["a"]).iter().any(|(path, call)| path.contains("/a-") && call.outcome.is_err()));
    drop(outage);
    site.began = Instant::now();
    site.moved_from(&["a"], "the end of an outage").await;
    site.never_twice().await;
}

#[tokio::test]
async fn a_member_that_reaches_no_peer_stands_aside_and_comes_back() {
    let site = Site::new("a1 b2 c3").await;
    let cut = Firewall::partition(&site.ips("a"));
    assert!(site.moved_from(&["a"], "the loss of all links").await < STANDING_ASIDE);
    until_unready(&site, "a", "cannot reach members").await;
    assert_eq!(site.bed.record("a").await["standing"]["aside"], "unreachable");
    drop(cut);
    site.members["a"].counter.ready().await;
    site.members["b"].counter.find("a").await;
    site.never_twice().await;
}

#[tokio::test]
async fn an_open_watch_on_a_stale_cache_keeps_no_cut_off_member_running() {
    let (bed, proxy, kubeconfig) = proxied().await;
    let site = Site::with(bed, "a1 b2 c3", &[("KUBECONFIG", &kubeconfig)]).await;
    freeze_cache(&proxy);
    let _cut = Firewall::partition(&site.ips("a"));
    site.bed.set_ready("a", false).await;
    assert!(site.moved_from(&["a"], "a cut behind a stale cache").await < STANDING_ASIDE);
    site.run_for(2, &[]).await;
    site.never_twice().await;
}

#[tokio::test]
async fn a_newcomer_with_another_secret_or_behind_a_firewall_is_never_ready_and_owns_nothing() {
    let mut site = Site::new("a1 b2 c3").await;
    site.start("x", "1", &[("RACTOR_KUBE_COOKIE", "swordfish-swordfish")]).await;
    let host = network::Host::new(&site.bed, "y", "node-2").await;
    let _cut = Firewall::partition(&[host.ip]);
    let walled = host.counter(&site.bed, &[]);
    until_unready(&site, "x", "check the secret and the port").await;
    site.run_for(20, &[]).await;
    assert_eq!((site.readiness("x").await.0, walled.get("/readyz").await.0), (503, 503));
    site.untouched(&[]);
    site.never_twice().await;
}

/// Of two members with a bad link between them, the younger stands aside.
async fn bad_link(percent: u8, both_ways: bool, fault: &str) -> (Site, Firewall) {
    let site = Site::new("a1 b2 c3").await;
    let [a, b] = site.ips("a b")[..] else { unreachable!() };
    let firewall = Firewall::lose(percent, [(a, b), (b, a)].into_iter().take(1 + usize::from(both_ways)));
    assert!(site.moved_from(&["b"], fault).await < STANDING_ASIDE);
    until_unready(&site, "b", "cannot reach members").await;
    (site, firewall)
}

#[tokio::test]
async fn a_link_that_is_broken_one_way_moves_identities_once() {
    let (mut site, _firewall) = bad_link(100, false, "a link broke one way").await;
    site.mark_through(&["b"]);
    site.run_for(20, &["b"]).await;
    site.untouched(&["b"]);
    site.never_twice().await;
}

#[tokio::test]
async fn a_link_that_loses_most_packets_moves_identities_once() {
    let (mut site, _firewall) = bad_link(80, true, "a link began to lose 80%").await;
    site.mark_through(&["b"]);
    site.run_for(60, &["b"]).await;
    site.untouched(&["b"]);
    site.never_twice().await;
}

#[tokio::test]
async fn a_link_that_flips_every_twenty_seconds_moves_identities_once() {
    let (mut site, firewall) = bad_link(100, true, "a link broke both ways").await;
    let [a, b] = site.ips("a b").try_into().unwrap();
    let flip = Duration::from_secs(20);
    site.mark_through(&["b"]);
    drop(firewall);
    sleep(flip).await;
    let _firewall = Firewall::lose(100, [(a, b), (b, a)]);
    sleep(flip / 2).await;
    site.untouched(&["b"]);
    assert!(site.calls(&["b"]).iter().all(|(_, call)| call.outcome.is_ok()));
    site.never_twice().await;
}

/// Four members join and one leaves. Afterwards every call through a ready member works.
async fn churn(mut site: Site, unready: &[&str], fault: &str) {
    for (pod, node) in [("d", "1"), ("e", "2"), ("f", "3"), ("g", "1")] {
        site.join(pod, node).await;
    }
    site.leave("b").await;
    let disturbed = eventually(PATIENCE, async || {
        site.run_for(8, unready).await;
        let is_disturbed =
            |call: &Call| call.outcome.is_err() || call.ended - call.sent > Duration::from_secs(1);
        let calls: Vec<_> =
            site.calls(unready).into_iter().map(|(_, call)| call).filter(is_disturbed).collect();
        let span = calls.iter().map(|call| call.sent).min().zip(calls.iter().map(|call| call.ended).max());
        ensure(span.is_none_or(|(_, last)| last.elapsed() > Duration::from_secs(2)), "calls still fail")?;
        Ok(span.map_or(Duration::ZERO, |(first, last)| last - first))
    })
    .await;
    println!("measured: calls failed or waited for {disturbed:.1?} in {fault}");
    assert!(disturbed < STANDING_ASIDE);
    for pod in unready {
        until_unready(&site, pod, "its view is stale").await;
    }
    site.members["c"].counter.find("g").await;
    site.never_twice().await;
}

#[tokio::test]
async fn a_member_behind_a_stale_cache_lists_again_while_others_join_and_leave() {
    let (bed, proxy, kubeconfig) = proxied().await;
    let site = Site::with(bed, "a1 b2 c3", &[("KUBECONFIG", &kubeconfig)]).await;
    freeze_cache(&proxy);
    churn(site, &[], "churn beside a stale cache").await;
    assert!(proxy.count("list") > 2);
}

#[tokio::test]
async fn a_member_that_has_lost_the_api_server_stands_aside_while_others_join_and_leave() {
    let site = Site::new("a1 b2 c3").await;
    let _cut = Firewall::without_api(&site.ips("a")).await;
    churn(site, &["a"], "churn beside a member with no API server").await;
}

#[tokio::test]
async fn a_member_that_is_lost_with_its_witness_is_replaced_once_kubernetes_says_not_ready() {
    // Each has a witness on both other nodes, and it takes both to declare it.
    let mut site = Site::new("a1 b2 c3 d1 e3 f1").await;
    let _cut = cut_off(&site, "a b").await;
    site.run_for(2, &["a", "b"]).await;
    assert!(site.calls(&["a", "b"]).iter().any(|(path, call)| path.contains("/a-") && call.outcome.is_err()));
    site.began = Instant::now();
    tokio::join!(site.bed.set_ready("a", false), site.bed.set_ready("b", false));
    assert!(site.moved_from(&["a", "b"], "a third was reported not Ready").await < STANDING_ASIDE);
    site.never_twice().await;
}
