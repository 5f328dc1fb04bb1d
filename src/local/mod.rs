//! An embedded stand-in for Kubernetes, to test actors with no cluster (feature `local`).
//!
//! The stand-in serves the Kubernetes API through a real [`kube::Client`], so members run the same code as in
//! production. The stand-in opens no socket, and works on tokio's paused time.
//!
//! ```
//! use std::time::Duration;
//! use ractor_kube::{Cluster, local::Kubernetes};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), ractor_kube::Error> {
//! let kubernetes = Kubernetes::new();
//! let pod_a = kubernetes.add_pod("a");
//! let pod_b = kubernetes.add_pod("b");
//! let a = Cluster::builder("shop").kind("cart").local(&pod_a).join().await?;
//! let _b = Cluster::builder("shop").kind("cart").local(&pod_b).join().await?;
//! a.wait_for(|topology| topology.len() == 2, Duration::from_secs(5)).await?;
//!
//! pod_b.crash().await;
//! a.wait_for(|topology| topology.len() == 1, Duration::from_secs(5)).await?;
//! # Ok(()) }
//! ```

#[cfg(feature = "cluster")]
mod network;
mod pod;
mod server;
mod store;
mod world;

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, Ipv4Addr},
};

pub use pod::Pod;
pub use world::Fault;
use world::Shared;
pub(crate) use world::{NAMESPACE, Process};

/// An API server with pods and Leases, and the kubelet of those pods. Clones share the same server.
#[derive(Clone, Default)]
pub struct Kubernetes(Shared);

impl Kubernetes {
    /// A healthy server with no pods.
    ///
    /// The server's clock starts after every time that another stand-in of this process has shown, which can be ahead
    /// of the wall clock. So the tokens of entities and singletons grow from one stand-in to the next.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a running, Ready pod with an address of its own. The new pod replaces any pod of that name.
    pub fn add_pod(&self, name: &str) -> Pod {
        let ip = Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + self.0.next_serial());
        self.add_pod_at(name, ip.into())
    }

    /// Like [`add_pod`](Self::add_pod), at a given address.
    pub fn add_pod_at(&self, name: &str, ip: IpAddr) -> Pod {
        Pod::create(self.0.clone(), name, ip)
    }

    /// A client that belongs to no pod, for observers and for reading or editing objects.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        server::client(self.0.clone(), None)
    }

    /// Makes the API fail for every client, until [`repair_api`](Self::repair_api).
    pub fn break_api(&self, fault: Fault) {
        self.0.change(|world| world.faults.insert(None, fault));
    }

    /// Ends every fault of the API, including the faults that were set for single pods.
    pub fn repair_api(&self) {
        self.0.change(|world| world.faults.clear());
    }

    /// Ends every watch with a 410, as a compaction of etcd can, so that members list again.
    pub fn expire_watches(&self) {
        self.0.change(|world| world.store.compact());
    }

    /// Silently drops all traffic between the pods of `side` and all other pods, until [`heal`](Self::heal). Both
    /// sides still reach the API.
    pub fn partition<'a>(&self, side: impl IntoIterator<Item = &'a Pod>) {
        let island: BTreeSet<String> = side.into_iter().map(|pod| pod.name().to_owned()).collect();
        self.0.change(|world| world.island = island);
    }

    /// Does nothing. Members always encode every message and reply, even within one member, so a test with
    /// one member finds what would fail in a cluster.
    #[cfg(feature = "cluster")]
    pub fn encode_all_calls(&self) {}

    /// Ends a partition.
    pub fn heal(&self) {
        self.0.change(|world| world.island.clear());
    }
}

impl fmt::Debug for Kubernetes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubernetes").finish_non_exhaustive()
    }
}
