//! Carries one namespace's pods to the topology actor, and our own pod to the registrar.

use std::sync::Arc;

use super::{Registrar, TopologyHandle};
use crate::{
    Error,
    kubernetes::{Api, RetryBudget, Update, Watcher},
    membership::Pod,
    runtime::Supervisor,
};

#[derive(Clone)]
pub(super) struct PodWatcher {
    pub api: Arc<Api>,
    pub namespace: Arc<str>,
    pub topology: TopologyHandle,
    /// Set only for the namespace of our own pod.
    pub registrar: Option<Arc<Registrar>>,
}

impl PodWatcher {
    /// Returns once the first list has been applied and the watch is open. A supervised actor then goes on watching.
    pub async fn start(self, supervisor: &Supervisor, budget: &mut RetryBudget<'_>) -> Result<(), Error> {
        let mut watcher = self.watcher();
        for update in watcher.sync(budget).await? {
            self.deliver(update).await;
        }
        supervisor.keep_from("watcher", watcher, move |first| self.clone().run(first));
        Ok(())
    }

    fn watcher(&self) -> Watcher<Pod> {
        Watcher::new(self.api.clone(), &self.namespace, self.topology.refreshes())
            .with_get(self.registrar.is_some())
    }

    async fn run(self, first: Option<Watcher<Pod>>) {
        let mut watcher = first.unwrap_or_else(|| self.watcher());
        loop {
            self.deliver(watcher.next().await).await;
        }
    }

    async fn deliver(&self, update: Update<Pod>) {
        let update = Arc::new(update);
        self.topology.apply(&self.namespace, &update).await;
        let Some(registrar) = &self.registrar else { return };
        let own = |pod: &&Pod| pod.name == registrar.pod;
        match &*update {
            Update::Listed { objects, .. } => registrar.observe(objects.iter().find(own)),
            Update::Put(pod) if own(&pod) => registrar.observe(Some(pod)),
            Update::Removed(pod) if own(&pod) => registrar.observe(Some(pod).filter(|pod| pod.deleted)),
            _ => {}
        }
    }
}
