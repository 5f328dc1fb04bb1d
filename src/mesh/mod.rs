//! One authenticated link to each member, which carries heartbeats, entity calls and ractor_cluster.
//!
//! Links only tell who can be reached. Kubernetes alone decides who is a member.

mod dialer;
mod handshake;
mod link;
mod node;
mod roll;
mod transport;
pub(crate) mod wire;

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
pub(crate) use handshake::Credentials;
pub(crate) use link::{Link, Lost, Unsent};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
pub(crate) use transport::{Network, Socket, Tcp, Tls};

use self::{handshake::Refusal, node::Node, roll::Roll};
use crate::{Event, provider::Provider};

pub(crate) const TICK: Duration = Duration::from_millis(250);
/// For connecting, TLS and the proofs together.
const HANDSHAKE: Duration = Duration::from_secs(3);
/// Past this many unproved connections the oldest is dropped, so that idle ones block nobody.
const UNPROVED: usize = 256;

/// What the mesh hands a peer's messages to. No method may block.
pub(crate) trait Gateway: Send + Sync {
    fn linked(&self, link: &Arc<Link>);
    /// After a farewell, the peer is known to run nothing more.
    fn unlinked(&self, link: &Arc<Link>, farewell: bool);
    /// A peer says that this member has left its view.
    fn disowned(&self);
    fn request(&self, link: &Arc<Link>, id: u64, body: Bytes);
    fn note(&self, link: &Arc<Link>, body: Bytes);
}

pub(crate) struct Mesh {
    provider: Arc<Provider>,
    network: Box<dyn Network>,
    credentials: Credentials,
    gateway: Arc<dyn Gateway>,
    node: Option<Arc<Node>>,
    state: Mutex<State>,
    /// Sent whenever a link comes or goes.
    changed: watch::Sender<()>,
}

struct State {
    links: BTreeMap<String, Arc<Link>>,
    roll: Roll,
    closed: bool,
}

impl Mesh {
    pub fn start(
        provider: Arc<Provider>,
        network: Box<dyn Network>,
        credentials: Credentials,
        gateway: Arc<dyn Gateway>,
    ) -> Arc<Self> {
        let node = network.joins_processes().then(|| Node::start(&provider, &credentials));
        let state =
            Mutex::new(State { links: BTreeMap::new(), roll: Roll::new(Instant::now()), closed: false });
        let changed = watch::Sender::new(());
        let mesh = Arc::new(Self { provider, network, credentials, gateway, node, state, changed });
        let (keeper, listener) = (mesh.clone(), mesh.clone());
        mesh.provider.supervisor.keep("mesh", move || keeper.clone().keep());
        mesh.provider.supervisor.keep("listener", move || listener.clone().listen());
        mesh
    }

    /// Says farewell on every link, and waits for them to end.
    pub async fn close(&self) {
        let mut changed = self.changed.subscribe();
        {
            let mut state = self.state.lock();
            state.closed = true;
            state.links.values().for_each(|link| link.say_farewell());
        }
        while !self.state.lock().links.is_empty() && changed.changed().await.is_ok() {}
    }

