use ractor_kube::{ErrorKind, LeftReason, Status, local::Fault};
use tokio::time::{Instant, sleep};

use crate::{support::*, *};

#[tokio::test(start_paused = true)]
async fn kinds_and_metadata_change_while_running_and_a_bad_change_loses_nothing() {
    let kubernetes = Kubernetes::new();
    let (_, a) = join(&kubernetes, "a").await;
    let (_, b) = join(&kubernetes, "b").await;
    a.set_kinds(["order", "order"]).await.unwrap();
    a.set_meta([("zone", "north")]).await.unwrap();
    for bad in [String::new(), "x".repeat(70_000)] {
        assert_eq!(a.set_kinds([bad]).await.unwrap_err().kind(), ErrorKind::Config);
    }
    let zoned = b.wait_for(|t| t.hosts("order").any(|host| host.meta().contains_key("zone")), seconds(1));
    assert_eq!(zoned.await.unwrap().member(a.id().unwrap()).unwrap().kinds(), ["order"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_not_read_still_adds_up_to_the_truth() {
    let kubernetes = Kubernetes::new();
    let (_, a) = join(&kubernetes, "a").await;
    let (_, b) = join(&kubernetes, "b").await;
    let events = a.events();
    for round in 0..1500 {
        b.set_kinds([round.to_string()]).await.unwrap();
        a.wait_for(|t| t.hosts(&round.to_string()).count() == 1, seconds(1)).await.unwrap();
    }
    a.leave().await.unwrap();
    let events: Vec<Event> = futures::StreamExt::collect(events).await;
    let last = events.iter().filter_map(Event::member).rfind(|member| member.pod() == "b").unwrap();
    assert!(events.len() < 1024 && last.kinds() == ["1499"], "{} events, then {last:?}", events.len());
}

#[tokio::test(start_paused = true)]
async fn health_counts_members_that_are_not_ready_and_ignores_an_outage() {
    let kubernetes = Kubernetes::new();
    let pod_a = kubernetes.add_pod("a");
    let pod_b = kubernetes.add_pod("b");
    pod_b.set_ready(false);
    let a = member(&pod_a).min_members(2).join().await.unwrap();
    assert_eq!((a.health().is_live(), a.health().to_string()), (true, "waiting for members: 1 of 2".into()));
    let _b = member(&pod_b).join().await.unwrap();
    kubernetes.break_api(Fault::Down);
    a.wait_for(|t| t.is_stale(), seconds(5)).await.unwrap();
    assert!(a.health().is_ready() && a.health().is_live());
    kubernetes.repair_api();
    pod_a.delete();
    until(&mut a.events(), |event| *event == Event::Evicted).await;
    assert!(!a.health().is_ready() && !a.health().is_live());
    assert_eq!(a.set_kinds(["x"]).await.unwrap_err().kind(), ErrorKind::Evicted);
}

#[tokio::test(start_paused = true)]
async fn a_pod_on_a_dead_node_leaves_when_its_grace_period_is_over() {
    let kubernetes = Kubernetes::new();
    let (_, a) = join(&kubernetes, "a").await;
    let (pod_b, _b) = join(&kubernetes, "b").await;
    let mut events = a.events();
    let began = Instant::now();
    pod_b.break_api(Fault::Silent);
    pod_b.terminate(seconds(30));
    until(&mut events, |event| matches!(event, Event::Changed(b) if b.status() == Status::Leaving)).await;
    until(&mut events, |event| matches!(event, Event::Left(_, LeftReason::Expired))).await;
    assert!((seconds(29)..=seconds(31)).contains(&began.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_second_process_in_a_pod_evicts_the_first_whose_leave_changes_nothing() {
    let kubernetes = Kubernetes::new();
    let (pod, old) = join(&kubernetes, "a").await;
    let new = member(&pod).join().await.unwrap();
    until(&mut old.events(), |event| *event == Event::Evicted).await;
    old.leave().await.unwrap();
    assert!(record(&kubernetes, "a").await.unwrap().contains(new.id().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn keys_that_keep_being_removed_are_restored_at_a_limited_rate() {
    let kubernetes = Kubernetes::new();
    let (_, a) = join(&kubernetes, "a").await;
    let strip =
        kube::api::Patch::Merge(serde_json::json!({"metadata": {"labels": null, "annotations": null}}));
    let mut restored = 0;
    for _ in 0..600 {
        restored += u32::from(record(&kubernetes, "a").await.is_some());
        pods(&kubernetes).patch("a", &Default::default(), &strip).await.unwrap();
        sleep(millis(100)).await;
    }
    assert!((8..=20).contains(&restored), "{restored} in a minute");
    a.wait_for(|t| t.len() == 1, seconds(11)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn bad_settings_are_named() {
    let kubernetes = Kubernetes::new();
    let (pod, _a) = join(&kubernetes, "a").await;
    for (builder, words) in [
        (Cluster::builder("bank").local(&pod), "labelled ractor-kube/cluster=shop"),
        (member(&pod).container("nope"), "no container \"nope\""),
        (member(&pod).pod_name("../b"), "cannot be the name of a pod"),
        (member(&pod).peer_namespaces(["a?b"]), "cannot be the name of a namespace"),
        (member(&pod).advertise("a:80"), "without a port"),
        (member(&pod).port(0), "port is 0"),
        (member(&pod).watch_timeout(seconds(1)), "watch_timeout is 1s"),
        (member(&pod).leave_timeout(std::time::Duration::MAX), "leave_timeout"),
    ] {
        let error = builder.join().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_is_restarted_within_the_second_of_its_join_leaves_no_ghost() {
    let kubernetes = Kubernetes::new();
    let (_, watcher) = join(&kubernetes, "watcher").await;
    let (pod, old) = join(&kubernetes, "a").await;
    let mut events = watcher.events();
    pod.crash().await;
    until(&mut events, |event| matches!(event, Event::Left(_, LeftReason::Crashed))).await;
    pod.restart();
    let fresh = Cluster::builder("shop").client(kubernetes.client()).observe().await.unwrap();
    assert_eq!(fresh.topology().member(old.id().unwrap()), None);

    let new = member(&pod).join().await.unwrap();
    assert_eq!(events.recv().await, new.me().map(Event::Joined));
    let second = |cluster: &Cluster| {
        let started = cluster.me().unwrap().started();
        started.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs()
    };
    assert_eq!(second(&old), second(&new), "all of it happened within one second");
}

#[test]
fn a_subscribers_closure_may_use_the_cluster() {
    without_deadlock(async || {
        let kubernetes = Kubernetes::new();
        let (application, mut heard) = Listener::spawn().await;
        let (_, a) = join(&kubernetes, "a").await;
        let cluster = a.clone();
        a.subscribe(&application, move |event| {
            assert_eq!(cluster.non_members(), []);
            assert!(futures::FutureExt::now_or_never(cluster.events().recv()).is_some());
            assert!(event.member().is_none_or(|member| cluster.topology().member(member.id()).is_some()));
            event
        });
        let (_, b) = join(&kubernetes, "b").await;
        for expected in [Event::Joined(a.me().unwrap()), Event::Synced, Event::Joined(b.me().unwrap())] {
            assert_eq!(heard.recv().await, Some(expected));
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_during_a_subscribers_replay_reaches_it_afterwards() {
    let kubernetes = Kubernetes::new();
    let (application, mut heard) = Listener::spawn().await;
    let (pod, a) = join(&kubernetes, "a").await;
    let cluster = a.clone();
    let before = a.me().unwrap();
    a.subscribe(&application, move |event| {
        if event == Event::Synced {
            pod.set_ready(false);
            let changed = cluster.wait_for(|topology| topology.hosts("cart").count() == 0, seconds(60));
            tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(changed)).unwrap();
        }
        event
    });
    for expected in [Event::Joined(before), Event::Synced, Event::Changed(a.me().unwrap())] {
        assert_eq!(tokio::time::timeout(seconds(60), heard.recv()).await.unwrap(), Some(expected));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_end_even_if_a_subscriber_blocks_past_the_deadline_of_the_leave() {
    let kubernetes = Kubernetes::new();
    let (application, _heard) = Listener::spawn().await;
    let a = member(&kubernetes.add_pod("a")).leave_timeout(millis(200)).join().await.unwrap();
    let events = a.events();
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    a.subscribe(&application, move |event| {
        if matches!(event, Event::Changed(_)) {
            let _ = tokio::task::block_in_place(|| blocked.recv());
        }
        event
    });
    let _ = a.leave().await;
    drop(unblock);
    tokio::time::timeout(seconds(20), futures::StreamExt::count(events)).await.unwrap();
    assert!(a.topology().is_stale());
}
