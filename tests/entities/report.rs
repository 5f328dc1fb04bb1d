//! What `Cluster::report` and the pod's record tell an operator about actors and topics.

use ractor_kube::Topic;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    clerk::join,
    scripted::{Step::*, *},
    *,
};

fn report(member: &Cluster) -> Value {
    serde_json::to_value(member.report()).unwrap()
}

/// The waits of the pod `a`, as another member reads them from that pod's record.
fn recorded_waits(reader: &Cluster) -> Vec<Value> {
    report(reader)["members"][0]["waits"].as_array().expect("a member has the field").clone()
}

async fn record_of_a(theatre: &Theatre) -> String {
    let pods: kube::Api<k8s_openapi::api::core::v1::Pod> =
        kube::Api::default_namespaced(theatre.kubernetes.client());
    pods.get("a").await.unwrap().metadata.annotations.unwrap()["ractor-kube/member"].clone()
}

/// How often the record changes in this many seconds.
async fn count_writes(theatre: &Theatre, time: u64) -> usize {
    let mut records: Vec<String> = Vec::new();
    for _ in 0..=time {
        records.push(record_of_a(theatre).await);
        sleep(seconds(1)).await;
    }
    records.dedup();
    records.len() - 1
}

#[tokio::test(start_paused = true)]
async fn entities_are_counted_by_state_and_the_ten_longest_waits_come_first() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host_with(&theatre.kubernetes.add_pod("a"), |kind| kind.max_starting(1))]).await;
    a.entity(ENTITY, "idle").call(ping()).await.unwrap();
    a.entity(ENTITY, "later").cast_after(seconds(600), ping()).await.unwrap();
    theatre.diary("slow", |diary| diary.on_start = vec![Sleep(AN_HOUR)]);
    a.entity(ENTITY, "slow").cast(ping()).await.unwrap();
    sleep(seconds(2)).await;
    for identity in identities("behind", 15) {
        a.entity(ENTITY, identity).cast(ping()).await.unwrap();
    }
    sleep(seconds(1)).await;

    let kind = &report(&a)["entities"][0];
    assert_eq!(kind["states"], json!({"running": 1, "dormant": 1, "starting": 1, "awaiting_slot": 15}));
    assert_eq!(kind["delayed"], 1);
    let waits = kind["longestWaits"].as_array().unwrap();
    let hook = "`pre_start` or `post_start` to return";
    assert_eq!(waits[0], json!({"identity": "slow", "state": "starting", "waitsFor": hook, "seconds": 3.0}));
    assert!(waits.len() == 10 && waits[9]["state"] == "awaiting_slot", "{kind}");
}

#[tokio::test(start_paused = true)]
async fn workers_and_callable_singletons_show_their_work() {
    let Scene { a, b, web, .. } = Scene::new(Role::Worker).await;
    for address in [web.worker_on(WORKER, a.id().unwrap()), web.singleton(SINGLETON)] {
        for _ in 0..3 {
            address.cast(vec![Sleep(AN_HOUR)]).await.unwrap();
        }
        address.cast_after(seconds(600), ping()).await.unwrap();
    }
    sleep(seconds(1)).await;

    let busy = report(&a);
    let workers = &busy["workers"][0];
    assert_eq!(["count", "running", "busy"].map(|field| &workers[field]), [1, 1, 1]);
    for kind in [workers, &busy["callableSingletons"][0]] {
        assert!(kind["queued"] == 2 && kind["delayed"] == 1 && kind["states"]["running"] == 1, "{kind}");
        assert_eq!(kind["longestWaits"][0]["waitsFor"], "its handler to return");
    }
    assert_eq!(busy["callableSingletons"][0]["held"], true);
    let idle = report(&b);
    assert!(idle["workers"][0]["busy"] == 0 && idle["callableSingletons"][0]["held"] == false, "{idle}");
}

