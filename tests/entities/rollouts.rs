//! Seats: a rollout of ten hosts moves each entity once.
//!
//! Every change of an owner counts as a move, for 10,000 identities. `ENTITIES` says how many of them are running, and get a
//! call and a cast each second.

use std::time::Duration;

use futures::future::join_all;
use ractor_kube::Status;
use tokio::{sync::watch, task::JoinHandle, time::Instant};

use crate::{deployment::*, placements::Placements, *};

#[derive(Debug)]
struct Outcome {
    moves: f64,
    busiest: f64,
}

/// A Deployment that has started, and a caller outside of it.
struct Shop {
    fixture: Fixture,
    deployment: Deployment,
    caller: Cluster,
    placements: Arc<Mutex<Placements>>,
    done: watch::Sender<bool>,
    load: JoinHandle<u64>,
}

fn entities() -> usize {
    std::env::var("ENTITIES").map_or(40, |count| count.trim().parse().unwrap())
}

impl Shop {
    async fn open(replicas: usize, strategy: Strategy, has_labels: bool) -> Self {
        fastrand::seed(26);
        let fixture = Fixture::default();
        let hosts = fixture.clone();
        let mut deployment =
            Deployment::new(&fixture.kubernetes, replicas, strategy, move |pod, _| hosts.host(pod));
        deployment.has_labels = has_labels;
        deployment.complete().await;
        let caller = Cluster::builder("shop")
            .local(&fixture.kubernetes.add_pod("caller"))
            .mesh("secret")
            .join()
            .await
            .unwrap();

        let placements = Placements::follow(&caller, "probe", replicas);
        let (done, is_done) = watch::channel(false);
        let sender = caller.clone();
        let load = tokio::spawn(async move {
            let mut rounds = 0;
            while !*is_done.borrow() {
                for batch in Vec::from_iter(0..entities()).chunks(2500) {
                    let send = async |identity: &usize| {
                        let entity = sender.entity(PROBE, identity.to_string());
                        entity.cast(Order::Note(rounds)).await.unwrap();
                        entity.call(Order::Token).await.unwrap();
                    };
                    join_all(batch.iter().map(send)).await;
                }
                rounds += 1;
                sleep(seconds(1)).await;
            }
            rounds
        });
        sleep(seconds(2)).await;
        Self { fixture, deployment, caller, placements, done, load }
    }

    async fn roll_to(&mut self, revision: &'static str) -> Duration {
        self.deployment.revision = revision;
        self.deployment.complete().await
    }

    fn hosts(&self) -> usize {
        self.caller.topology().hosts("probe").count()
    }

    /// Checks that every pod has become a host, and that no call has failed, no cast is lost and nothing has overlapped.
    async fn close(self, what: &str) -> Outcome {
        sleep(seconds(2)).await;
        assert_eq!(self.hosts(), self.caller.topology().len() - 1);
        self.done.send_replace(true);
        let rounds = self.load.await.unwrap();
        let journal = self.fixture.journal.lock().unwrap();
        assert_eq!(journal.overlaps, [""; 0]);
        assert_eq!(journal.notes.len(), entities());
        assert!(journal.notes.values().all(|notes| notes.iter().copied().eq(0..rounds)));
        assert_eq!(journal.starts - entities(), journal.orderly_stops);
        let placements = self.placements.lock().unwrap();
        assert!(!placements.had_no_host);
        let outcome = Outcome { moves: placements.moves(), busiest: placements.busiest };
        println!(
            "measured: {what}: {outcome:.2?}, {:.2} restarts",
            journal.orderly_stops as f64 / entities() as f64
        );
        outcome
    }
}

/// Compares a rollout with the same rollout under the placement of release 2.
async fn assert_moves(what: &str, strategy: Strategy, most_moves: f64) {
    let mut plain = Shop::open(10, strategy, false).await;
    let plain_time = plain.roll_to("v2").await;
    let plain = plain.close(&format!("{what}, no seats, {plain_time:.1?}")).await;
    let mut shop = Shop::open(10, strategy, true).await;
    let time = shop.roll_to("v2").await;
    let Outcome { moves, busiest } = shop.close(&format!("{what}, {time:.1?}")).await;
    assert!(plain.moves > 1.6 && (1.0..=most_moves).contains(&moves));
    assert!(busiest <= 1.5 && time <= plain_time * 3 / 2);
}

