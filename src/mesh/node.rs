//! The ractor_cluster node, whose sessions run inside our links.
//!
//! ractor wakes every session for each actor that starts or stops, entities included. So a session starts only
//! once one of its ends has a remotable actor, which is one that peers can reach through ractor_cluster.

use std::{net::Ipv4Addr, sync::Arc};

use ractor::{
    Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent,
    registry::{PidLifecycleEvent, pid_registry},
};
use ractor_cluster::{
    BoxRead, BoxWrite, ClusterBidiStream, NodeServer, NodeServerMessage, node::NodeConnectionMode,
};
use tokio::{
    io::{DuplexStream, ReadHalf, WriteHalf, duplex, split},
    sync::watch,
};

use super::{Credentials, Link, wire};
use crate::runtime::{Never, Supervisor};

const TUNNEL_BUFFER: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct Node {
    server: watch::Sender<Option<ActorRef<NodeServerMessage>>>,
    /// This process has had a remotable actor.
    has_remotable: watch::Sender<bool>,
}

/// A session that has yet to start.
pub(super) struct Session {
    node: Arc<Node>,
    tunnel: Tunnel,
    is_server: bool,
    output: ReadHalf<DuplexStream>,
}

impl Node {
    pub fn start(supervisor: &Supervisor, credentials: &Credentials) -> Arc<Self> {
        let node = Arc::new(Self::default());
        let (shared, cookies, id) = (node.clone(), credentials.cookies(), credentials.id.clone());
        supervisor.keep_actor("node", move || {
            // Named by member id, so that a stale session never locks out a restarted peer.
            let mode = Some(NodeConnectionMode::Isolated);
            // A frame over the limit would cut the link, and fail the calls on it. Memory is taken only as
            // the bytes come, from a peer that has proved the secret.
            let server = |cookie: &String| {
                NodeServer::new(0, cookie.clone(), id.clone(), id.clone(), None, mode)
                    .with_max_inbound_frame_size(u64::MAX)
            };
            // It insists on a listener of its own, which nothing uses.
            let servers =
                cookies.iter().map(|cookie| server(cookie).with_listen_addr(Ipv4Addr::LOCALHOST.into()));
            (NodeParent(shared.clone()), Servers(servers.collect()))
        });
        node
    }

    /// Prepares a session, and returns it with the input that takes the peer's bytes.
    pub fn session(
        self: &Arc<Self>,
        peer: &str,
        is_server: bool,
        secret: usize,
    ) -> (Session, WriteHalf<DuplexStream>) {
        let (ours, theirs) = duplex(TUNNEL_BUFFER);
        let (output, input) = split(ours);
        let tunnel = Tunnel { stream: theirs, peer: peer.into(), secret };
        (Session { node: self.clone(), tunnel, is_server, output }, input)
    }
}

impl Session {
    /// Starts it as soon as either end needs it, and returns its output. If it cannot start, that is closed.
    pub async fn start(self, link: &Link) -> ReadHalf<DuplexStream> {
        let Self { node, tunnel, is_server, output } = self;
        // Release 1 starts its end at once, and does not say whether it needs it.
        if !link.is_with_release_1() {
            let mut has_remotable = node.has_remotable.subscribe();
            tokio::select! {
                biased;
                () = link.tunnelled.notified() => {}
                // A server never speaks first, so the peer has to be told.
                _ = has_remotable.wait_for(|it| *it) => link.send_in_turn(wire::TUNNEL, &[]),
            }
        }
        if let Ok(Some(server)) = node.server.subscribe().wait_for(Option::is_some).await.as_deref() {
            let _ = server
                .cast(NodeServerMessage::ConnectionOpenedExternal { stream: Box::new(tunnel), is_server });
        }
        output
    }
}

/// Fills in the [`Node`], and stops when the server does so that both are restarted.
struct NodeParent(Arc<Node>);

impl NodeParent {
    fn notice(&self, myself: &ActorCell, actor: &ActorCell) {
        if actor.supports_remoting() {
            self.0.has_remotable.send_replace(true);
            pid_registry::demonitor(myself.get_id());
        }
    }
}

impl Actor for NodeParent {
    type Msg = Never;
    type State = ();
    type Arguments = Servers;

    async fn pre_start(&self, myself: ActorRef<Never>, server: Servers) -> Result<(), ActorProcessingErr> {
        pid_registry::monitor(myself.get_cell());
        pid_registry::get_all_pids().iter().for_each(|actor| self.notice(&myself, actor));
        self.0.server.send_replace(Some(Actor::spawn_linked(None, server, (), myself.get_cell()).await?.0));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Never>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::PidLifecycleEvent(PidLifecycleEvent::Spawn(actor)) => {
                self.notice(&myself, &actor)
            }
            SupervisionEvent::ActorTerminated(..) | SupervisionEvent::ActorFailed(..) => myself.stop(None),
            _ => {}
        }
        Ok(())
    }
}

/// One node with a cookie for each secret. A `NodeServer` has only one, so several share the node's state.
struct Servers(Vec<NodeServer>);

impl Actor for Servers {
    type Msg = NodeServerMessage;
    type State = <NodeServer as Actor>::State;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        self.0[0].pre_start(myself, ()).await
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let secret: Option<usize> = match &message {
            NodeServerMessage::ConnectionOpenedExternal { stream, .. } => {
                stream.local_label().and_then(|it| it.parse().ok())
            }
            _ => None,
        };
        self.0[secret.unwrap_or(0)].handle(myself, message, state).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        self.0[0].handle_supervisor_evt(myself, event, state).await
    }
}

struct Tunnel {
    stream: DuplexStream,
    peer: String,
    secret: usize,
}

impl ClusterBidiStream for Tunnel {
    fn split(self: Box<Self>) -> (BoxRead, BoxWrite) {
        let (reader, writer) = split(self.stream);
        (Box::new(reader), Box::new(writer))
    }

    fn peer_label(&self) -> Option<String> {
        Some(self.peer.escape_debug().to_string())
    }

    /// Tells [`Servers`] which cookie to use.
    fn local_label(&self) -> Option<String> {
        Some(self.secret.to_string())
    }
}
