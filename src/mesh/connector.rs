//! Turns sockets into links. The connector is the only writer of the table of links.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Credentials, Link, LinkEvent, Links, Network, Socket, connection,
    error::{LinkError, Refusal},
    handshake::{self, Dialled, Peer},
    known_keys::KnownKeys,
    reachability::Reachability,
    redial::is_deciding,
    service::Services,
    wire,
};
use crate::{
    Address,
    provider::TopologyHandle,
    runtime::{Shutdown, Standby},
    text::Escaped,
};

/// The time limit for connecting, TLS and the proofs together.
pub(super) const HANDSHAKE: Duration = Duration::from_secs(3);
/// A link's task sends something at least every 800 ms. If the task has not run for this long, the standby thread runs it.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Connector {
    pub credentials: Credentials,
    pub network: Box<dyn Network>,
    pub links: Links,
    pub known_keys: Arc<KnownKeys>,
    pub services: Services,
    pub topology: TopologyHandle,
    pub shutdown: Shutdown,
    pub standby: Standby,
    /// The system's error code, while the listener fails to accept connections.
    pub accept_fault: Mutex<Option<i32>>,
    /// Also held while the table changes, so that services hear of the changes in order.
    pub state: Mutex<State>,
}

pub(super) struct State {
    reachability: Reachability,
    closed: bool,
}

impl State {
    pub fn new() -> Self {
        Self { reachability: Reachability::new(Instant::now()), closed: false }
    }

    fn admit(&self, peer: &str) -> Result<(), Refusal> {
        if self.closed {
            Err(Refusal::Closing)
        } else if self.reachability.admits(peer) {
            Ok(())
        } else {
            Err(Refusal::FormerMember)
        }
    }
}

impl Connector {
    pub fn joined(&self, peer: &str) {
        let mut state = self.state.lock();
        state.reachability.joined(peer, Instant::now());
        if !self.links.has(peer) {
            self.links.mark_missing(peer);
        }
    }

    /// Returns the former member's link, if it still has one.
    pub fn left(&self, peer: &str) -> Option<Arc<Link>> {
        let mut state = self.state.lock();
        state.reachability.left(peer, Instant::now());
        self.links.get(peer).inspect_err(|_| self.links.remove(peer)).ok()
    }

    /// Refuses new links, and says farewell on the existing links.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.links.all().iter().for_each(|link| link.say_farewell());
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Reports the members whose links are overdue, and cuts the links of former members.
    pub fn review(&self) {
        let mut state = self.state.lock();
        if state.closed || self.shutdown.stopped.is_cancelled() {
            return;
        }
        let review = state.reachability.review(Instant::now());
        review.unreachable.iter().for_each(|id| self.topology.set_reachable(id, false));
        review.unwanted.iter().flat_map(|id| self.links.get(id)).for_each(|link| link.cut());
        if review.view_is_behind {
            self.topology.refresh();
        }
    }

    /// Links to a member, or tells a former member that it has left.
    pub async fn dial(self: &Arc<Self>, address: &Address, dialled: Dialled<'_>) -> Result<(), LinkError> {
        let (socket, peer) = self.credentials.dial(self.network.dial(address).await?, dialled).await?;
        if dialled.is_former { Ok(()) } else { self.establish(socket, peer).await }
    }

    /// Turns a connection that a peer has opened into a link.
    pub async fn answer(self: &Arc<Self>, socket: Socket) -> Result<(), LinkError> {
        let (mut socket, peer) = self.credentials.answer(socket).await?;
        // A peer that disowns us needs only the secret, and its key is not checked. A removed member is often cut
        // off from the API server, and so cannot know a newcomer's key, but it still has to stop. If the peer is
        // wrong, one read of our own pod shows that.
        if peer.disowns {
            self.services.notify(&LinkEvent::Disowned);
            return Ok(());
        }
        match self.check_dialer(&peer).await {
            Ok(()) => self.establish(socket, peer).await,
            Err(refusal) => Err(handshake::refuse(&mut socket, refusal).await),
        }
    }

