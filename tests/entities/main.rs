//! The mesh and entities on the stand-in, on paused time.

mod broadcast;
mod calls;
mod churn;
mod clerk;
mod clocks;
mod conversions;
mod crowds;
mod cycles;
mod delayed;
mod deployment;
mod deploys;
mod failover;
mod first_calls;
mod grace;
mod groups;
mod handover;
mod headers;
mod jobs;
mod kept;
mod keys;
mod killed;
mod last_hosts;
mod long_handlers;
mod losses;
mod messages;
mod mistakes;
mod neighbours;
mod nested_calls;
#[path = "../support/offered.rs"]
mod offered;
mod outages;
mod overload;
#[path = "../support/placements.rs"]
mod placements;
mod pools;
mod queues;
mod readiness;
mod recovery;
mod reentry;
mod report;
mod rollouts;
mod scripted;
mod singleton_backlog;
mod stand_ins;
mod start_limit;
mod starts;
mod subscribers;
mod successors;
#[path = "../support/mod.rs"]
mod support;
mod tenants;
mod topics;
#[cfg(feature = "opentelemetry_0_33")]
mod traces;
mod unanswered;
mod values;
mod worker;
#[path = "../support/workload.rs"]
mod workload;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{
    Activation, Builder, Cluster, Kind, Request,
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
    /// Sleeps for this many seconds, one at a time.
    Sleep(u64),
    Token,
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
    /// The activations that exist, by identity and member.
    activations: BTreeMap<(String, String), Activation>,
    /// The token of each identity's last start.
    tokens: BTreeMap<String, u64>,
    overlaps: Vec<String>,
    /// The seconds that entities have slept.
    slept: u64,
    starts: usize,
    orderly_stops: usize,
    notes: BTreeMap<String, Vec<u64>>,
}

type Journal = Arc<Mutex<Record>>;

struct Probe {
    journal: Journal,
    identity: String,
    host: String,
    /// `None` for a singleton.
    activation: Option<Activation>,
}

impl Probe {
    fn singleton(journal: &Journal, identity: &str, host: &str) -> Self {
        Self { journal: journal.clone(), identity: identity.into(), host: host.into(), activation: None }
    }

    fn start(&self) {
        let record = &mut *self.journal.lock().unwrap();
        let Self { identity, host, .. } = self;
        // An earlier activation must be gone, unless its member has lost the right to run it.
        let is_suspended = |other: &&String| {
            let earlier = record.activations.get(&(identity.clone(), (*other).clone()));
            earlier.is_some_and(|it| !it.is_current() && !it.cluster().health().is_ready())
        };
        let hosts = record.running.get(identity).into_iter().flatten();
        let others: Vec<_> = hosts.filter(|other| !is_suspended(other)).collect();
        let overlap = (!others.is_empty()).then(|| format!("{identity} starts on {host} beside {others:?}"));
        record.overlaps.extend(overlap);
        record.running.entry(identity.clone()).or_default().push(host.clone());
        record.starts += 1;
        if let Some(activation) = &self.activation {
            record.activations.insert((identity.clone(), host.clone()), activation.clone());
            if record.tokens.insert(identity.clone(), activation.token()) >= Some(activation.token()) {
                record.overlaps.push(format!("{identity} starts on {host} with an old token"));
            }
        }
    }

    /// Stands for a write to a store, which only the latest activation may make.
    fn act(&self) {
        let record = &mut *self.journal.lock().unwrap();
        if self.activation.as_ref().is_some_and(|it| record.tokens[&self.identity] != it.token()) {
            record
                .overlaps
                .push(format!("{} acts on {} after its successor has started", self.identity, self.host));
        }
    }
}

impl Actor for Probe {
    type Msg = Request<Order, String>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        self.start();
        sleep(millis(20)).await;
        self.act();
        if self.identity.starts_with("broken") { Err("no state".into()) } else { Ok(()) }
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (order, reply) = request.into_parts();
        self.act();
        match order {
            Order::Note(number) => {
                self.journal.lock().unwrap().notes.entry(self.identity.clone()).or_default().push(number)
            }
            Order::Sleep(time) => {
                for _ in 0..time {
                    sleep(seconds(1)).await;
                    self.act();
                    self.journal.lock().unwrap().slept += 1;
                }
            }
            Order::Token => {
                reply.send(self.activation.as_ref().unwrap().token().to_string());
                return Ok(());
            }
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
        self.act();
        self.journal.lock().unwrap().orderly_stops += 1;
        Ok(())
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let record = &mut *self.journal.lock().unwrap();
        record.activations.remove(&(self.identity.clone(), self.host.clone()));
        if let Some(hosts) = record.running.get_mut(&self.identity) {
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
            let identity = activation.identity().into();
            let host = activation.cluster().id().unwrap().into();
            (Probe { journal: journal.clone(), identity, host, activation: Some(activation) }, ())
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