    /// Keeps a dialer for each member, and the roll up to date.
    async fn keep(self: Arc<Self>) {
        let mut dialers: BTreeMap<String, AbortOnDropHandle<()>> = BTreeMap::new();
        let (mut events, mut tick) = (self.provider.hub.events(), interval(TICK));
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                biased;
                _ = tick.tick() => None,
                Some(event) = events.recv() => Some(event),
            };
            let state = &mut *self.state.lock();
            match event {
                _ if state.closed => return,
                Some(Event::Joined(member)) if member.id() != self.credentials.id => {
                    state.roll.joined(member.id(), Instant::now());
                    let dialer =
                        self.provider.life.tasks.spawn(dialer::run(self.clone(), member.id().into()));
                    dialers.insert(member.id().into(), AbortOnDropHandle::new(dialer));
                }
                Some(Event::Left(member, reason)) => {
                    state.roll.left(member.id(), Instant::now());
                    dialers.remove(member.id());
                    match state.links.get(member.id()) {
                        Some(link) => link.disown(),
                        None if reason.is_final() || member.id() == self.credentials.id => {}
                        None => self.provider.life.spawn(dialer::disown(self.clone(), member)),
                    }
                }
                Some(_) => {}
                None => self.review(state),
            }
        }
    }

    fn review(&self, state: &mut State) {
        let review = state.roll.review(Instant::now());
        review.unreachable.iter().for_each(|id| self.provider.hub.set_reachable(id, false));
        review.unwanted.iter().filter_map(|id| state.links.get(id)).for_each(|link| link.cut());
        if review.view_is_behind {
            self.provider.refresh.send_replace(());
        }
    }

    async fn listen(self: Arc<Self>) {
        let mut unproved: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
        loop {
            let socket = match self.network.accept().await {
                Ok(socket) => socket,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(TICK).await;
                    continue;
                }
            };
            unproved.retain(|handshake| !handshake.is_finished());
            if unproved.len() == UNPROVED {
                unproved.pop_front();
            }
            let mesh = self.clone();
            unproved.push_back(AbortOnDropHandle::new(self.provider.life.tasks.spawn(async move {
                // Both sides dial, and a dialer reports the refusals that concern a member.
                if let Ok(Err(error)) = timeout(HANDSHAKE, mesh.establish(socket, None)).await {
                    tracing::debug!(%error, "refused a connection");
                }
            })));
        }
    }

    /// Makes a link of a socket. `expected` is whom we dialled, if we did.
    async fn establish(self: &Arc<Self>, socket: Socket, expected: Option<&str>) -> io::Result<()> {
        let (mut socket, peer) = self.credentials.introduce(socket, expected).await?;
        // Two dials can cross. The smaller id decides which one stands.
        let deciding = self.credentials.id < peer;
        if !deciding {
            let verdict = self.state.lock().admit(&peer);
            match verdict {
                Ok(()) => handshake::send(&mut socket, wire::ACCEPT, &[]).await?,
                Err(why) => return Err(handshake::refuse(&mut socket, why).await),
            }
        }
        handshake::accepted(&mut socket).await.inspect_err(|error| {
            if error.kind() == io::ErrorKind::NotFound {
                self.gateway.disowned();
            }
        })?;
        let link = match self.install(peer, deciding) {
            Ok(link) => link,
            Err(why) => return Err(handshake::refuse(&mut socket, why).await),
        };
        let tunnel = self.node.clone().map(|node| (node, deciding));
        let mut end = End { mesh: self.clone(), link, farewell: false };
        self.provider.life.spawn(async move {
            let tunnel = match tunnel {
                Some((node, is_server)) => Some(node.open(&end.link.peer, is_server).await),
                None => None,
            };
            match end.link.run(socket, tunnel, &*end.mesh.gateway).await {
                Ok(()) => end.farewell = true,
                Err(error) => tracing::debug!(peer = ?end.link.peer, %error, "a link ended"),
            }
            drop(end);
        });
        Ok(())
    }

    fn install(&self, peer: String, deciding: bool) -> Result<Arc<Link>, Refusal> {
        let mut state = self.state.lock();
        state.admit(&peer)?;
        if deciding && state.links.contains_key(&peer) {
            return Err(handshake::ALREADY_LINKED);
        }
        let link = Arc::new(Link::new(peer.clone(), deciding));
        state.roll.linked(&peer, Instant::now());
        self.provider.hub.set_reachable(&peer, true);
        if let Some(old) = state.links.insert(peer, link.clone()) {
            old.cut();
        }
        self.gateway.linked(&link);
        self.count(&state);
        Ok(link)
    }

    fn is_linked(&self, peer: &str) -> bool {
        self.state.lock().links.contains_key(peer)
    }

    fn count(&self, state: &State) {
        metrics::gauge!("ractor_kube_links", "cluster" => self.provider.cluster.clone())
            .set(state.links.len() as f64);
        self.changed.send_replace(());
    }
}

impl State {
    fn admit(&self, peer: &str) -> Result<(), Refusal> {
        match self.roll.admits(peer) {
            _ if self.closed => Err(handshake::CLOSING),
            true => Ok(()),
            false => Err(handshake::NO_MEMBER),
        }
    }
}

/// Takes a link out of the mesh, however its task ends.
struct End {
    mesh: Arc<Mesh>,
    link: Arc<Link>,
    farewell: bool,
}

impl Drop for End {
    fn drop(&mut self) {
        let Self { mesh, link, farewell } = self;
        link.cut();
        let state = &mut *mesh.state.lock();
        if state.links.get(&link.peer).is_some_and(|current| Arc::ptr_eq(current, link)) {
            state.links.remove(&link.peer);
            state.roll.unlinked(&link.peer, *farewell, Instant::now());
            mesh.gateway.unlinked(link, *farewell);
            mesh.count(state);
            if !state.closed && !mesh.provider.life.stopped.is_cancelled() {
                mesh.review(state);
            }
        }
    }
}
