//! Connections between the stand-in's pods, in memory.

use std::{future::pending, io, net::SocketAddr};

use futures::{FutureExt, future::BoxFuture};
use tokio::{
    io::{DuplexStream, copy_bidirectional, duplex},
    sync::{Mutex, mpsc},
};

use super::{
    Pod,
    world::{Listener, Shared},
};
use crate::{
    Address,
    mesh::{DialError, Network, Socket},
};

const BUFFER: usize = 64 * 1024;
const BACKLOG: usize = 128;

/// One member's endpoint on the in-memory network.
struct Endpoint {
    pod: Pod,
    incoming: Mutex<mpsc::Receiver<DuplexStream>>,
}

impl Pod {
    /// Listens on `port`, for a member's mesh.
    pub(crate) fn network(&self, port: u16) -> Box<dyn Network> {
        let (queue, incoming) = mpsc::channel(BACKLOG);
        let listener = Listener { pod: self.name().into(), queue };
        self.kubernetes.world().listeners.insert(SocketAddr::new(self.ip(), port), listener);
        Box::new(Endpoint { pod: self.clone(), incoming: Mutex::new(incoming) })
    }
}

impl Network for Endpoint {
    fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
        async {
            match self.incoming.lock().await.recv().await {
                Some(stream) => Ok(Box::new(stream) as Socket),
                None => pending().await,
            }
        }
        .boxed()
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Socket, DialError>> {
        async move {
            let Address::Ip(address) = address else {
                return Err(io::Error::other("the stand-in has no DNS").into());
            };
            Ok(Box::new(self.connect(*address).await?) as Socket)
        }
        .boxed()
    }

    fn joins_processes(&self) -> bool {
        false
    }
}

impl Endpoint {
    async fn connect(&self, address: SocketAddr) -> io::Result<DuplexStream> {
        let kubernetes = self.pod.kubernetes.clone();
        let listener =
            kubernetes.world().listeners.get(&address).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
        let ends = [self.pod.name().to_owned(), listener.pod];
        until_cut(&kubernetes, &ends, false).await;
        let (ours, mut near) = duplex(BUFFER);
        let (mut far, theirs) = duplex(BUFFER);
        listener.queue.try_send(theirs).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        tokio::spawn(async move {
            tokio::select! {
                biased;
                // Both ends receive nothing while a partition lasts, and find the connection closed afterwards.
                () = until_cut(&kubernetes, &ends, true) => until_cut(&kubernetes, &ends, false).await,
                _ = copy_bidirectional(&mut near, &mut far) => {}
            }
        });
        Ok(ours)
    }
}

/// With `cut`, waits until a partition separates the two pods. Without `cut`, waits until no partition does.
async fn until_cut(kubernetes: &Shared, [one, other]: &[String; 2], cut: bool) {
    let mut changed = kubernetes.changes();
    let is_cut = || {
        let island = &kubernetes.world().island;
        island.contains(one) != island.contains(other)
    };
    while is_cut() != cut && changed.changed().await.is_ok() {}
}
