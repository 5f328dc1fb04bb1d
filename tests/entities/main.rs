//! The mesh and entities on the stand-in, on paused time.

mod calls;
mod churn;
mod handover;
mod reentry;
#[path = "../support/mod.rs"]
mod support;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{
    Builder, Cluster, Kind, Request,
    local::{Kubernetes, Pod},
};
use serde::{Deserialize, Serialize};
use support::*;
use tokio::time::sleep;

const PROBE: Kind<Order, String> = Kind::new("probe").idle_timeout(std::time::Duration::from_secs(60));

#[derive(Clone, Serialize, Deserialize)]
enum Order {
    /// Replies with the id of its member.
    Note(u64),
    Sleep(u64),
    Echo {
        text: String,
        times: usize,
    },
    Ignore,
    Panic,
}

/// The recorded starts, stops and messages of all members' entities.
#[derive(Default)]
struct Record {
    running: BTreeMap<String, Vec<String>>,
    overlaps: Vec<String>,
    starts: usize,
    orderly_stops: usize,
    notes: BTreeMap<String, Vec<u64>>,
}

type Journal = Arc<Mutex<Record>>;

struct Probe {
    journal: Journal,
    identity: String,
    host: String,
}

impl Actor for Probe {
    type Msg = Request<Order, String>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        {
            let record = &mut *self.journal.lock().unwrap();
            let hosts = record.running.entry(self.identity.clone()).or_default();
            hosts.push(self.host.clone());
            record.overlaps.extend((hosts.len() > 1).then(|| format!("{} on {hosts:?}", self.identity)));
            record.starts += 1;
        }
        sleep(millis(20)).await;
        if self.identity.starts_with("broken") { Err("no state".into()) } else { Ok(()) }
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (order, reply) = request.into_parts();
        match order {
            Order::Note(number) => {
                self.journal.lock().unwrap().notes.entry(self.identity.clone()).or_default().push(number)
            }
            Order::Sleep(time) => sleep(seconds(time)).await,
            Order::Echo { text, times } => {
                reply.send(text.repeat(times));
                return Ok(());
            }
            Order::Ignore => return Ok(()),
            Order::Panic => panic!("an entity's bug"),
        }
        reply.send(self.host.clone());
        Ok(())
    }

    /// Slow, as saving state is, so that a start that does not wait for it is caught.
    async fn post_stop(&self, _: ActorRef<Self::Msg>, (): &mut ()) -> Result<(), ActorProcessingErr> {
        sleep(millis(300)).await;
        self.journal.lock().unwrap().orderly_stops += 1;
        Ok(())
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if let Some(hosts) = self.journal.lock().unwrap().running.get_mut(&self.identity) {
            hosts.retain(|host| *host != self.host);
        }
    }
}

#[derive(Clone, Default)]
struct Fixture {
    kubernetes: Kubernetes,
    journal: Journal,
}

impl Fixture {
    fn host(&self, pod: &Pod) -> Builder {
        let journal = self.journal.clone();
        Cluster::builder("shop").local(pod).mesh("secret").entity(PROBE, move |activation| {
            let (identity, host) = (activation.identity().into(), activation.cluster().id().unwrap().into());
            (Probe { journal: journal.clone(), identity, host }, ())
        })
    }

    async fn hosts<const N: usize>(&self) -> [(Pod, Cluster); N] {
        let mut hosts = Vec::new();
        for index in 0..N {
            let pod = self.kubernetes.add_pod(&format!("p{index}"));
            hosts.push((pod.clone(), self.host(&pod).join().await.unwrap()));
        }
        sleep(seconds(1)).await;
        hosts.try_into().unwrap()
    }

    fn running(&self, identity: &str) -> Vec<String> {
        let overlaps = self.journal.lock().unwrap().overlaps.clone();
        assert_eq!(overlaps, [""; 0]);
        self.journal.lock().unwrap().running.get(identity).cloned().unwrap_or_default()
    }
}

fn owned_by(owner: &Cluster, prefix: &str) -> String {
    let topology = owner.topology();
    (0..)
        .map(|n| format!("{prefix}{n}"))
        .find(|it| Some(topology.owner("probe", it).unwrap().id()) == owner.id())
        .unwrap()
}
