//! The hosts of a trial, and the faults that strike them.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use crate::{
    Builder, Cluster,
    local::{Fault, Kubernetes, Pod},
    store::Memory,
};

const HOSTS: usize = 3;
/// The longest time of a healthy store's request. So a fault often finds a commit under way.
const USUAL_DELAY_MILLIS: u64 = 20;

type MakeHost = dyn Fn(Builder, Memory) -> Builder + Send + Sync;

pub(super) struct Site {
    kubernetes: Kubernetes,
    store: Memory,
    make_host: Box<MakeHost>,
    hosts: Vec<Host>,
    pods: usize,
    random: fastrand::Rng,
    began: Instant,
    pub history: Arc<Mutex<Vec<String>>>,
}

struct Host {
    pod: Pod,
    cluster: Cluster,
    store: Memory,
}

fn member(pod: &Pod) -> Builder {
    Cluster::builder("trial").local(pod).mesh("secret")
}

impl Site {
    pub async fn start(seed: u64, store: Memory, make_host: Box<MakeHost>) -> Self {
        let mut site = Self {
            kubernetes: Kubernetes::new(),
            store,
            make_host,
            hosts: Vec::new(),
            pods: 0,
            random: fastrand::Rng::with_seed(!seed),
            began: Instant::now(),
            history: Arc::default(),
        };
        let pods: Vec<Pod> = (0..HOSTS).map(|_| site.new_pod()).collect();
        site.hosts = join_all(pods.into_iter().map(|pod| site.join(pod))).await;
        site.until_ready().await;
        site
    }

    pub async fn caller(&self) -> Cluster {
        member(&self.kubernetes.add_pod("caller")).join().await.expect("the caller joins")
    }

    fn new_pod(&mut self) -> Pod {
        self.pods += 1;
        self.kubernetes.add_pod(&format!("host-{}", self.pods))
    }

    async fn join(&self, pod: Pod) -> Host {
        let store: Memory = self.store.connection();
        let joined = (self.make_host)(member(&pod), store.clone()).join().await;
        Host { cluster: joined.unwrap_or_else(|error| panic!("a host cannot join: {error}")), pod, store }
    }

    async fn until_ready(&self) {
        for Host { cluster, pod, .. } in &self.hosts {
            let ready = timeout(PATIENCE, async {
                while !cluster.health().is_ready() {
                    sleep(Duration::from_millis(100)).await;
                }
            });
            assert!(ready.await.is_ok(), "{} is not ready: {}", pod.name(), cluster.health());
        }
    }

    /// Returns once the last fault is over, and all hosts are ready.
    pub async fn strike_until(mut self, calmed: CancellationToken) -> Self {
        loop {
            for host in &self.hosts {
                host.store.repair();
                host.store.slow_down(Duration::from_millis(self.random.u64(1..=USUAL_DELAY_MILLIS)));
            }
            let pause: Duration = self.up_to_seconds(3);
            if calmed.run_until_cancelled(sleep(pause)).await.is_none() {
                break;
            }
            if self.random.u8(..3) == 0 {
                self.strike_store().await;
            }
            self.strike_host().await;
        }
        self.hosts.iter().for_each(|host| host.store.repair());
        self.until_ready().await;
        self
    }

    fn up_to_seconds(&mut self, seconds: u64) -> Duration {
        Duration::from_millis(self.random.u64(..seconds * 1000))
    }

    fn note(&self, fault: &str) {
        let line: String = format!("at {:.3?}, {fault}", self.began.elapsed());
        tracing::info!("{line}");
        self.history.lock().push(line);
    }

    /// A slow store and lost answers last through the next fault of a host.
    async fn strike_store(&mut self) {
        let time: Duration = self.up_to_seconds(4);
        let stores = || self.hosts.iter().map(|host| &host.store);
        match self.random.u8(..3) {
            0 => {
                self.note(&format!("the store is out for {time:?}"));
                stores().for_each(Memory::fail);
                sleep(time).await;
                return stores().for_each(Memory::repair);
            }
            1 => {
                self.note(&format!("the store takes {:?} for each request", time / 8));
                stores().for_each(|store| store.slow_down(time / 8));
            }
            _ => {
                self.note("the store loses an answer to each host");
                stores().for_each(|store| store.lose_answers(1));
            }
        }
        sleep(time / 2).await;
    }

    async fn strike_host(&mut self) {
        let Host { pod, cluster, store } = self.hosts.remove(self.random.usize(..HOSTS));
        let name: String = pod.name().into();
        let time: Duration = self.up_to_seconds(8);
        let next: Host = match self.random.u8(..5) {
            0 | 1 => {
                self.note(&format!("{name} is killed"));
                pod.crash().await;
                sleep(time / 4).await;
                pod.restart();
                self.join(pod).await
            }
            2 => {
                self.note(&format!("{name} is replaced"));
                let new_pod: Pod = self.new_pod();
                let new: Host = self.join(new_pod).await;
                pod.terminate(Duration::from_secs(30));
                let _ = cluster.leave().await;
                pod.delete();
                new
            }
            fault => {
                let is_frozen: bool = fault == 3;
                self.note(&format!(
                    "{name} is {} for {time:?}",
                    if is_frozen { "frozen" } else { "cut off" }
                ));
                self.kubernetes.partition([&pod]);
                if is_frozen {
                    pod.break_api(Fault::Silent);
                    store.slow_down(time);
                }
                sleep(time).await;
                self.kubernetes.heal();
                self.kubernetes.repair_api();
                Host { pod, cluster, store }
            }
        };
        self.hosts.push(next);
    }
}