#[tokio::test(start_paused = true)]
async fn the_hundred_topics_with_the_longest_backlog_show_their_subscribers_and_peers() {
    const LATEST: Topic<u64> = Topic::new("z").capacity(2);
    let theatre = Theatre::new();
    let [a, b] = join([theatre.front("a"), theatre.front("b")]).await;
    let mut subscriptions = Vec::new();
    for name in identities("quiet", 120) {
        subscriptions.push(b.subscribe_to(&Topic::named(name)).await.unwrap());
    }
    for member in [&a, &a, &b] {
        subscriptions.push(member.subscribe_to(&LATEST).await.unwrap());
    }
    for number in 0..5 {
        a.publish(&LATEST, &number).await.unwrap();
    }

    let report = report(&a);
    assert!(report["topicCount"] == 121 && report["topics"].as_array().unwrap().len() == 100, "{report}");
    assert_eq!(
        report["topics"][0],
        json!({"name": "z", "subscribers": 2, "backlog": 4, "missed": 6, "peers": 1, "peerIds": [b.id()]})
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_is_written_once_without_its_identity_and_is_removed_when_the_handler_returns() {
    // After the slow message, the actor either becomes idle or stays busy with quick messages.
    for backlog in [1, 500] {
        let theatre = Theatre::new();
        let [a, web] = join([theatre.host("a"), theatre.front("web")]).await;
        for identity in identities("kim@example.com/", 6) {
            a.entity(ENTITY, &identity).cast(work(100_000, 0)).await.unwrap();
            for _ in 0..backlog {
                a.entity(ENTITY, &identity).cast(work(1000, 1)).await.unwrap();
            }
        }
        let began = Instant::now();
        eventually("the waits", || !recorded_waits(&web).is_empty()).await;
        assert!((seconds(10)..seconds(12)).contains(&began.elapsed()), "{:?}", began.elapsed());
        let [group] = &recorded_waits(&web)[..] else { panic!("the waits are alike") };
        assert!(group["kind"] == "entity" && group["state"] == "running" && group["count"] == 6, "{group}");
        assert_eq!(group["identities"].as_array().unwrap().len(), 4);
        assert!(!record_of_a(&theatre).await.contains("kim"));
        assert_eq!(count_writes(&theatre, 80).await, 0);

        eventually("the end of the waits", || recorded_waits(&web).is_empty()).await;
        assert!(began.elapsed() < seconds(102), "{:?}", began.elapsed());
        assert!(!record_of_a(&theatre).await.contains("waits"));
        assert_eq!(count_writes(&theatre, 100).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_attempts_of_an_actor_that_keeps_failing_are_one_wait() {
    let theatre = Theatre::new();
    theatre.diary("broken", |diary| diary.on_start = vec![Sleep(1500), Fail]);
    let [a, web] = join([theatre.host("a"), theatre.front("web")]).await;
    a.entity(ENTITY, "broken").cast(ping()).await.unwrap();
    eventually("the wait", || !recorded_waits(&web).is_empty()).await;
    assert_eq!(recorded_waits(&web)[0]["state"], "backing_off");
    assert_eq!(count_writes(&theatre, 100).await, 0);
    assert!(report(&a)["entities"][0]["longestWaits"][0]["seconds"].as_f64() > Some(110.0));

    theatre.diary("broken", |diary| diary.on_start.clear());
    eventually("the end of the wait", || recorded_waits(&web).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_singletons_wait_is_recorded_with_no_identity() {
    let scene = Scene::new(Role::Singleton).await;
    for _ in 0..2 {
        scene.actor().cast(vec![Sleep(AN_HOUR)]).await.unwrap();
    }
    eventually("the wait", || !recorded_waits(&scene.web).is_empty()).await;
    let group = &recorded_waits(&scene.web)[0];
    assert!(group["kind"] == "singleton" && group["identities"].is_null(), "{group}");
}

#[tokio::test(start_paused = true)]
async fn waits_that_keep_changing_cause_one_write_in_thirty_seconds() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    for identity in identities("slow", 5) {
        for _ in 0..40 {
            a.entity(ENTITY, &identity).cast(work(17_000, 0)).await.unwrap();
        }
        sleep(seconds(3)).await;
    }
    let writes: usize = count_writes(&theatre, 300).await;
    assert!((5..=14).contains(&writes), "{writes}");
}
