//! The ractor_cluster node, whose sessions run inside our links.

use std::{net::Ipv4Addr, sync::Arc};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_cluster::{
    BoxRead, BoxWrite, ClusterBidiStream, NodeServer, NodeServerMessage, node::NodeConnectionMode,
};
use tokio::{
    io::{DuplexStream, duplex, split},
    sync::watch,
};

use super::Credentials;
use crate::runtime::{Never, Supervisor};

const TUNNEL_BUFFER: usize = 256 * 1024;

type Address = watch::Sender<Option<ActorRef<NodeServerMessage>>>;

pub(super) struct Node(Address);

impl Node {
    pub fn start(supervisor: &Supervisor, credentials: &Credentials) -> Arc<Self> {
        let node = Arc::new(Self(Address::new(None)));
        let (address, cookie, id) = (node.0.clone(), credentials.cookie(), credentials.id.clone());
        supervisor.keep_actor("node", move || {
            // Named by member id, so that a stale session never locks out a restarted peer.
            let mode = Some(NodeConnectionMode::Isolated);
            let server = NodeServer::new(0, cookie.clone(), id.clone(), id.clone(), None, mode);
            // It insists on a listener of its own, which nothing uses.
            (NodeParent, (server.with_listen_addr(Ipv4Addr::LOCALHOST.into()), address.clone()))
        });
        node
    }

    /// Starts a session, and returns our end of its bytes. If it cannot start, that end is closed.
    pub async fn open(&self, peer: &str, is_server: bool) -> DuplexStream {
        let (ours, theirs) = duplex(TUNNEL_BUFFER);
        let stream = Box::new(Tunnel(theirs, peer.into()));
        if let Ok(Some(server)) = self.0.subscribe().wait_for(Option::is_some).await.as_deref() {
            let _ = server.cast(NodeServerMessage::ConnectionOpenedExternal { stream, is_server });
        }
        ours
    }
}

/// Publishes the node's address, and stops when the node does so that both are restarted.
struct NodeParent;

impl Actor for NodeParent {
    type Msg = Never;
    type State = ();
    type Arguments = (NodeServer, Address);

    async fn pre_start(
        &self,
        myself: ActorRef<Never>,
        (server, address): Self::Arguments,
    ) -> Result<(), ActorProcessingErr> {
        address.send_replace(Some(Actor::spawn_linked(None, server, (), myself.get_cell()).await?.0));
        Ok(())
    }
}

struct Tunnel(DuplexStream, String);

impl ClusterBidiStream for Tunnel {
    fn split(self: Box<Self>) -> (BoxRead, BoxWrite) {
        let (reader, writer) = split(self.0);
        (Box::new(reader), Box::new(writer))
    }

    fn peer_label(&self) -> Option<String> {
        Some(self.1.escape_debug().to_string())
    }
}
