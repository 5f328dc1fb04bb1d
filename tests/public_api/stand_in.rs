//! The stand-in for Kubernetes, and membership and singletons on it.

use std::net::IpAddr;

use futures::FutureExt;
use ractor::Actor;
use ractor_kube::{
    Builder, Cluster, Event, Status,
    local::{Fault, Kubernetes, Pod},
};

use crate::{Collector, SOON, Value, send};

implements!([Clone + Default] for Kubernetes);
implements!([Clone] for Pod);
implements!([Value + Eq + Copy] for Fault);

#[allow(dead_code, reason = "it only has to compile")]
async fn every_signature(ip: IpAddr) {
    let kubernetes: Kubernetes = Kubernetes::new();
    let pods: [Pod; 2] = [kubernetes.add_pod("a"), kubernetes.add_pod_at("b", ip)];
    let _: Pod = kubernetes.add_pod("c").with_grace_period(SOON);
    let _: (kube::Client, &str, IpAddr) = (kubernetes.client(), pods[0].name(), pods[0].ip());
    #[cfg(feature = "cluster")]
    let (): () = kubernetes.encode_all_calls();
    let _: Builder = Cluster::builder("shop").local(&pods[0]);
    let faults = [
        Fault::Down,
        Fault::Silent,
        Fault::Status(500_u16),
        Fault::Forbidden("get"),
        Fault::LateWrites(SOON),
    ];
    let _: [(); 12] = [
        kubernetes.break_api(faults[0]),
        kubernetes.repair_api(),
        kubernetes.expire_watches(),
        kubernetes.partition(&pods),
        kubernetes.partition([&pods[0]]),
        kubernetes.heal(),
        pods[0].set_ready(false),
        send(pods[0].crash()).await,
        pods[0].restart(),
        pods[0].terminate(SOON),
        pods[0].delete(),
        pods[0].break_api(faults[1]),
    ];
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_has_the_present_members_as_soon_as_it_has_subscribed() {
    let cluster = Cluster::builder("shop").local(&Kubernetes::new().add_pod("a")).join().await.unwrap();
    let present = [Event::Joined(cluster.me().unwrap()), Event::Synced];
    let mut events = cluster.events();
    assert_eq!([(); 2].map(|()| events.recv().now_or_never().flatten().unwrap()), present);

    let (sender, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let (actor, _) = Actor::spawn(None, Collector(sender), ()).await.unwrap();
    cluster.subscribe(&actor, |event| event);
    actor.cast(Event::Evicted).unwrap();
    assert_eq!([heard.recv().await.unwrap(), heard.recv().await.unwrap()], present);
}

#[tokio::test(start_paused = true)]
async fn members_agree_on_owners_and_keep_their_view_through_an_outage() {
    let kubernetes = Kubernetes::new();
    let pod_b = kubernetes.add_pod("b");
    let host = |pod: &Pod| Cluster::builder("shop").kind("cart").port(4697).local(pod).join();
    let a = host(&kubernetes.add_pod("a")).await.unwrap();
    let b = host(&pod_b).await.unwrap();

    let view = a.wait_for(|topology| topology.len() == 2, SOON).await.unwrap();
    let owner = view.owner("cart", "user-42").unwrap();
    assert_eq!(Some(owner), b.topology().owner("cart", "user-42"));
    assert!(owner.address().to_string().ends_with(":4697"));

    kubernetes.break_api(Fault::Down);
    pod_b.crash().await;
    assert_eq!(a.wait_for(|topology| topology.is_stale(), SOON).await.unwrap().len(), 2);
    assert!(a.health().is_ready());
    kubernetes.repair_api();
    a.wait_for(|topology| topology.len() == 1, SOON).await.unwrap();
    a.leave().await.unwrap();
    assert!(!a.health().is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_singleton_gets_a_higher_token_after_its_member_has_stood_aside() {
    let (sender, mut tokens) = tokio::sync::mpsc::unbounded_channel();
    let builder = Cluster::builder("shop").singleton("scheduler", move |term| {
        sender.send(term.token()).unwrap();
        (Collector(tokio::sync::mpsc::unbounded_channel().0), ())
    });
    let cluster = builder.local(&Kubernetes::new().add_pod("a")).join().await.unwrap();
    let mut next_token = async || tokio::time::timeout(SOON, tokens.recv()).await.unwrap().unwrap();

    let first = next_token().await;
    let holder = cluster.holder("scheduler").await.unwrap().unwrap();
    assert_eq!((holder.pod(), holder.token()), ("a", first));

    cluster.stand_aside().await.unwrap();
    assert_eq!(cluster.me().unwrap().status(), Status::Aside);
    let report = serde_json::to_value(cluster.report()).unwrap();
    assert_eq!(report["members"][0]["reason"], "requested");

    cluster.come_back().await.unwrap();
    assert!(next_token().await > first);
}
