//! Carries one namespace's pods to the topology actor, and our own pod to the registrar.

use std::sync::Arc;

use super::{Provider, topology_actor::Feed};
use crate::{
    Error,
    kubernetes::{Follower, Patience, Update},
    membership::Pod,
};

pub(super) struct Watcher {
    provider: Arc<Provider>,
    namespace: Arc<str>,
    feed: Feed,
    follower: Follower<Pod>,
}

impl Watcher {
    fn new(provider: Arc<Provider>, namespace: &str, feed: Feed) -> Self {
        let follower = provider.follower(namespace, provider.refresh.subscribe());
        Self { provider, namespace: namespace.into(), feed, follower }
    }

    /// Returns once the first list is in and the watch is open, and leaves an actor watching.
    pub async fn start(
        provider: &Arc<Provider>,
        namespace: &str,
        feed: &Feed,
        patience: &mut Patience<'_>,
    ) -> Result<(), Error> {
        let mut watcher = Self::new(provider.clone(), namespace, feed.clone());
        let mut open = false;
        while !open {
            if let Some(update) = patience.attempt(watcher.follower.step()).await? {
                open = matches!(update, Update::Fresh(_));
                watcher.deliver(update).await;
            }
        }
        let (shared, namespace, feed) = (provider.clone(), namespace.to_owned(), feed.clone());
        provider.supervisor.keep_from("watcher", watcher, move |first| {
            first.unwrap_or_else(|| Self::new(shared.clone(), &namespace, feed.clone())).run()
        });
        Ok(())
    }

    async fn run(mut self) {
        loop {
            let update = self.follower.next().await;
            self.deliver(update).await;
        }
    }

    async fn deliver(&mut self, update: Update<Pod>) {
        let update = Arc::new(update);
        self.feed.send(&self.namespace, &update).await;
        let registrar = self.provider.registrar.as_ref();
        let Some(registrar) = registrar.filter(|registrar| *registrar.namespace == *self.namespace) else {
            return;
        };
        let own = |pod: &&Pod| pod.name == registrar.pod;
        match &*update {
            Update::Listed { objects, .. } => registrar.sight(objects.iter().find(own)),
            Update::Put(pod) if own(&pod) => registrar.sight(Some(pod)),
            Update::Removed(pod) if own(&pod) => registrar.sight(Some(pod).filter(|pod| pod.deleted)),
            _ => {}
        }
    }
}