#[tokio::test(start_paused = true)]
async fn a_rollout_with_a_surge_of_one_moves_each_entity_once() {
    assert_moves("a surge of one", SURGE_OF_ONE, 1.01).await;
}

#[tokio::test(start_paused = true)]
async fn a_rollout_with_the_default_strategy_moves_each_entity_once() {
    assert_moves("the default strategy", DEFAULT, 1.05).await;
}

#[tokio::test(start_paused = true)]
async fn a_rollout_with_no_surge_moves_each_entity_once() {
    assert_moves("no surge", Strategy::Rolling { surge: 0, unavailable: 1 }, 1.01).await;
}

/// The first pod has no successor while it runs, and the last pod has no predecessor left.
#[tokio::test(start_paused = true)]
async fn a_stateful_set_moves_most_entities_once() {
    assert_moves("a StatefulSet", Strategy::StatefulSet, 1.25).await;
}

#[tokio::test(start_paused = true)]
async fn a_rollout_that_is_paused_and_then_rolled_back_moves_only_the_replaced_hosts_entities() {
    let mut shop = Shop::open(10, SURGE_OF_ONE, true).await;
    shop.deployment.revision = "v2";
    shop.deployment.run_until(|it| it.count("v1") == 7).await;
    shop.deployment.run_for(seconds(40), true).await;
    assert_eq!(shop.hosts(), 11);
    shop.roll_to("v1").await;
    // Three seats go there and back, and the surge pod has had a share of its own.
    assert!(shop.close("a rollback").await.moves < 0.85);
}

