//! Which members host a kind while their pods are not Ready or are terminating.

use ractor_kube::{Event, Status, Topology, local::Fault};
use tokio::time::Instant;

use crate::*;

const IDENTITIES: usize = 20;

/// The token of each identity's activation. A token stays the same only if the entity has kept running.
async fn tokens(caller: &Cluster) -> Vec<String> {
    let mut tokens: Vec<String> = Vec::new();
    for identity in 0..IDENTITIES {
        tokens.push(caller.entity(PROBE, identity.to_string()).call(Order::Token).await.unwrap());
    }
    tokens
}

fn host_pods(topology: &Topology, kind: &str) -> Vec<String> {
    topology.hosts(kind).map(|host| host.pod().to_owned()).collect()
}

async fn until_hosts(observer: &Cluster, pods: &[&str]) {
    observer.wait_for(|topology| host_pods(topology, "probe") == pods, seconds(30)).await.unwrap();
}

async fn until_status(observer: &Cluster, pod: &Pod, status: Status) {
    let has_status =
        |topology: &Topology| topology.members().any(|it| it.pod() == pod.name() && it.status() == status);
    observer.wait_for(has_status, seconds(10)).await.unwrap();
}

async fn join_unready(fixture: &Fixture, name: &str) -> (Pod, Cluster) {
    let pod = fixture.kubernetes.add_pod(name);
    pod.set_ready(false);
    let member = fixture.host(&pod).join().await.unwrap();
    until_status(&member, &pod, Status::NotReady).await;
    (pod, member)
}

