//! Durable entities on the stand-in and the store in memory, on paused time.

mod account;
mod admission;
mod agent;
mod failures;
mod jobs;
mod keys;
mod messages;
mod moves;
#[path = "../support/offered.rs"]
mod offered;
mod outages;
mod overload;
mod reminders;
mod resends;
mod rows;
mod simulation;
mod stores;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "the other test programs use the rest")]
mod support;
mod turns;
mod versions;
mod wrappers;

use std::sync::{Arc, Mutex};

use account::*;
use ractor_kube::{
    Builder, CallError, CallErrorKind, Cluster,
    local::{Kubernetes, Pod},
    store::Memory,
};
use support::*;
use tokio::time::{Instant, sleep};

#[derive(Clone, Default)]
struct Bank {
    kubernetes: Kubernetes,
    store: Memory,
    dead_letters: Arc<Mutex<Vec<String>>>,
    outside: agent::Outside,
}

/// A member, and its own connection to the store.
struct Host {
    pod: Pod,
    cluster: Cluster,
    store: Memory,
}

impl Bank {
    fn member(&self, pod: &Pod) -> Builder {
        Cluster::builder("bank").local(pod).mesh("secret")
    }

    fn builder(&self, pod: &Pod, store: Memory) -> Builder {
        let dead_letters = self.dead_letters.clone();
        self.member(pod).store(store).durable(ACCOUNT, Teller).on_dead_letter(move |letter| {
            assert!(letter.may_have_been_delivered());
            dead_letters.lock().unwrap().push(letter.to_string());
        })
    }

    async fn host(&self, name: &str) -> Host {
        self.host_with(name, |builder| builder).await
    }

    async fn host_with(&self, name: &str, more: impl FnOnce(Builder) -> Builder) -> Host {
        let pod = self.kubernetes.add_pod(name);
        let store = self.store.connection();
        let cluster = more(self.builder(&pod, store.clone())).join().await.unwrap();
        eventually(|| cluster.health().is_ready()).await;
        Host { pod, cluster, store }
    }

    /// A host that runs agents too.
    async fn agency(&self, name: &str) -> Host {
        self.host_with(name, |builder| self.outside.add_agents(builder)).await
    }

    async fn caller(&self) -> Cluster {
        self.member(&self.kubernetes.add_pod("caller")).join().await.unwrap()
    }

    /// A cluster on another Kubernetes, with the same rows.
    fn elsewhere(&self) -> Self {
        Self { store: self.store.clone(), ..Self::default() }
    }
}

async fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + seconds(60);
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        sleep(millis(10)).await;
    }
}

async fn deposit(cluster: &Cluster, account: &str, cents: i64) -> Result<i64, CallError> {
    cluster.entity(ACCOUNT, account).call(Deposit(cents)).await
}

async fn balance(cluster: &Cluster, account: &str) -> i64 {
    cluster.entity(ACCOUNT, account).call(Balance).await.unwrap()
}

fn owned_by(owner: &Cluster) -> String {
    let topology = owner.topology();
    let is_owned = |name: &String| Some(topology.owner(ACCOUNT.name(), name).unwrap().id()) == owner.id();
    (0..).map(|number| format!("account-{number}")).find(is_owned).unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, CallError>, kind: CallErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
