//! The mesh's service for remote actors, which keeps a session for each link.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;

use super::{
    exports::GroupWatcher,
    session::{Session, Shared},
};
use crate::{
    mesh::{Link, LinkEvent, Service, wire},
    runtime::Supervisor,
};

pub(crate) struct RemoteActors {
    shared: Arc<Shared>,
    /// By the ids of the peers.
    linked: Mutex<HashMap<String, Linked>>,
}

struct Linked {
    link: Arc<Link>,
    session: Arc<Session>,
}

impl RemoteActors {
    pub fn start(cluster: &str, supervisor: &Supervisor) -> Arc<Self> {
        let shared = Shared::new(cluster, &supervisor.shutdown);
        let exports = shared.exports.clone();
        supervisor.keep_actor("process groups", move || (GroupWatcher(exports.clone()), ()));
        Arc::new(Self { shared, linked: Mutex::default() })
    }

    /// Ends when the peers have all that the application has sent to remote actors so far.
    pub async fn flush(&self) {
        join_all(self.sessions().iter().map(|session| session.flush())).await;
    }

    /// Call it just before the links are closed, so that peers count no message as lost that has arrived.
    pub fn confirm_now(&self) {
        self.sessions().iter().for_each(|session| session.confirm_now());
    }

    fn sessions(&self) -> Vec<Arc<Session>> {
        self.linked.lock().values().map(|linked| linked.session.clone()).collect()
    }
}

impl Service for RemoteActors {
    fn tags(&self) -> &'static [u8] {
        &[wire::REMOTE]
    }

    fn receive(&self, link: &Arc<Link>, _: u8, body: Bytes) {
        // A link that has been replaced can still deliver frames.
        let session: Option<Arc<Session>> = match self.linked.lock().get(&link.peer) {
            Some(linked) if Arc::ptr_eq(&linked.link, link) => Some(linked.session.clone()),
            _ => None,
        };
        if let Some(session) = session {
            session.receive(&body);
        }
    }

    fn notify(&self, event: &LinkEvent) {
        let ended: Option<Linked> = match event {
            LinkEvent::Linked(link) => {
                let session = Arc::new(Session::start(&link.peer, link.clone(), self.shared.clone()));
                self.linked.lock().insert(link.peer.clone(), Linked { link: link.clone(), session })
            }
            LinkEvent::Unlinked { peer, .. } => self.linked.lock().remove(peer),
            _ => None,
        };
        if let Some(ended) = ended {
            ended.session.end();
        }
    }
}
