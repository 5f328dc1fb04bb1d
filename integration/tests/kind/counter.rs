//! Entities and singletons, in `deploy/example` as it stands.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use integration::{ensure, eventually, http};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::space::*;

async fn deploy(namespace: &'static str, replicas: usize) -> Space {
    let space = Space::alone(namespace).await;
    space.kubectl("create secret generic counter --from-literal cookie=hunter2-hunter2-hunter2").await;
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

const VERBS: [&str; 3] = ["patch", "get", "list"];

/// The requests for pods that members have made so far, by verb. The server counts them by flow schema.
async fn requests(space: &Space) -> [u64; 3] {
    let account = json!({"kind": "ServiceAccount", "serviceAccount": {"name": "ractor-member", "namespace": space.namespace}});
    for verb in VERBS {
        let pods = json!({"verbs": [verb], "apiGroups": [""], "resources": ["pods"], "namespaces": ["*"]});
        let spec = json!({"priorityLevelConfiguration": {"name": "workload-low"}, "rules": [{"subjects": [account], "resourceRules": [pods]}]});
        let metadata = json!({"name": format!("{}-{verb}", space.namespace)});
        space.apply(&json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": metadata, "spec": spec})).await;
    }
    let metrics = space.kubectl("get --raw /metrics").await;
    VERBS.map(|verb| {
        let name = format!(
            "apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{}-{verb}\"",
            space.namespace
        );
        let line = metrics.lines().find(|line| line.starts_with(&name));
        line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    })
}

async fn report_cost(space: &Space, before: [u64; 3], what: &str) {
    let after = requests(space).await;
    let [writes, reads, lists] = [0, 1, 2].map(|verb| after[verb] - before[verb]);
    println!("measured: {what} cost {writes} writes, {reads} reads and {lists} lists of pods");
    assert!(writes > 0);
}

#[tokio::test]
async fn a_paused_nodes_identities_answer_again_long_before_kubernetes_notices() {
    let space = deploy("paused", 4).await;
    let frozen = node("worker2");
    let pods = linked(&space, 4).await;
    let (lost, spared): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod["spec"]["nodeName"] == frozen);
    let caller = format!("pods/{}", name(spared[0]));
    let count = async |identity: usize| ask(&space, &caller, "POST", &format!("/counters/{identity}")).await;
    let before = futures::future::try_join_all((0..24).map(count)).await.unwrap();
    let was_lost = |answer: &Value| lost.iter().any(|pod| answer["pod"] == name(pod));
    assert!(before.iter().any(was_lost) && !before.iter().all(was_lost));
    let requests = requests(&space).await;
    let paused = Cell::new(None::<Instant>);
    let moved = Cell::new(0);

    let load = before.iter().enumerate().map(async |(identity, before)| {
        let mut took = None;
        while moved.get() < 24 {
            let began = paused.get();
            let answer = count(identity).await;
            assert!(
                was_lost(before) || answer.as_ref().is_ok_and(|it| it["token"] == before["token"]),
                "{answer:?}"
            );
            if let (Some(began), Ok(answer), None) = (began, answer, took) {
                assert!(!was_lost(&answer) && answer["token"].as_u64() >= before["token"].as_u64());
                took = Some(began.elapsed());
                moved.set(moved.get() + 1);
            }
            assert!(began.is_none_or(|began| began.elapsed() < SLOW));
            sleep(Duration::from_millis(100)).await;
        }
        took.unwrap()
    });
    let pause = async {
        sleep(Duration::from_secs(1)).await;
        run("docker", &["pause", &frozen], "").await.unwrap();
        paused.set(Some(Instant::now()));
    };
    let took = tokio::join!(futures::future::join_all(load), pause).0.into_iter().max().unwrap();
    println!(
        "measured: {} of 4 members were paused with their node, and all was served after {took:.2?}",
        lost.len()
    );
    report_cost(&space, requests, "the paused node").await;
    let pod = space.get(&format!("pods/{}", name(lost[0]))).await.unwrap();
    assert!(
        pod["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["type"] == "Ready" && it["status"] == "True")
    );

    run("docker", &["unpause", &frozen], "").await.unwrap();
    linked(&space, 4).await;
    space.remove().await;
}

#[tokio::test]
async fn a_rolling_update_of_five_pods_under_load_fails_no_call() {
    let space = deploy("update", 5).await;
    let done = Cell::new(false);
    let before = requests(&space).await;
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
    report_cost(&space, before, "the rolling update").await;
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
async fn after_a_partition_between_nodes_one_side_serves_all_and_the_other_is_not_ready() {
    let space = deploy("partition", 4).await;
    let pods = linked(&space, 4).await;
    let (near, far): (Vec<_>, Vec<_>) =
        pods.iter().partition(|pod| pod["spec"]["nodeName"] == node("worker"));
    let count = async |pod: &Value, identity: usize| {
        ask(&space, &format!("pods/{}", name(pod)), "POST", &format!("/counters/{identity}")).await
    };
    let before =
        futures::future::try_join_all((0..40).map(|identity| count(near[0], identity))).await.unwrap();
    let partition = async |change| {
        for (one, other) in near.iter().flat_map(|one| far.iter().map(move |other| (one, other))) {
            firewall(change, one, text(&other["status"]["podIP"])).await;
        }
    };

    partition('I').await;
    let serving = eventually(SLOW, async || {
        let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        let ready: Vec<_> =
            space.pods("counter").await?.iter().filter(is_ready).map(|pod| name(pod).to_owned()).collect();
        [&near, &far]
            .into_iter()
            .find(|side| side.iter().map(|pod| name(pod)).eq(&ready))
            .ok_or(format!("{ready:?}"))
    })
    .await;
    let is_serving = |answer: &Value| serving.iter().any(|pod| answer["pod"] == name(pod));
    assert!(!before.iter().all(is_serving));
    for (identity, before) in before.iter().enumerate() {
        let answer = count(serving[0], identity).await.unwrap();
        assert!(is_serving(&answer) && answer["count"] == if is_serving(before) { 2 } else { 1 }, "{answer}");
    }
    partition('D').await;
    for pod in linked(&space, 4).await {
        let log = space.log(name(&pod)).await.unwrap();
        assert!(
            log.contains("is unreachable") && log.contains("reachable again") && !log.contains("member left"),
            "{log}"
        );
    }
    for (identity, before) in before.iter().enumerate() {
        assert_eq!(count(near[0], identity).await.unwrap()["pod"], before["pod"]);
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
        let pods = linked(&space, 3).await;
        let (holder, token) = eventually(SLOW, async || term(&space).await).await;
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
        assert!(took < Duration::from_secs(8));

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
