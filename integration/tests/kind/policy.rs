//! `deploy/policy.yaml`, with tokens that are bound to real pods.

use integration::{ensure, eventually, http};
use serde_json::{Value, json};

use crate::space::*;

async fn client(space: &Space, binding: &str) -> kube::Client {
    let mut config = kube::Config::infer().await.unwrap();
    let token = space.kubectl(&format!("create token ractor-member{binding}")).await;
    config.auth_info = serde_json::from_value(json!({"token": token.trim()})).unwrap();
    config.try_into().unwrap()
}

#[tokio::test]
async fn a_member_may_change_only_our_keys_on_its_own_pod_and_only_its_own_terms() {
    let space = Space::shared("policy").await;
    space.kubectl("apply -k deploy/singletons").await;
    space.apply(&space.members("shop", 2).await).await;
    let pods = space.converge("shop", 2).await;
    let bound =
        client(&space, &format!(" --bound-object-kind Pod --bound-object-name {}", name(&pods[0]))).await;
    let unbound = client(&space, "").await;
    let [own, other] = [0, 1].map(|index| space.path(&format!("pods/{}", name(&pods[index]))));
    let refused = async |client, method, path: &str, body: Value, why| {
        let (status, answer) = http::send(client, method, path, &body.to_string()).await;
        ensure(status == 403 && answer.contains(why), (body, answer))
    };

    let cost = json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "5"}}});
    eventually(SLOW, async || refused(&bound, "PATCH", &other, cost.clone(), "only its own pod").await).await;
    refused(&unbound, "PATCH", &own, cost.clone(), "only its own pod").await.unwrap();
    http::json(&bound, "PATCH", &own, &cost).await.unwrap();
    let mut containers = pods[0]["spec"]["containers"].clone();
    containers[0]["image"] = json!("another");
    for patch in [
        json!({"spec": {"containers": containers}}),
        json!({"spec": {"activeDeadlineSeconds": 1}}),
        json!({"metadata": {"labels": {"app": "other"}}}),
        json!({"metadata": {"labels": {"app": null}}}),
        json!({"metadata": {"labels": {"new": "x"}}}),
        json!({"metadata": {"annotations": {"new": "x"}}}),
        json!({"metadata": {"finalizers": ["example.com/stay"]}}),
        json!({"metadata": {"ownerReferences": null}}),
    ] {
        refused(&bound, "PATCH", &own, patch, "only the keys of ractor-kube").await.unwrap();
    }

    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", space.namespace);
    let lease = |name: &str, pod: &Value| {
        let term = json!({"podUid": pod["metadata"]["uid"]}).to_string();
        json!({"metadata": {"name": name, "annotations": {"ractor-kube/term": term}}})
    };
    refused(&bound, "POST", &leases, lease("an-operator", &pods[0]), "only the Leases of ractor-kube")
        .await
        .unwrap();
    refused(&bound, "POST", &leases, lease("ractor-kube-a", &pods[1]), "a term of its own pod")
        .await
        .unwrap();
    http::json(&bound, "POST", &leases, &lease("ractor-kube-a", &pods[0])).await.unwrap();
    http::json(&space.client, "POST", &leases, &lease("ractor-kube-b", &pods[1])).await.unwrap();
    let release = json!({"spec": {"holderIdentity": ""}});
    refused(&bound, "PATCH", &format!("{leases}/ractor-kube-b"), release, "a term of its own pod")
        .await
        .unwrap();
    space.remove().await;
}
