//! Entities and singletons, in `deploy/example` as it stands.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use integration::{ensure, eventually, http};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::space::*;

async fn deploy(namespace: &'static str, replicas: usize) -> Space {
    let space = Space::alone(namespace).await;
    space.kubectl("create secret generic counter --from-literal cookie=hunter2").await;
    space.kubectl("apply -k deploy/singletons").await;
    space.kubectl("apply -k deploy/example").await;
    space.kubectl(&format!("scale deployment/counter --replicas {replicas}")).await;
    linked(&space, replicas).await;
    space
}

/// A request that the API server passes on, to `pods/NAME` or `services/NAME`.
async fn ask(space: &Space, to: &str, method: &str, path: &str) -> Result<Value, String> {
    http::json(&space.client, method, &space.path(&format!("{to}:8080/proxy{path}")), &Value::Null).await
}

async fn has_metric(space: &Space, pod: &Value, metric: &str, value: usize) -> Result<(), String> {
    let text =
        http::send(&space.client, "GET", &space.path(&format!("pods/{}:8080/proxy/metrics", name(pod))), "")
            .await
            .1;
    ensure(text.lines().any(|line| line == format!("ractor_kube_{metric} {value}")), (metric, value, text))
}

/// Waits until there are `count` pods, all up and linked to each other.
async fn linked(space: &Space, count: usize) -> Vec<Value> {
    eventually(SLOW, async || {
        let pods = space.pods("counter").await?;
        ensure(pods.len() == count, pods.len())?;
        for pod in &pods {
            has_metric(space, pod, "members{cluster=\"shop\",status=\"up\"}", count).await?;
            has_metric(space, pod, "links{cluster=\"shop\"}", count - 1).await?;
        }
        Ok(pods)
    })
    .await
}

#[tokio::test]
async fn a_rolling_update_of_five_pods_under_load_fails_no_call() {
    let (space, done) = (deploy("update", 5).await, Cell::new(false));
    let load = (0..4).map(async |caller| {
        let (mut last, mut calls) = (BTreeMap::<_, Value>::new(), 0);
        while !done.get() {
            let path = format!("/counters/{caller}-{}", calls % 10);
            let answer = ask(&space, "services/counter", "POST", &path).await.unwrap();
            let same = last.get(&path).filter(|last| last["pod"] == answer["pod"] && answer["count"] != 1);
            assert_eq!(
                answer["count"],
                same.map_or(1, |last| last["count"].as_u64().unwrap() + 1),
                "{last:?}"
            );
            last.insert(path, answer);
            calls += 1;
            sleep(Duration::from_millis(20)).await;
        }
        calls
    });
    let update = async {
        space.kubectl("rollout restart deployment/counter").await;
        space.kubectl("rollout status deployment/counter").await;
        linked(&space, 5).await;
        done.set(true);
    };
    let calls: u32 = tokio::join!(futures::future::join_all(load), update).0.iter().sum();
    println!("measured: {calls} calls during the rolling update, and none failed");
    assert!(calls > 100);
    space.remove().await;
}

/// Adds (`I`) or deletes (`D`) rules on a pod's node that drop its traffic with `others`.
async fn firewall(change: char, pod: &Value, others: &str) {
    let ip = text(&pod["status"]["podIP"]);
    let rules = [(ip, others), (others, ip)]
        .map(|(from, to)| format!("iptables -{change} FORWARD -s {from} -d {to} -j DROP"));
    on_node(text(&pod["spec"]["nodeName"]), &rules.join("\n")).await;
}

