//! Kubernetes' controllers for a Deployment and a StatefulSet, on the stand-in.

use std::time::Duration;

use tokio::{task::JoinHandle, time::Instant};

use crate::*;

/// From a pod's creation until its process starts, and from its deletion until SIGTERM.
const START: Duration = Duration::from_secs(3);
const PRE_STOP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Strategy {
    Rolling { surge: usize, unavailable: usize },
    Recreate,
    StatefulSet,
}

pub const SURGE_OF_ONE: Strategy = Strategy::Rolling { surge: 1, unavailable: 0 };
/// 25% of ten replicas, rounded up and down.
pub const DEFAULT: Strategy = Strategy::Rolling { surge: 3, unavailable: 2 };

struct Replica {
    pod: Pod,
    revision: &'static str,
    joining: Option<JoinHandle<Cluster>>,
    member: Option<Cluster>,
    is_ready: bool,
}

/// Gives the builder for a pod and its revision.
type Build = dyn Fn(&Pod, &str) -> Builder;

pub struct Deployment {
    kubernetes: Kubernetes,
    build: Box<Build>,
    /// Without the labels, placement is that of release 2.
    pub has_labels: bool,
    pub replicas: usize,
    pub strategy: Strategy,
    pub revision: &'static str,
    pods: Vec<Replica>,
    stopping: Vec<JoinHandle<()>>,
    created: usize,
}

impl Deployment {
    /// `build` gets each pod and its revision.
    pub fn new(
        kubernetes: &Kubernetes,
        replicas: usize,
        strategy: Strategy,
        build: impl Fn(&Pod, &str) -> Builder + 'static,
    ) -> Self {
        Self {
            kubernetes: kubernetes.clone(),
            build: Box::new(build),
            has_labels: true,
            replicas,
            strategy,
            revision: "v1",
            pods: Vec::new(),
            stopping: Vec::new(),
            created: 0,
        }
    }

    pub fn count(&self, revision: &str) -> usize {
        self.pods.iter().filter(|replica| replica.revision == revision).count()
    }

    /// Runs the controller until every pod has the revision and is ready. Returns how long that took.
    pub async fn complete(&mut self) -> Duration {
        let is_done = |it: &Self| {
            it.pods.len() == it.replicas
                && it.stopping.is_empty()
                && it.pods.iter().all(|replica| replica.is_ready && replica.revision == it.revision)
        };
        self.run_until(is_done).await
    }

    pub async fn run_until(&mut self, condition: impl Fn(&Self) -> bool) -> Duration {
        let began = Instant::now();
        while !condition(self) {
            assert!(began.elapsed() < seconds(600), "the rollout is stuck");
            self.reconcile();
            self.probe().await;
        }
        began.elapsed()
    }

    /// Runs the kubelets, and the controller too unless the rollout `is_paused`.
    pub async fn run_for(&mut self, time: Duration, is_paused: bool) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            if !is_paused {
                self.reconcile();
            }
            self.probe().await;
        }
    }

    async fn probe(&mut self) {
        sleep(millis(100)).await;
        for replica in &mut self.pods {
            if let Some(joined) = replica.joining.take_if(|joining| joining.is_finished()) {
                replica.member = Some(joined.await.unwrap());
            }
            let is_ready = replica.member.as_ref().is_some_and(|member| member.health().is_ready());
            if std::mem::replace(&mut replica.is_ready, is_ready) != is_ready {
                replica.pod.set_ready(is_ready);
            }
        }
        for stopped in self.stopping.extract_if(.., |task| task.is_finished()).collect::<Vec<_>>() {
            stopped.await.unwrap();
        }
    }

    fn reconcile(&mut self) {
        let (surge, unavailable) = match self.strategy {
            Strategy::Rolling { surge, unavailable } => (surge, unavailable),
            Strategy::Recreate => (0, self.replicas),
            Strategy::StatefulSet => (0, 1),
        };
        while let Some(index) = self.pods.iter().position(|replica| replica.revision != self.revision) {
            let ready = self.pods.iter().filter(|replica| replica.is_ready).count();
            if self.pods[index].is_ready && ready + unavailable <= self.replicas {
                break;
            }
            self.delete(index);
        }
        while self.count(self.revision) > self.replicas {
            self.delete(self.pods.len() - 1);
        }
        let may_create = matches!(self.strategy, Strategy::Rolling { .. }) || self.stopping.is_empty();
        while may_create
            && self.count(self.revision) < self.replicas
            && self.pods.len() < self.replicas + surge
        {
            self.create();
        }
    }

    fn create(&mut self) {
        self.created += 1;
        let mut pod = self.kubernetes.add_pod(&format!("{}-{}", self.revision, self.created));
        if self.has_labels {
            pod = pod.with_revision(self.revision);
        }
        pod.set_ready(false);
        let builder = (self.build)(&pod, self.revision);
        let start = START + millis(fastrand::u64(..1000));
        let joining = tokio::spawn(async move {
            sleep(start).await;
            builder.join().await.unwrap()
        });
        self.pods.push(Replica {
            pod,
            revision: self.revision,
            joining: Some(joining),
            member: None,
            is_ready: false,
        });
    }

    fn delete(&mut self, index: usize) {
        let Replica { pod, joining, member, .. } = self.pods.remove(index);
        joining.inspect(|joining| joining.abort());
        pod.terminate(seconds(30));
        self.stopping.push(tokio::spawn(async move {
            sleep(PRE_STOP).await;
            if let Some(member) = member {
                member.leave().await.unwrap();
            }
            pod.delete();
        }));
    }
}
