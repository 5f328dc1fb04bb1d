//! Membership and singletons on the stand-in, on paused time.

mod handle;
mod outages;
mod simulation;
mod singleton;
mod singleton_simulation;
mod supervision;
#[path = "../support/mod.rs"]
mod support;

use k8s_openapi::api::core::v1::Pod as PodObject;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{
    Builder, Cluster, Event,
    local::{Kubernetes, Pod},
};
use tokio::sync::mpsc;

fn member(pod: &Pod) -> Builder {
    Cluster::builder("shop").kind("cart").local(pod)
}

async fn join(kubernetes: &Kubernetes, name: &str) -> (Pod, Cluster) {
    let pod = kubernetes.add_pod(name);
    let cluster = member(&pod).join().await.unwrap();
    (pod, cluster)
}

fn pods(kubernetes: &Kubernetes) -> kube::Api<PodObject> {
    kube::Api::default_namespaced(kubernetes.client())
}

async fn record(kubernetes: &Kubernetes, name: &str) -> Option<String> {
    pods(kubernetes).get(name).await.unwrap().metadata.annotations?.remove("ractor-kube/member")
}

/// An application's actor, which passes on the events that it gets.
struct Listener(mpsc::UnboundedSender<Event>);

impl Listener {
    async fn spawn() -> (ActorRef<Event>, mpsc::UnboundedReceiver<Event>) {
        let (sender, heard) = mpsc::unbounded_channel();
        (Actor::spawn(None, Self(sender), ()).await.unwrap().0, heard)
    }
}

impl Actor for Listener {
    type Msg = Event;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Event>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Event>, event: Event, (): &mut ()) -> Result<(), ActorProcessingErr> {
        Ok(self.0.send(event)?)
    }
}
