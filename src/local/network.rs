//! Connections between the stand-in's pods, in memory.

use std::{future::pending, io, net::SocketAddr};

use tokio::{
    io::{DuplexStream, copy_bidirectional, duplex},
    sync::{Mutex, mpsc},
};

use super::{Kubernetes, Pod};

const BUFFER: usize = 64 * 1024;
const BACKLOG: usize = 128;

#[derive(Clone)]
pub(super) struct Listener {
    pod: String,
    queue: mpsc::Sender<DuplexStream>,
}

/// One member's place on the network.
pub(crate) struct Plug {
    pod: Pod,
    incoming: Mutex<mpsc::Receiver<DuplexStream>>,
}

impl Plug {
    pub fn listen(pod: &Pod, port: u16) -> Self {
        let (queue, incoming) = mpsc::channel(BACKLOG);
        let listener = Listener { pod: pod.name().into(), queue };
        pod.kubernetes.world().listeners.insert(SocketAddr::new(pod.ip(), port), listener);
        Self { pod: pod.clone(), incoming: Mutex::new(incoming) }
    }

    pub async fn accept(&self) -> DuplexStream {
        match self.incoming.lock().await.recv().await {
            Some(stream) => stream,
            None => pending().await,
        }
    }

    pub async fn dial(&self, address: SocketAddr) -> io::Result<DuplexStream> {
        let kubernetes = self.pod.kubernetes.clone();
        let listener =
            kubernetes.world().listeners.get(&address).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
        let ends = [self.pod.name().to_owned(), listener.pod];
        until_cut(&kubernetes, &ends, false).await;
        let ((ours, mut near), (mut far, theirs)) = (duplex(BUFFER), duplex(BUFFER));
        listener.queue.try_send(theirs).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        tokio::spawn(async move {
            tokio::select! {
                biased;
                // Both ends hear nothing while it lasts, and then find the connection gone.
                () = until_cut(&kubernetes, &ends, true) => until_cut(&kubernetes, &ends, false).await,
                _ = copy_bidirectional(&mut near, &mut far) => {}
            }
        });
        Ok(ours)
    }
}

/// Waits until there is, or is not, a partition between two pods.
async fn until_cut(kubernetes: &Kubernetes, [one, other]: &[String; 2], cut: bool) {
    let mut changed = kubernetes.0.changed.subscribe();
    let is_cut = || {
        let island = &kubernetes.world().island;
        island.contains(one) != island.contains(other)
    };
    while is_cut() != cut && changed.changed().await.is_ok() {}
}
