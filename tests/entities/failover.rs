//! Witnesses, standing aside and tokens, through the public API. Paused time makes the times exact.

use ractor_kube::{ErrorKind, Status, local::Fault};
use tokio::time::Instant;

use crate::*;

const BOSS: Kind<Order, String> = Kind::new("boss");

async fn token(caller: &Cluster, identity: &str) -> u64 {
    caller.entity(PROBE, identity).timeout(seconds(30)).call(Order::Token).await.unwrap().parse().unwrap()
}

async fn until_status(observer: &Cluster, member: &Cluster, status: Status, limit: u64) {
    let has_status =
        |topology: &ractor_kube::Topology| topology.member(member.id().unwrap()).unwrap().status() == status;
    observer.wait_for(has_status, seconds(limit)).await.unwrap();
}

fn cut_off(fixture: &Fixture, pod: &Pod) {
    fixture.kubernetes.partition([pod]);
    pod.break_api(Fault::Down);
}

/// Three hosts that are also candidates for a singleton, which the first one holds.
async fn candidates(fixture: &Fixture) -> Vec<(Pod, Cluster)> {
    let mut members = Vec::new();
    for name in ["a", "b", "c"] {
        let pod = fixture.kubernetes.add_pod(name);
        // Each has a journal of its own, since a suspended term still exists.
        let boss = move |_| (Probe::singleton(&Journal::default(), "boss", name), ());
        members.push((pod.clone(), fixture.host(&pod).callable_singleton(BOSS, boss).join().await.unwrap()));
    }
    sleep(seconds(2)).await;
    assert_eq!(members[1].1.singleton(BOSS).call(Order::Note(0)).await.unwrap(), "a");
    members
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_cut_off_is_down_within_five_seconds_stops_in_mid_handler_and_comes_back() {
    let fixture = Fixture::default();
    let members = candidates(&fixture).await;
    let (pod_a, a) = &members[0];
    let (_, b) = &members[1];
    let identity = owned_by(a, "x");
    let untouched = owned_by(b, "x");
    let first = token(b, &identity).await;
    let steady = token(b, &untouched).await;
    b.entity(PROBE, &identity).cast(Order::Sleep(100)).await.unwrap();
    let old =
        fixture.journal.lock().unwrap().activations[&(identity.clone(), a.id().unwrap().into())].clone();
    assert!(old.is_current());

    let began = Instant::now();
    cut_off(&fixture, pod_a);
    until_status(b, a, Status::Down, 5).await;
    let second = token(b, &identity).await;
    assert_ne!(b.singleton(BOSS).call(Order::Note(1)).await.unwrap(), "a");
    assert!(began.elapsed() < seconds(5) && second > first && !old.is_current());
    assert!(a.health().is_live() && a.health().to_string().starts_with("suspended"), "{}", a.health());
    sleep(seconds(60)).await;
    assert!(fixture.journal.lock().unwrap().slept <= 3);

    fixture.kubernetes.heal();
    fixture.kubernetes.repair_api();
    until_status(b, a, Status::Up, 15).await;
    assert!(token(b, &identity).await > second && !old.is_current() && a.health().is_ready());
    assert_eq!(fixture.running(&identity), [a.id().unwrap()]);
    assert_eq!(fixture.journal.lock().unwrap().tokens[&untouched], steady);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_reaches_no_peer_gives_up_its_identities_and_its_term_and_says_why() {
    let fixture = Fixture::default();
    let members = candidates(&fixture).await;
    let (pod_a, a) = &members[0];
    let (_, b) = &members[1];
    let identity = owned_by(a, "x");
    let began = Instant::now();
    let first = token(b, &identity).await;
    fixture.kubernetes.partition([pod_a]);
    until_status(b, a, Status::Aside, 10).await;
    assert!(token(b, &identity).await > first);
    assert_ne!(b.singleton(BOSS).call(Order::Note(1)).await.unwrap(), "a");
    assert!(began.elapsed() < seconds(10) && fixture.running(&identity).len() == 1);
    assert_eq!(fixture.journal.lock().unwrap().orderly_stops, 1, "it had the time to save its state");
    assert!(!a.health().is_ready() && a.health().to_string().contains("cannot reach members that are alive"));
    fixture.kubernetes.heal();
    until_status(b, a, Status::Up, 10).await;
}

#[tokio::test(start_paused = true)]
async fn of_two_members_that_lose_each_other_the_older_carries_on() {
    let fixture = Fixture::default();
    let [(pod_a, a), (_, b)] = fixture.hosts().await;
    let kept = owned_by(&a, "x");
    let moved = owned_by(&b, "x");
    let tokens = [token(&a, &kept).await, token(&a, &moved).await];
    fixture.kubernetes.partition([&pod_a]);
    until_status(&a, &b, Status::Aside, 10).await;
    assert!(
        token(&a, &kept).await == tokens[0] && token(&a, &moved).await > tokens[1] && a.health().is_ready()
    );
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_with_another_secret_is_not_ready_and_harms_nobody() {
    let fixture = Fixture::default();
    let [(_, a), _b] = fixture.hosts().await;
    let odd = fixture.host(&fixture.kubernetes.add_pod("odd")).mesh("other").join().await.unwrap();
    for identity in 0..20 {
        a.entity(PROBE, identity.to_string()).timeout(millis(100)).call(Order::Note(0)).await.unwrap();
        sleep(seconds(3)).await;
    }
    assert_eq!(
        (odd.me().unwrap().status(), odd.me().unwrap().kinds()),
        (Status::Aside, &["probe".to_owned()][..])
    );
    assert!(!odd.health().is_ready() && odd.health().to_string().contains("check the secret"));
}

#[tokio::test(start_paused = true)]
async fn members_with_no_mesh_are_no_lost_peers_in_an_outage() {
    let fixture = Fixture::default();
    let mut plain = Vec::new();
    for name in ["x", "y", "z"] {
        plain.push(Cluster::builder("shop").local(&fixture.kubernetes.add_pod(name)).join().await.unwrap());
    }
    let [(_, a)] = fixture.hosts().await;
    let first = token(&a, "x").await;
    fixture.kubernetes.break_api(Fault::Down);
    sleep(seconds(30)).await;
    assert_eq!(token(&a, "x").await, first);
}

#[tokio::test(start_paused = true)]
async fn entities_keep_their_state_through_a_short_loss_of_links_during_an_outage() {
    let fixture = Fixture::default();
    let [(pod_a, a), (_, b), _c] = fixture.hosts().await;
    let identity = owned_by(&a, "x");
    let first = token(&b, &identity).await;
    fixture.kubernetes.break_api(Fault::Down);
    fixture.kubernetes.partition([&pod_a]);
    sleep(seconds(20)).await;
    assert!(!a.health().is_ready());
    fixture.kubernetes.heal();
    sleep(seconds(5)).await;
    assert_eq!((token(&b, &identity).await, a.health().is_ready()), (first, true));
}

#[tokio::test(start_paused = true)]
async fn with_a_limit_an_outage_suspends_the_entities_until_it_is_over() {
    let fixture = Fixture::default();
    let a =
        fixture.host(&fixture.kubernetes.add_pod("a")).api_outage_limit(seconds(15)).join().await.unwrap();
    let first = token(&a, "x").await;
    sleep(seconds(31)).await;
    fixture.kubernetes.break_api(Fault::Down);
    sleep(seconds(9)).await;
    assert_eq!(token(&a, "x").await, first);
    sleep(seconds(6)).await;
    assert!(a.entity(PROBE, "x").call(Order::Token).await.is_err() && !a.health().is_ready());
    fixture.kubernetes.repair_api();
    assert_eq!(token(&a, "x").await, first);
}

#[tokio::test(start_paused = true)]
async fn each_member_is_waited_for_by_its_own_failover_time() {
    for (failover, least) in [(2, 1), (30, 20)] {
        let fixture = Fixture::default();
        let [(_, a), _b] = fixture.hosts().await;
        let pod = fixture.kubernetes.add_pod("c");
        let c = fixture.host(&pod).failover_time(seconds(failover)).join().await.unwrap();
        let identity = owned_by(&c, "x");
        let began = Instant::now();
        let first = token(&a, &identity).await;
        cut_off(&fixture, &pod);
        until_status(&a, &c, Status::Down, failover).await;
        assert!(token(&a, &identity).await > first && began.elapsed() > seconds(least));
        assert_eq!(fixture.running(&identity).len(), 2, "the old one is suspended");
    }
    let fixture = Fixture::default();
    let error =
        fixture.host(&fixture.kubernetes.add_pod("a")).failover_time(millis(999)).join().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("failover_time is 999ms"));
}

#[tokio::test(start_paused = true)]
async fn a_member_stands_aside_on_request_stays_ready_and_comes_back() {
    let fixture = Fixture::default();
    let members = candidates(&fixture).await;
    let a = &members[0].1;
    let b = &members[1].1;
    let identity = owned_by(a, "x");
    let first = token(a, &identity).await;
    a.stand_aside().await.unwrap();
    assert!(fixture.running(&identity).is_empty() && fixture.journal.lock().unwrap().orderly_stops == 1);
    assert!(a.health().is_ready() && a.me().unwrap().status() == Status::Aside);
    let second = token(a, &identity).await;
    assert_ne!(a.singleton(BOSS).call(Order::Note(1)).await.unwrap(), "a");
    a.come_back().await.unwrap();
    assert!(first < second && second < token(b, &identity).await);
    assert_eq!(fixture.running(&identity), [a.id().unwrap()]);

    fixture.kubernetes.break_api(Fault::Down);
    assert_eq!(a.stand_aside().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(
        b.entity(PROBE, &identity).call(Order::Note(0)).await.as_deref().ok(),
        a.id(),
        "nobody else can"
    );
}

#[tokio::test(start_paused = true)]
async fn a_preview_owns_nothing_from_its_join_until_it_comes_back() {
    let fixture = Fixture::default();
    let [(_, a)] = fixture.hosts().await;
    let mut events = a.events();
    let preview = fixture.host(&fixture.kubernetes.add_pod("preview")).stand_aside().join().await.unwrap();
    let plain =
        Cluster::builder("shop").kind("other").stand_aside().local(&fixture.kubernetes.add_pod("plain"));
    let plain = plain.join().await.unwrap();
    assert_eq!(preview.entity(PROBE, "x").call(Order::Note(0)).await.as_deref().ok(), a.id());
    assert!(preview.health().is_ready() && plain.health().is_ready());
    while let Some(Some(event)) = futures::FutureExt::now_or_never(events.recv()) {
        assert!(event.member().is_none_or(|it| it.pod() == "p0" || it.status() == Status::Aside), "{event}");
    }
    for member in [&preview, &plain] {
        member.come_back().await.unwrap();
        until_status(&a, member, Status::Up, 1).await;
    }
    plain.stand_aside().await.unwrap();
    assert_eq!(plain.topology().owner("other", "x"), None);
}

#[tokio::test(start_paused = true)]
async fn members_that_all_leave_at_once_keep_their_leases_until_their_entities_have_stopped() {
    let fixture = Fixture::default();
    let members: [_; 3] = fixture.hosts().await;
    let slow = owned_by(&members[0].1, "x");
    members[0].1.entity(PROBE, &slow).call(Order::Note(0)).await.unwrap();
    members[0].1.entity(PROBE, &slow).cast(Order::Sleep(4)).await.unwrap();
    futures::future::try_join_all(members.iter().map(|(_, member)| member.leave())).await.unwrap();
    let record = fixture.journal.lock().unwrap();
    assert_eq!((record.slept, record.orderly_stops), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn tokens_go_on_growing_after_the_loss_of_every_member() {
    let fixture = Fixture::default();
    let mut last = 0;
    for _ in 0..3 {
        let [(pod, a)] = fixture.hosts().await;
        let next = token(&a, "x").await;
        assert!(std::mem::replace(&mut last, next) < next && i64::try_from(next).is_ok());
        pod.crash().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stands_aside_and_reaches_nobody_is_not_ready_and_does_not_come_back() {
    let fixture = Fixture::default();
    let [(_, a), _b] = fixture.hosts().await;
    let pod = fixture.kubernetes.add_pod("preview");
    let preview = fixture.host(&pod).stand_aside().join().await.unwrap();
    let mut tokens = Vec::new();
    for identity in 0..10 {
        tokens.push(token(&a, &identity.to_string()).await);
    }
    fixture.kubernetes.partition([&pod]);
    sleep(seconds(10)).await;
    assert!(!preview.health().is_ready());
    assert_eq!(preview.come_back().await.unwrap_err().kind(), ErrorKind::Timeout);
    for (identity, before) in tokens.into_iter().enumerate() {
        assert_eq!(token(&a, &identity.to_string()).await, before);
    }
    fixture.kubernetes.heal();
    preview.come_back().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_to_stand_aside_that_fails_names_the_cause() {
    let fixture = Fixture::default();
    let [(pod, a), _b] = fixture.hosts().await;
    pod.break_api(Fault::Down);
    assert!(a.stand_aside().await.unwrap_err().to_string().contains("API server"));
    let began = Instant::now();
    let (overtaken, _) =
        tokio::join!(biased; async { (a.stand_aside().await, began.elapsed()) }, a.come_back());
    assert!(overtaken.0.unwrap_err().to_string().contains("a later request") && overtaken.1 < seconds(1));
}

#[test]
fn a_blocked_port_is_on_the_record_in_time_whenever_another_cause_was_written_before() {
    for_each_seed(24, |random| {
        let delay = millis(random.u64(..1000));
        let offset = millis(random.u64(3000..7000));
        paused_runtime().block_on(async {
            let fixture = Fixture::default();
            let [(_, observer), _b, _c, (blocked, _d)] = fixture.hosts().await;
            let misfit = fixture.kubernetes.add_pod("misfit");
            sleep(delay).await;
            let began = Instant::now();
            fixture.kubernetes.partition([&blocked, &misfit]);
            sleep(offset).await;
            let _misfit = fixture.host(&misfit).mesh("another secret").join().await.unwrap();
            // This leaves `doctor` two of its ten seconds.
            tokio::time::sleep_until(began + seconds(8)).await;
            let report = serde_json::to_value(observer.report()).unwrap();
            let entry = report["members"].as_array().unwrap().iter().find(|it| it["pod"] == "p3").unwrap();
            let faults = entry["cannotReach"].as_array().unwrap();
            assert_eq!(faults.iter().filter(|it| it["cause"] == "silent").count(), 3, "{entry}");
        });
    });
}
