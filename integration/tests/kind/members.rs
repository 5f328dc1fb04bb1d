//! Membership, judged by what every pod of `examples/member` reports.

use integration::{ensure, eventually};
use serde_json::{Value, json};

use crate::space::*;

fn pod_spec(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]
}

/// Deploys `replicas` members of `shop`, after `edit`, and waits until they agree.
async fn deploy(space: &Space, replicas: usize, edit: impl FnOnce(&mut Value)) -> Vec<Value> {
    let mut workload = space.members("shop", replicas).await;
    edit(&mut workload);
    space.apply(&workload).await;
    space.converge("shop", replicas).await
}

/// Gives the first container a writable /tmp.
fn with_scratch(spec: &mut Value) {
    spec["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    spec["containers"][0]["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/tmp"}]);
}

fn spread(workload: &mut Value) {
    pod_spec(workload)["topologySpreadConstraints"] = json!([{
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "shop"}},
    }]);
}

#[tokio::test]
async fn five_replicas_converge_then_scale_to_twenty_and_to_three() {
    let space = Space::alone("scale").await;
    deploy(&space, 5, |_| ()).await;
    space.kubectl("scale deployment/shop --replicas 20").await;
    space.converge("shop", 20).await;
    space.kubectl("scale deployment/shop --replicas 3").await;
    for pod in space.converge("shop", 3).await {
        let events = space.events(name(&pod)).await.unwrap();
        assert_eq!(events.iter().filter(|event| event["reason"] == "graceful").count(), 17);
    }
    space.remove().await;
}

#[tokio::test]
async fn a_rolling_update_replaces_every_member_gracefully() {
    let space = Space::shared("rolling").await;
    let old = deploy(&space, 3, |_| ()).await;
    space.kubectl("rollout restart deployment/shop").await;
    space.kubectl("rollout status deployment/shop").await;
    let mut leaves = 0;
    for pod in space.converge("shop", 3).await {
        assert!(old.iter().all(|old| name(old) != name(&pod)));
        for event in space.events(name(&pod)).await.unwrap().iter().filter(|event| event["event"] == "left") {
            assert_eq!(event["reason"], "graceful");
            leaves += 1;
        }
    }
    assert!(leaves > 0);
    space.remove().await;
}

#[tokio::test]
async fn a_force_deleted_pod_leaves() {
    let space = Space::shared("force").await;
    let pods = deploy(&space, 3, |_| ()).await;
    space.kubectl(&format!("delete pod {} --force", name(&pods[0]))).await;
    space.all_tell(&pods[1..], &pods[0], &["left removed"]).await;
    space.converge("shop", 3).await;
    space.remove().await;
}

#[tokio::test]
async fn a_killed_process_leaves_and_a_new_id_joins_with_no_ghost_between() {
    let space = Space::shared("sigkill").await;
    // The new process is slow to join, so the old record sits on a running pod for a while.
    let pods = deploy(&space, 3, |workload| {
        let command = pod_spec(workload)["containers"][0]["command"].as_array_mut().unwrap();
        command.splice(..0, ["sh", "-c", "sleep 3; exec \"$@\"", "sh"].map(Value::from));
    })
    .await;
    signal(&pods[0], "KILL").await;
    eventually(SLOW, async || {
        let story = space.story(name(&pods[1]), name(&pods[0])).await?;
        ensure(story.concat().contains("left crashedjoined"), story)
    })
    .await;
    space.converge("shop", 3).await;
    for observer in &pods[1..] {
        let events = space.events(name(observer)).await.unwrap();
        let joins: Vec<_> =
            events.iter().filter(|it| it["pod"] == name(&pods[0]) && it["event"] == "joined").collect();
        assert!(joins.len() == 2 && joins[0]["id"] != joins[1]["id"], "{joins:?}");
    }
    space.remove().await;
}

#[tokio::test]
async fn a_crash_loop_beside_a_healthy_sidecar_is_no_member() {
    let space = Space::shared("crashloop").await;
    let pods = deploy(&space, 2, |workload| {
        let spec = pod_spec(workload);
        with_scratch(spec);
        let once = "[ -e /tmp/ran ] && exit 1; touch /tmp/ran; exec \"$@\"";
        spec["containers"][0]["command"].as_array_mut().unwrap().splice(..0, ["sh", "-c", once, "sh"].map(Value::from));
        let sidecar = json!({"name": "a-sidecar", "image": spec["containers"][0]["image"], "command": ["sleep", "9999"]});
        spec["containers"].as_array_mut().unwrap().push(sidecar);
    })
    .await;
    signal(&pods[0], "KILL").await;
    eventually(SLOW, async || {
        let status = &space.get(&format!("pods/{}", name(&pods[0]))).await?["status"];
        ensure(
            status["phase"] == "Running"
                && status["containerStatuses"][1]["restartCount"].as_u64() >= Some(2),
            status,
        )
    })
    .await;
    let story = space.story(name(&pods[1]), name(&pods[0])).await.unwrap();
    assert!(
        story.last().unwrap() == "left crashed" && story.concat().matches("joined").count() == 1,
        "{story:?}"
    );
    space.remove().await;
}