#[tokio::test]
async fn a_partition_between_nodes_fails_only_the_calls_across_it_and_heals() {
    let space = deploy("partition", 4).await;
    let pods = linked(&space, 4).await;
    let (near, far): (Vec<_>, Vec<_>) =
        pods.iter().partition(|pod| pod["spec"]["nodeName"] == node("worker"));
    let (caller, mut owners) = (format!("pods/{}", name(near[0])), Vec::new());
    let count = async |identity: usize| ask(&space, &caller, "POST", &format!("/counters/{identity}")).await;
    for identity in 0..40 {
        owners.push(count(identity).await.unwrap()["pod"].clone());
    }
    let across = |identity: usize| far.iter().any(|pod| owners[identity] == name(pod));
    assert!((0..40).any(across));
    let partition = async |change| {
        for (one, other) in near.iter().flat_map(|one| far.iter().map(move |other| (one, other))) {
            firewall(change, one, text(&other["status"]["podIP"])).await;
        }
    };

    partition('I').await;
    eventually(SLOW, async || has_metric(&space, near[0], "links{cluster=\"shop\"}", near.len() - 1).await)
        .await;
    for identity in 0..40 {
        let answer = count(identity).await;
        assert_eq!(
            answer.as_ref().is_err_and(|it| it.contains("no link to its owner")),
            across(identity),
            "{answer:?}"
        );
    }
    partition('D').await;
    for pod in linked(&space, 4).await {
        let log = space.log(name(&pod)).await.unwrap();
        assert!(
            log.contains("is unreachable") && log.contains("reachable again") && !log.contains("member left"),
            "{log}"
        );
    }
    for identity in 0..40 {
        assert_eq!(count(identity).await.unwrap()["count"], if across(identity) { 2 } else { 3 });
    }
    space.remove().await;
}

/// The pod and the token that the Lease names.
async fn term(space: &Space) -> Result<(String, u64), String> {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", space.namespace);
    let lease = &http::json(&space.client, "GET", &path, &Value::Null).await?["items"][0];
    let term: Value = serde_json::from_str(text(&lease["metadata"]["annotations"]["ractor-kube/term"]))
        .map_err(|_| "no term")?;
    Ok((text(&term["pod"]).into(), term["token"].as_u64().unwrap()))
}

#[tokio::test]
async fn the_coordinator_fails_over_after_a_leave_a_crash_a_freeze_and_a_partition() {
    let space = deploy("failover", 3).await;
    let step = Duration::from_millis(20);
    for way in ["a graceful leave", "the report of a crash", "a freeze", "a partition"] {
        let (pods, (holder, token)) =
            (linked(&space, 3).await, eventually(SLOW, async || term(&space).await).await);
        let (mut holder, others): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| name(pod) == holder);
        let holder = holder.remove(0);
        let own = format!("pods/{}", name(&holder));
        eventually(SLOW, async || {
            let annotations = &space.get(&own).await?["metadata"]["annotations"];
            ensure(annotations["controller.kubernetes.io/pod-deletion-cost"] == "1000", annotations)
        })
        .await;

        let mut began = Instant::now();
        match way {
            "a graceful leave" => {
                drop(http::json(&space.client, "DELETE", &space.path(&own), &Value::Null).await.unwrap())
            }
            "a freeze" => signal(&holder, "STOP").await,
            "a partition" => firewall('I', &holder, "0.0.0.0/0").await,
            _ => {
                signal(&holder, "KILL").await;
                while !space.get(&own).await.unwrap()["status"]["containerStatuses"]
                    .to_string()
                    .contains("terminated")
                {
                    assert!(began.elapsed() < SLOW);
                    sleep(step).await;
                }
                began = Instant::now();
            }
        }
        while term(&space).await.unwrap().1 == token {
            assert!(began.elapsed() < SLOW);
            sleep(step).await;
        }
        let took = began.elapsed();
        println!("measured: a new term {took:.2?} after {way}");
        // Not a test of speed: a Lease that runs out takes 8 s at the least, and the others must not wait for that.
        assert_eq!(took > Duration::from_secs(6), way == "a freeze" || way == "a partition");

        match way {
            "a freeze" => signal(&holder, "CONT").await,
            "a partition" => firewall('D', &holder, "0.0.0.0/0").await,
            _ => {}
        }
        for pod in linked(&space, 3).await.iter().chain(&others) {
            let answer = eventually(SLOW, async || {
                ask(&space, &format!("pods/{}", name(pod)), "GET", "/coordinator").await
            })
            .await;
            assert_eq!(answer["token"], token + 1);
        }
    }
    space.remove().await;
}