/// The text of a pod's record, which changes with each write of the pod's member.
async fn record(fixture: &Fixture, pod: &Pod) -> String {
    let pods: kube::Api<k8s_openapi::api::core::v1::Pod> =
        kube::Api::default_namespaced(fixture.kubernetes.client());
    pods.get(pod.name()).await.unwrap().metadata.annotations.unwrap()["ractor-kube/member"].clone()
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_fails_for_a_few_seconds_moves_nothing_and_causes_no_write() {
    let fixture = Fixture::default();
    let [(_, a)] = fixture.hosts().await;
    // As with a real probe, this pod becomes Ready only after its member has joined.
    let (pod, _b) = join_unready(&fixture, "p1").await;
    pod.set_ready(true);
    until_hosts(&a, &["p0", "p1"]).await;
    let before = tokens(&a).await;
    let written = record(&fixture, &pod).await;
    for time in [2, 10, 10] {
        pod.set_ready(false);
        until_status(&a, &pod, Status::NotReady).await;
        sleep(seconds(time)).await;
        assert_eq!(tokens(&a).await, before);
        pod.set_ready(true);
        until_status(&a, &pod, Status::Up).await;
        sleep(seconds(1)).await;
    }
    assert_eq!(tokens(&a).await, before);
    assert_eq!(record(&fixture, &pod).await, written);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_stays_not_ready_hands_its_entities_over_after_fifteen_seconds() {
    let fixture = Fixture::default();
    let [(_, a), (pod, b)] = fixture.hosts().await;
    let entity = a.entity(PROBE, owned_by(&b, "x"));
    for round in 0..2 {
        assert_eq!(entity.call(Order::Note(0)).await.as_deref().ok(), b.id());
        let began = Instant::now();
        pod.set_ready(false);
        until_status(&a, &pod, Status::NotReady).await;
        let mut events = a.events();
        until(&mut events, |event| matches!(event, Event::Changed(member) if member.pod() == "p1")).await;
        assert!((seconds(15)..seconds(16)).contains(&began.elapsed()), "{:?}", began.elapsed());
        assert_eq!(entity.call(Order::Note(0)).await.as_deref().ok(), a.id());
        assert_eq!(fixture.journal.lock().unwrap().orderly_stops, 2 * round + 1);
        pod.set_ready(true);
        until_hosts(&a, &["p0", "p1"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_has_never_been_ready_gets_nothing_from_a_host_whose_probe_fails() {
    let fixture = Fixture::default();
    let [(pod, a)] = fixture.hosts().await;
    let before = tokens(&a).await;
    let (_, newcomer) = join_unready(&fixture, "new").await;
    assert_eq!(tokens(&newcomer).await, before);
    pod.set_ready(false);
    sleep(seconds(30)).await;
    assert_eq!(tokens(&newcomer).await, before);
}

#[tokio::test(start_paused = true)]
async fn nothing_moves_when_all_pods_stop_being_ready_and_recover_one_by_one() {
    let fixture = Fixture::default();
    let hosts: [_; 3] = fixture.hosts().await;
    let caller = &hosts[0].1;
    let before = tokens(caller).await;
    for ready in [false, true] {
        for (pod, _) in &hosts {
            pod.set_ready(ready);
            sleep(seconds(4)).await;
        }
        sleep(seconds(30)).await;
        assert!(caller.health().is_ready());
        assert_eq!(tokens(caller).await, before);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_work_before_any_pod_has_been_ready() {
    let fixture = Fixture::default();
    let (_, a) = join_unready(&fixture, "a").await;
    let (_, b) = join_unready(&fixture, "b").await;
    until_hosts(&a, &["a", "b"]).await;
    assert!(a.health().is_ready());
    assert_eq!(tokens(&a).await, tokens(&b).await);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_not_ready_keeps_the_kinds_that_no_ready_pod_hosts() {
    let fixture = Fixture::default();
    let [(_, a)] = fixture.hosts().await;
    let pod = fixture.kubernetes.add_pod("p1");
    let _b = fixture.host(&pod).kind("rare").join().await.unwrap();
    let unready = fixture.kubernetes.add_pod("p2");
    unready.set_ready(false);
    let _c = fixture.host(&unready).kind("rare").join().await.unwrap();
    until_hosts(&a, &["p0", "p1"]).await;
    pod.set_ready(false);
    until_hosts(&a, &["p0"]).await;
    assert_eq!(host_pods(&a.topology(), "rare"), ["p1"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_lost_while_its_pod_is_not_ready_fails_over_within_five_seconds() {
    let fixture = Fixture::default();
    let [(_, a), (pod, b), _c] = fixture.hosts().await;
    let entity = a.entity(PROBE, owned_by(&b, "x"));
    pod.set_ready(false);
    until_status(&a, &pod, Status::NotReady).await;
    assert_eq!(entity.call(Order::Note(0)).await.as_deref().ok(), b.id());
    let began = Instant::now();
    fixture.kubernetes.partition([&pod]);
    pod.break_api(Fault::Down);
    until_hosts(&a, &["p0", "p2"]).await;
    assert_ne!(Some(&*entity.call(Order::Note(0)).await.unwrap()), b.id());
    assert!(began.elapsed() <= seconds(5), "{:?}", began.elapsed());
}

/// The member cannot write that it gives its entities up, and its actors are suspended.
#[tokio::test(start_paused = true)]
async fn a_member_that_is_not_ready_because_it_has_lost_the_api_server_is_replaced() {
    let fixture = Fixture::default();
    let [(_, a), _b] = fixture.hosts().await;
    let pod = fixture.kubernetes.add_pod("p2");
    let c = fixture.host(&pod).api_outage_limit(seconds(10)).join().await.unwrap();
    until_hosts(&a, &["p0", "p1", "p2"]).await;
    let entity = a.entity(PROBE, owned_by(&c, "x"));
    assert_eq!(entity.call(Order::Note(0)).await.as_deref().ok(), c.id());
    pod.break_api(Fault::Down);
    sleep(seconds(11)).await;
    assert!(!c.health().is_ready());
    pod.set_ready(false);
    until_hosts(&a, &["p0", "p1"]).await;
    assert_ne!(Some(&*entity.call(Order::Note(0)).await.unwrap()), c.id());
}

#[tokio::test(start_paused = true)]
async fn the_last_pod_serves_from_its_deletion_until_it_leaves() {
    let fixture = Fixture::default();
    let [(pod, a)] = fixture.hosts().await;
    let before = tokens(&a).await;
    pod.terminate(seconds(60));
    until_status(&a, &pod, Status::Leaving).await;
    assert_eq!(tokens(&a).await, before);
    assert_eq!(a.entity(PROBE, "new").call(Order::Note(0)).await.as_deref().ok(), a.id());
    // The member's own health fails the probe, so that Services stop sending traffic to the pod.
    assert!(!a.health().is_ready());
    pod.set_ready(false);
    sleep(seconds(30)).await;
    assert_eq!(tokens(&a).await, before);
    a.leave().await.unwrap();
    assert_eq!(fixture.journal.lock().unwrap().orderly_stops, IDENTITIES + 1);
}

#[tokio::test(start_paused = true)]
async fn a_terminating_pod_keeps_its_entities_until_its_replacement_is_ready_or_it_leaves() {
    for becomes_ready in [true, false] {
        let fixture = Fixture::default();
        let [(old_pod, old)] = fixture.hosts().await;
        let before = tokens(&old).await;
        old_pod.terminate(seconds(60));
        let (new_pod, new) = join_unready(&fixture, "new").await;
        assert_eq!(tokens(&new).await, before);
        if becomes_ready {
            new_pod.set_ready(true);
        } else {
            old.leave().await.unwrap();
        }
        until_hosts(&new, &["new"]).await;
        tokens(&new).await;
        assert_eq!(fixture.running("0"), [new.id().unwrap()]);
        let journal = fixture.journal.lock().unwrap();
        assert_eq!((journal.starts, journal.orderly_stops), (2 * IDENTITIES, IDENTITIES));
    }
}