#[tokio::test]
async fn behind_an_injected_proxy_a_member_knows_its_container_and_only_that_ones_exit_counts() {
    let space = Space::shared("injected").await;
    let pods = deploy(&space, 2, |workload| {
        let containers = pod_spec(workload)["containers"].as_array_mut().unwrap();
        containers.insert(
            0,
            json!({"name": "proxy", "image": containers[0]["image"], "command": ["sleep", "9999"]}),
        );
    })
    .await;
    let record = text(&pods[0]["metadata"]["annotations"]["ractor-kube/member"]);
    assert!(record.contains(r#""container":"app""#) && !record.contains("Guessed"), "{record}");

    signal_container(&pods[0], "proxy", "KILL").await;
    eventually(SLOW, async || {
        let pod = space.get(&format!("pods/{}", name(&pods[0]))).await?;
        let proxy = &pod["status"]["containerStatuses"][1];
        ensure(proxy["restartCount"] == 1 && proxy["ready"] == true, proxy)
    })
    .await;
    let now = space.converge("shop", 2).await;
    assert_eq!(now[0]["metadata"]["annotations"], pods[0]["metadata"]["annotations"]);
    assert!(!space.story(name(&pods[1]), name(&pods[0])).await.unwrap().concat().contains("left"));

    signal(&pods[0], "KILL").await;
    eventually(SLOW, async || {
        let story = space.story(name(&pods[1]), name(&pods[0])).await?;
        ensure(story.concat().contains("left crashedjoined"), story)
    })
    .await;
    space.remove().await;
}

#[tokio::test]
async fn a_stateful_pod_that_is_replaced_under_its_name_is_a_new_member() {
    let space = Space::shared("stateful").await;
    let pods = deploy(&space, 2, |workload| workload["kind"] = json!("StatefulSet")).await;
    space.kubectl("delete pod shop-1").await;
    let new = space.converge("shop", 2).await;
    assert_ne!(new[1]["metadata"]["uid"], pods[1]["metadata"]["uid"]);
    assert!(
        space
            .story("shop-0", "shop-1")
            .await
            .unwrap()
            .concat()
            .contains("changed leavingleft gracefuljoined")
    );
    space.remove().await;
}

#[tokio::test]
async fn failing_readiness_changes_the_status_and_not_the_member() {
    let space = Space::shared("readiness").await;
    let pods = deploy(&space, 2, |workload| {
        with_scratch(pod_spec(workload));
        let probe = json!({"exec": {"command": ["test", "!", "-e", "/tmp/ill"]}, "periodSeconds": 1, "timeoutSeconds": 9, "failureThreshold": 1});
        pod_spec(workload)["containers"][0]["readinessProbe"] = probe;
    })
    .await;
    space.kubectl(&format!("exec {} -- touch /tmp/ill", name(&pods[0]))).await;
    space.all_tell(&pods, &pods[0], &["changed not_ready"]).await;
    space.kubectl(&format!("exec {} -- rm /tmp/ill", name(&pods[0]))).await;
    space.all_tell(&pods, &pods[0], &["changed not_ready", "changed up"]).await;
    space.remove().await;
}

#[tokio::test]
async fn a_frozen_nodes_member_is_not_ready_then_leaving_then_gone() {
    let space = Space::alone("frozen").await;
    let frozen = node("worker2");
    let mut pods = deploy(&space, 2, |workload| {
        spread(workload);
        // The defaults would make this take six minutes.
        let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2});
        (pod_spec(workload)["tolerations"], pod_spec(workload)["terminationGracePeriodSeconds"]) = (json!([toleration]), json!(4));
    })
    .await;
    let victim = pods.remove(pods.iter().position(|pod| pod["spec"]["nodeName"] == frozen).unwrap());
    run("docker", &["pause", &frozen], "").await.unwrap();
    space.all_tell(&pods, &victim, &["changed not_ready", "changed leaving", "left expired"]).await;
    assert!(
        space.get(&format!("pods/{}", name(&victim))).await.is_ok(),
        "the dead node never removed its pod"
    );
    run("docker", &["unpause", &frozen], "").await.unwrap();
    space.converge("shop", 2).await;
    eventually(SLOW, async || {
        let taints = space.kubectl(&format!("get node {frozen} -o jsonpath={{.spec.taints}}")).await;
        ensure(taints.is_empty(), taints)
    })
    .await;
    space.remove().await;
}

#[tokio::test]
async fn a_restart_of_the_api_server_removes_nobody() {
    let space = Space::alone("restart").await;
    let pods = deploy(&space, 3, |_| ()).await;
    on_node(&node("control-plane"), "pkill -KILL -x kube-apiserver").await;
    for pod in &pods {
        eventually(SLOW, async || ensure(space.log(name(pod)).await?.contains("\"stale\""), "not stale yet"))
            .await;
    }
    space.kubectl("scale deployment/shop --replicas 4").await;
    for pod in space.converge("shop", 4).await {
        assert!(!space.log(name(&pod)).await.unwrap().contains("\"left\""));
    }
    space.remove().await;
}

#[tokio::test]
async fn two_clusters_in_one_namespace_stay_apart() {
    let space = Space::shared("apart").await;
    space.apply(&space.members("bank", 2).await).await;
    deploy(&space, 2, |_| ()).await;
    space.converge("bank", 2).await;
    space.converge("shop", 2).await;
    space.remove().await;
}

#[tokio::test]
async fn host_network_works_with_pod_name_and_says_so_without() {
    let space = Space::shared("hostnetwork").await;
    let mut nameless = space.members("bank", 1).await;
    (pod_spec(&mut nameless)["hostNetwork"], pod_spec(&mut nameless)["containers"][0]["env"]) =
        (json!(true), json!([]));
    space.apply(&nameless).await;
    let pods = deploy(&space, 2, |workload| pod_spec(workload)["hostNetwork"] = json!(true)).await;
    assert!(pods.iter().all(|pod| pod["status"]["podIP"] == pod["status"]["hostIP"]));
    eventually(SLOW, async || {
        let log = space.log(name(space.pods("bank").await?.first().ok_or("no pod")?)).await?;
        ensure(log.contains("error: cannot get pods") && log.contains("Set POD_NAME"), log)
    })
    .await;
    space.remove().await;
}