    async fn check_dialer(&self, peer: &Peer) -> Result<(), Refusal> {
        // A former member has no record to compare with, and has to hear that it has left.
        self.state.lock().admit(&peer.id)?;
        match self.known_keys.of(&peer.id).await {
            Some(key) if key == peer.key => Ok(()),
            Some(_) => {
                tracing::warn!(claimed = %Escaped(&peer.id), "refused a dialer that has the secret, but not the key of the member that it claims to be");
                Err(Refusal::WrongKey)
            }
            None => Err(Refusal::UnknownMember),
        }
    }

    /// Both ends have proved who they are. Now each accepts or refuses the link.
    async fn establish(self: &Arc<Self>, mut socket: Socket, peer: Peer) -> Result<(), LinkError> {
        // Both ends can dial at the same time. The end with the smaller id decides which connection is kept.
        let deciding: bool = is_deciding(&self.credentials.id, &peer.id);
        if !deciding {
            let verdict = self.state.lock().admit(&peer.id);
            match verdict {
                Ok(()) => handshake::send(&mut socket, wire::ACCEPT, &[]).await?,
                Err(why) => return Err(handshake::refuse(&mut socket, why).await),
            }
        }
        handshake::expect(&mut socket, wire::ACCEPT).await.inspect_err(|error| {
            if matches!(error, LinkError::RefusedByPeer { refusal: Some(Refusal::FormerMember), .. }) {
                self.services.notify(&LinkEvent::Disowned);
            }
        })?;
        let installed = match self.install(peer, deciding) {
            Ok(link) => Installed { connector: self.clone(), link, farewell: false },
            Err(why) => return Err(handshake::refuse(&mut socket, why).await),
        };
        self.count_links();
        self.shutdown.spawn(self.standby.cover(PATIENCE, installed.run(socket)));
        Ok(())
    }

    fn install(&self, peer: Peer, deciding: bool) -> Result<Arc<Link>, Refusal> {
        let mut state = self.state.lock();
        state.admit(&peer.id)?;
        match self.links.get(&peer.id) {
            Ok(_) if deciding => return Err(Refusal::AlreadyLinked),
            Ok(old) => old.replace(),
            Err(_) => {}
        }
        let link = Arc::new(Link::new(peer.id, peer.version));
        if deciding {
            link.send(wire::ACCEPT, &[]);
        }
        state.reachability.linked(&link.peer, Instant::now());
        self.topology.set_reachable(&link.peer, true);
        self.links.insert(link.clone());
        self.services.notify(&LinkEvent::Linked(link.clone()));
        Ok(link)
    }

    fn uninstall(&self, link: &Link, farewell: bool) {
        let mut state = self.state.lock();
        if link.is_replaced() {
            return;
        }
        state.reachability.unlinked(&link.peer, farewell, Instant::now());
        if state.reachability.is_member(&link.peer) {
            self.links.mark_missing(&link.peer);
        } else {
            self.links.remove(&link.peer);
        }
        self.services.notify(&LinkEvent::Unlinked { peer: link.peer.clone(), farewell });
    }

    pub fn count_links(&self) {
        metrics::gauge!("ractor_kube_links", "cluster" => self.credentials.cluster.clone())
            .set(self.links.count() as f64);
    }
}

/// A guard for a link in the table. Dropping the guard removes the link, however the link's task ends.
struct Installed {
    connector: Arc<Connector>,
    link: Arc<Link>,
    farewell: bool,
}

impl Installed {
    async fn run(mut self, socket: Socket) {
        let Link { peer, version, .. } = &*self.link;
        tracing::debug!(?peer, version, "linked");
        match connection::run(&self.link, socket, &self.connector.services).await {
            Ok(()) => self.farewell = true,
            Err(error) => tracing::debug!(?peer, %error, "a link ended"),
        }
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        self.link.cut();
        self.connector.uninstall(&self.link, self.farewell);
        self.connector.count_links();
        self.connector.review();
    }
}
