//! The handle through which the other parts read the view and send their changes to the topology actor.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::{Events, Snapshot, snapshot::Cursor, subscriber::Subscriber};
use crate::{Topology, kubernetes::Update, membership::Pod};

/// A message to the topology actor. The inbox needs no size limit. A watcher waits for each update to be applied, and
/// the other messages come only once for each subscriber and for each link that comes or goes.
pub(super) enum Message {
    Apply(Arc<str>, Arc<Update<Pod>>, oneshot::Sender<()>),
    /// A new subscriber, which has already been told everything that came before the cursor.
    Subscribe(Box<dyn Subscriber>, Cursor),
    #[cfg(feature = "cluster")]
    Reachable(String, bool),
}

#[derive(Clone)]
pub(crate) struct TopologyHandle {
    pub(super) inbox: mpsc::UnboundedSender<Message>,
    pub(super) snapshots: watch::Receiver<Snapshot>,
    pub(super) refresh: watch::Sender<u64>,
}

impl TopologyHandle {
    pub fn current(&self) -> Topology {
        self.snapshots.borrow().topology.clone()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshots.borrow().clone()
    }

    /// A receiver of the snapshots. Each snapshot is published before the events that describe it are sent.
    pub fn watch(&self) -> watch::Receiver<Snapshot> {
        self.snapshots.clone()
    }

    pub fn events(&self) -> Events {
        let (sender, events) = Events::new();
        self.subscribe(sender);
        events
    }

    /// Sends the present state to a subscriber before this method returns. The actor sends every later change.
    pub fn subscribe(&self, mut subscriber: impl Subscriber + 'static) {
        let snapshot = self.snapshot();
        if snapshot.replay().all(|event| subscriber.send(&event)) {
            // The send fails once the member has stopped. The subscriber is then dropped, which ends its stream.
            let _ = self.inbox.send(Message::Subscribe(Box::new(subscriber), snapshot.later));
        }
    }

    /// Returns once the update is in the view.
    pub(in crate::provider) async fn apply(&self, namespace: &Arc<str>, update: &Arc<Update<Pod>>) {
        // If the actor fails halfway, the update is sent again. Applying an update twice does no harm.
        loop {
            let (done, applied) = oneshot::channel();
            let message = Message::Apply(namespace.clone(), update.clone(), done);
            if self.inbox.send(message).is_err() || applied.await.is_ok() {
                return;
            }
        }
    }

    pub(in crate::provider) fn refreshes(&self) -> watch::Receiver<u64> {
        self.refresh.subscribe()
    }

    /// Makes the watchers open new watches, in case the old watches have gone silent.
    #[cfg(feature = "cluster")]
    pub fn refresh(&self) {
        self.refresh.send_modify(|_| ());
    }

    /// Makes the watchers list again, in case even new watches are served from a stale cache.
    #[cfg(feature = "cluster")]
    pub fn relist(&self) {
        self.refresh.send_modify(|relists| *relists += 1);
    }

    #[cfg(feature = "cluster")]
    pub fn set_reachable(&self, id: &str, reachable: bool) {
        let _ = self.inbox.send(Message::Reachable(id.into(), reachable));
    }
}
