//! Placement groups, and the shares of the identities that always run.

use ractor_kube::KeyRule;

use crate::{deployment::*, *};

const ORDER: Kind<Order, String> = Kind::new("order").placement_group("orders", KeyRule::Whole);
const PAYMENT: Kind<Order, String> = Kind::new("payment").placement_group("orders", KeyRule::UpTo('/'));

fn host(journal: &Journal, pod: &Pod, kinds: &[Kind<Order, String>]) -> Builder {
    kinds.iter().fold(Cluster::builder("shop").local(pod).mesh("secret"), |builder, &kind| {
        let journal = journal.clone();
        builder.entity(kind, move |activation| {
            let identity = format!("{} {}", kind.name(), activation.identity());
            let host = activation.cluster().id().unwrap().into();
            (Probe { journal: journal.clone(), identity, host, activation: Some(activation) }, ())
        })
    })
}

async fn caller(fixture: &Fixture) -> Cluster {
    Cluster::builder("shop").local(&fixture.kubernetes.add_pod("caller")).mesh("secret").join().await.unwrap()
}

/// How many of 60 orders run on the same member as their payments. The caller's copies of the kinds name no group.
async fn together(caller: &Cluster) -> usize {
    let host_of = async |kind: &'static str, identity: String| {
        caller.entity(Kind::<Order, String>::new(kind), identity).call(Order::Note(0)).await.unwrap()
    };
    let check = async |n: usize| {
        let order = host_of("order", format!("ö{n}")).await;
        order == host_of("payment", format!("ö{n}/1/x")).await
            && order == host_of("payment", format!("ö{n}")).await
    };
    futures::future::join_all((0..60).map(check)).await.into_iter().filter(|is_together| *is_together).count()
}

/// How many identities of the kind run on each host, in order.
fn shares(fixture: &Fixture, kind: &str) -> Vec<usize> {
    let mut shares: BTreeMap<String, usize> = BTreeMap::new();
    let journal = fixture.journal.lock().unwrap();
    assert_eq!(journal.overlaps, [""; 0]);
    for (_, hosts) in journal.running.iter().filter(|(name, _)| name.starts_with(kind)) {
        hosts.iter().for_each(|host| *shares.entry(host.clone()).or_default() += 1);
    }
    let mut shares: Vec<usize> = shares.into_values().collect();
    shares.sort();
    shares
}

#[tokio::test(start_paused = true)]
async fn entities_of_one_group_share_an_owner_once_a_rollout_has_brought_the_group_and_through_later_rollouts()
 {
    let fixture = Fixture::default();
    let journal = fixture.journal.clone();
    let mut deployment =
        Deployment::new(&fixture.kubernetes, 5, SURGE_OF_ONE, move |pod, revision| match revision {
            "v1" => host(&journal, pod, &[Kind::new("order"), Kind::new("payment")]),
            _ => host(&journal, pod, &[ORDER, PAYMENT]),
        });
    deployment.complete().await;
    let caller = caller(&fixture).await;
    assert!(together(&caller).await < 15);

    deployment.revision = "v2";
    deployment.run_until(|it| it.count("v1") == 2).await;
    together(&caller).await;
    deployment.complete().await;
    assert_eq!(together(&caller).await, 60);
    assert_eq!(shares(&fixture, "order").len(), 5);

    deployment.revision = "v3";
    deployment.run_until(|it| it.count("v2") == 2).await;
    deployment.run_for(seconds(2), true).await;
    assert_eq!(together(&caller).await, 60);
    assert_eq!(fixture.journal.lock().unwrap().overlaps, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_entity_follows_the_identity_of_its_group_that_always_runs() {
    let fixture = Fixture::default();
    let journal = fixture.journal.clone();
    let mut deployment = Deployment::new(&fixture.kubernetes, 6, SURGE_OF_ONE, move |pod, _| {
        host(&journal, pod, &[ORDER, PAYMENT]).keep_running(ORDER, (0..60).map(|n| format!("ö{n}")))
    });
    deployment.complete().await;
    assert_eq!(together(&caller(&fixture).await).await, 60);
    assert_eq!(shares(&fixture, "order"), [10; 6]);
}

/// Row 91.
#[tokio::test(start_paused = true)]
async fn partitions_are_shared_evenly_and_a_rollout_moves_each_once() {
    let fixture = Fixture::default();
    let journal = fixture.journal.clone();
    let mut deployment = Deployment::new(&fixture.kubernetes, 6, SURGE_OF_ONE, move |pod, _| {
        host(&journal, pod, &[PROBE]).keep_running(PROBE, 0..12)
    });
    for (replicas, expected) in
        [(6, &[2; 6][..]), (5, &[2, 2, 2, 3, 3]), (10, &[1, 1, 1, 1, 1, 1, 1, 1, 2, 2])]
    {
        deployment.replicas = replicas;
        deployment.complete().await;
        sleep(seconds(2)).await;
        assert_eq!(shares(&fixture, "probe"), expected);
    }
    let starts = fixture.journal.lock().unwrap().starts;
    deployment.revision = "v2";
    deployment.complete().await;
    assert_eq!(fixture.journal.lock().unwrap().starts, starts + 12);
}

/// Row 90.
#[tokio::test(start_paused = true)]
async fn a_canary_may_add_partitions() {
    let fixture = Fixture::default();
    let mut members = Vec::new();
    for (pod, count) in [("a", 16), ("b", 16), ("c", 16), ("d", 16), ("canary", 32)] {
        let builder = host(&fixture.journal, &fixture.kubernetes.add_pod(pod), &[PROBE]);
        members.push(builder.keep_running(PROBE, 0..count).join().await.unwrap());
    }
    sleep(seconds(2)).await;
    assert_eq!(shares(&fixture, "probe"), [4, 4, 4, 4, 16]);
    for partition in 16..32 {
        let host = members[0].entity(PROBE, partition.to_string()).call(Order::Note(0)).await.unwrap();
        assert_eq!(host, members[4].id().unwrap());
    }
    members[4].leave().await.unwrap();
    sleep(seconds(2)).await;
    assert_eq!(shares(&fixture, "probe"), [4; 4]);
}

#[tokio::test(start_paused = true)]
async fn more_identities_than_a_record_can_list_all_run() {
    let fixture = Fixture::default();
    let join = async |pod: &str| {
        let builder = host(&fixture.journal, &fixture.kubernetes.add_pod(pod), &[PROBE]);
        builder.keep_running(PROBE, 0..2049).join().await.unwrap()
    };
    let _members = tokio::join!(join("a"), join("b"));
    sleep(seconds(10)).await;
    assert_eq!(shares(&fixture, "probe").iter().sum::<usize>(), 2049);
}

#[tokio::test(start_paused = true)]
async fn a_group_with_no_name_fails_the_join() {
    let fixture = Fixture::default();
    let nameless = PROBE.placement_group("", KeyRule::Whole);
    let error =
        host(&fixture.journal, &fixture.kubernetes.add_pod("a"), &[nameless]).join().await.unwrap_err();
    assert!(error.to_string().contains("placement group"), "{error}");
}
