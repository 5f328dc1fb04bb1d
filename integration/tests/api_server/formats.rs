//! Protobuf and JSON from the real server give the same members.

use std::sync::Arc;

use integration::{
    proxy::{Action, Proxy},
    *,
};
use ractor_kube::{Cluster, Status};
use serde_json::json;

use crate::seconds;

/// An observer behind a proxy that does this with each request.
async fn observer(bed: &Bed, action: Action) -> (Cluster, Proxy) {
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    proxy.rule(move |_| action.clone());
    (bed.builder("").client(proxy.client()).observe().await.unwrap(), proxy)
}

async fn observers(bed: &Bed) -> [(Cluster, Proxy); 2] {
    [observer(bed, Action::Pass).await, observer(bed, Action::Rewrite(Arc::new(|line| line))).await]
}

#[tokio::test]
async fn both_formats_give_the_same_member_for_the_same_pod_in_a_watch_and_in_a_list() {
    let bed = Bed::real().await;
    let watching = observers(&bed).await;
    for pod in ["unready", "terminating", "crashed", "restarted", "finished", "deleted", "dual"] {
        bed.peer(pod).await;
    }
    bed.set_ready("unready", false).await;
    bed.delete("terminating", 600).await;
    bed.exit("crashed", false).await;
    bed.exit("restarted", true).await;
    bed.report("finished", json!({"phase": "Succeeded"})).await;
    bed.delete("deleted", 0).await;
    bed.report("dual", json!({"podIPs": [{"ip": "127.0.0.1"}, {"ip": "fd00::1"}]})).await;
    bed.peer_with("damaged", "{购").await;
    bed.pod_behind_proxy("sidecar").await;
    let _member = bed.builder("sidecar").container("app").kinds(["购物\n\""]).join().await.unwrap();
    bed.exit_of("sidecar", "proxy", true).await;
    bed.peer("last").await;

    let listing = observers(&bed).await;
    let mut views = Vec::new();
    for (cluster, _) in watching.iter().chain(&listing) {
        let topology = cluster.wait_for(|it| it.member("last").is_some(), PATIENCE).await.unwrap();
        let mut members = Vec::from_iter(topology.members().cloned());
        members.sort_by_key(|member| member.pod().to_owned());
        views.push((members, Vec::from_iter(cluster.non_members().iter().map(|it| it.to_string()))));
    }
    assert!(views.iter().all(|view| *view == views[0]), "{views:#?}");
    let members = views[0].0.iter().map(|it| (it.pod(), it.status(), it.addresses().count()));
    let expected = [
        ("dual", Status::Up, 2),
        ("last", Status::Up, 1),
        ("sidecar", Status::Up, 1),
        ("terminating", Status::Leaving, 1),
        ("unready", Status::NotReady, 1),
    ];
    assert_eq!(Vec::from_iter(members), expected);
    for verb in ["list", "watch"] {
        let [protobuf, json] = watching.each_ref().map(|(_, proxy)| proxy.formats(verb).concat());
        assert!(protobuf.contains("protobuf") && json.contains("json") && !json.contains("protobuf"));
    }
}