#[tokio::test(start_paused = true)]
async fn an_autoscaler_may_act_in_the_middle_of_a_rollout() {
    for replicas in [13, 8] {
        let mut shop = Shop::open(10, SURGE_OF_ONE, true).await;
        shop.deployment.revision = "v2";
        shop.deployment.run_until(|it| it.count("v1") == 5).await;
        shop.deployment.replicas = replicas;
        shop.deployment.complete().await;
        assert!(shop.close(&format!("scaled to {replicas}")).await.moves < 1.3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_scale_up_and_a_scale_down_do_not_wait() {
    let mut shop = Shop::open(3, SURGE_OF_ONE, true).await;
    shop.deployment.replicas = 5;
    shop.deployment.complete().await;
    sleep(millis(10)).await;
    assert_eq!(shop.hosts(), 5);
    shop.deployment.replicas = 2;
    assert!(shop.deployment.complete().await < seconds(2));
    shop.close("scaling").await;
}

#[tokio::test(start_paused = true)]
async fn recreate_does_not_wait_for_pods_that_cannot_come() {
    let fixture = Fixture::default();
    let hosts = fixture.clone();
    let mut deployment =
        Deployment::new(&fixture.kubernetes, 4, Strategy::Recreate, move |pod, _| hosts.host(pod));
    let first_start = deployment.complete().await;
    deployment.revision = "v2";
    assert!(deployment.complete().await < first_start + seconds(2));
}

async fn host_of(fixture: &Fixture, pod: &str, revision: &str) -> (Pod, Cluster) {
    let pod = fixture.kubernetes.add_pod(pod).with_revision(revision);
    let member = fixture.host(&pod).join().await.unwrap();
    sleep(millis(100)).await;
    (pod, member)
}

fn host_pods(member: &Cluster, kind: &str) -> Vec<String> {
    member.topology().hosts(kind).map(|host| host.pod().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_canary_is_ready_at_once_hosts_its_own_kinds_at_once_and_gets_a_share_after_thirty_seconds() {
    let fixture = Fixture::default();
    let (_, old) = host_of(&fixture, "a", "v1").await;
    let pod = fixture.kubernetes.add_pod("b").with_revision("v2");
    let journal = fixture.journal.clone();
    let novelty: Kind<Order, String> = Kind::new("novelty");
    let builder =
        fixture.host(&pod).entity(novelty, move |it| (Probe::singleton(&journal, it.identity(), "b"), ()));
    let canary = builder.join().await.unwrap();
    sleep(seconds(29)).await;
    assert!(canary.health().is_ready() && canary.me().unwrap().status() == Status::Up);
    assert_eq!(host_pods(&old, "probe"), ["a"]);
    assert_eq!(old.entity(novelty, "x").call(Order::Note(1)).await.unwrap(), "b");
    sleep(seconds(2)).await;
    assert_eq!(host_pods(&old, "probe"), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_waits_takes_over_from_a_host_that_crashes_or_stands_aside() {
    for crashes in [true, false] {
        let fixture = Fixture::default();
        let (old_pod, old) = host_of(&fixture, "a", "v1").await;
        let (_, new) = host_of(&fixture, "b", "v2").await;
        if crashes {
            old_pod.crash().await
        } else {
            old.stand_aside().await.unwrap()
        }
        let began = Instant::now();
        assert_eq!(new.entity(PROBE, "x").call(Order::Note(1)).await.unwrap(), new.id().unwrap());
        assert!(began.elapsed() < seconds(5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_whose_successor_never_starts_lingers_for_half_its_grace_period_or_twenty_seconds() {
    for (grace, longest) in [(10, 5), (30, 15), (300, 20)] {
        let fixture = Fixture::default();
        let pod = fixture.kubernetes.add_pod("a").with_revision("v1").with_grace_period(seconds(grace));
        let old = fixture.host(&pod).join().await.unwrap();
        let (_, other) = host_of(&fixture, "b", "v1").await;
        let identity = owned_by(&old, "x");
        let _stuck = fixture.kubernetes.add_pod("c").with_revision("v2");
        pod.terminate(seconds(grace));
        let began = Instant::now();
        let serves = async {
            sleep(seconds(longest - 2)).await;
            assert_eq!(other.entity(PROBE, &identity).call(Order::Note(1)).await.unwrap(), old.id().unwrap());
        };
        let (left, ()) = tokio::join!(old.leave(), serves);
        left.unwrap();
        assert!(began.elapsed() < seconds(longest + 1), "{:?}", began.elapsed());
        assert_eq!(fixture.journal.lock().unwrap().orderly_stops, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_dies_while_it_lingers_fails_over_in_time() {
    let fixture = Fixture::default();
    let (pod, old) = host_of(&fixture, "a", "v1").await;
    let (_, other) = host_of(&fixture, "b", "v1").await;
    let _third = host_of(&fixture, "c", "v1").await;
    let _stuck = fixture.kubernetes.add_pod("d").with_revision("v2");
    let identity = owned_by(&old, "x");
    pod.terminate(seconds(60));
    sleep(seconds(2)).await;
    fixture.kubernetes.partition([&pod]);
    pod.break_api(ractor_kube::local::Fault::Silent);
    sleep(seconds(5)).await;
    let entity = other.entity(PROBE, &identity).timeout(millis(100));
    assert_ne!(entity.call(Order::Note(1)).await.unwrap(), old.id().unwrap());
}

#[tokio::test(start_paused = true)]
async fn after_a_rollout_the_cluster_makes_no_writes() {
    let mut shop = Shop::open(4, SURGE_OF_ONE, true).await;
    shop.roll_to("v2").await;
    sleep(seconds(20)).await;
    let version = async || {
        let request = http::Request::get("/api/v1/namespaces/default/pods").body(Vec::new()).unwrap();
        let list: serde_json::Value = shop.fixture.kubernetes.client().request(request).await.unwrap();
        list["metadata"]["resourceVersion"].as_str().unwrap().to_owned()
    };
    let before = version().await;
    sleep(seconds(120)).await;
    assert_eq!(version().await, before);
}
