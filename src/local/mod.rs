//! An embedded stand-in for Kubernetes, to test actors with no cluster (feature `local`).
//!
//! It serves the API over a real [`kube::Client`], so members run the same code as in production.
//! It opens no socket, and works on tokio's paused time.
//!
//! ```
//! use std::time::Duration;
//! use ractor_kube::{Cluster, local::Kubernetes};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), ractor_kube::Error> {
//! let kubernetes = Kubernetes::new();
//! let (pod_a, pod_b) = (kubernetes.add_pod("a"), kubernetes.add_pod("b"));
//! let a = Cluster::builder("shop").kind("cart").local(&pod_a).join().await?;
//! let _b = Cluster::builder("shop").kind("cart").local(&pod_b).join().await?;
//! a.wait_for(|topology| topology.len() == 2, Duration::from_secs(5)).await?;
//!
//! pod_b.crash().await;
//! a.wait_for(|topology| topology.len() == 1, Duration::from_secs(5)).await?;
//! # Ok(()) }
//! ```

#[cfg(feature = "cluster")]
pub(crate) mod network;
mod pod;
mod server;
mod store;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
pub use pod::Pod;
pub(crate) use pod::Process;
use tokio::sync::watch;

use self::store::Store;

/// The namespace of the stand-in's pods, and the default of its clients.
pub(crate) const NAMESPACE: &str = "default";

/// An API server with pods and Leases, and the kubelet of those pods. Clones share it.
#[derive(Clone, Default)]
pub struct Kubernetes(Arc<Shared>);

#[derive(Default)]
struct Shared {
    world: Mutex<World>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct World {
    store: Store,
    /// By pod name. `None` stands for every client.
    faults: BTreeMap<Option<String>, Fault>,
    /// The pods that are cut off from the others.
    island: BTreeSet<String>,
    #[cfg(feature = "cluster")]
    listeners: BTreeMap<std::net::SocketAddr, network::Listener>,
    /// How many pods and members there have been.
    serial: u32,
}

/// A way in which the API fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Connections are refused, and open watches are cut.
    Down,
    /// Requests are never answered, and open watches go silent for good.
    Silent,
    /// Every request gets this HTTP status, and open watches are cut.
    Status(u16),
    /// Requests with this verb, such as `"watch"`, get a 403.
    Forbidden(&'static str),
    /// Writes take effect after this long, and are never answered.
    LateWrites(Duration),
}

impl Kubernetes {
    /// A healthy server with no pods.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a running, Ready pod with an address of its own. It replaces any pod of that name.
    pub fn add_pod(&self, name: &str) -> Pod {
        let ip = Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + self.next_serial());
        self.add_pod_at(name, ip.into())
    }

    /// Like [`add_pod`](Self::add_pod), at a given address.
    pub fn add_pod_at(&self, name: &str, ip: IpAddr) -> Pod {
        Pod::create(self.clone(), name, ip)
    }

    /// A client that belongs to no pod, for observers and for reading or editing objects.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        server::client(self.clone(), None)
    }

    /// Makes the API fail for every client, until [`repair_api`](Self::repair_api).
    pub fn break_api(&self, fault: Fault) {
        self.change(|world| world.faults.insert(None, fault));
    }

    /// Ends every fault of the API, also those of single pods.
    pub fn repair_api(&self) {
        self.change(|world| world.faults.clear());
    }

    /// Ends every watch with a 410, as a compaction of etcd can, so that members list again.
    pub fn expire_watches(&self) {
        self.change(|world| world.store.compact());
    }

    /// Silently drops all traffic between these pods and the others, until [`heal`](Self::heal).
    /// Both sides still reach the API.
    pub fn partition<'a>(&self, side: impl IntoIterator<Item = &'a Pod>) {
        let island: BTreeSet<String> = side.into_iter().map(|pod| pod.name().to_owned()).collect();
        self.change(|world| world.island = island);
    }

    /// Ends a partition.
    pub fn heal(&self) {
        self.change(|world| world.island.clear());
    }

    /// The clock of the pods' node. It follows tokio's, so that a seed repeats on paused time. It
    /// stays ahead of the wall clock, which a member that joins through a plain client reads.
    pub(crate) fn node_time(&self) -> Timestamp {
        let clock = self.world().store.clock();
        clock.checked_add(Duration::from_secs(2)).unwrap_or(clock).max(Timestamp::now())
    }

    fn next_serial(&self) -> u32 {
        let mut world = self.world();
        world.serial += 1;
        world.serial
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.world.lock()
    }

    fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let outcome = change(&mut self.world());
        self.0.changed.send_replace(());
        outcome
    }
}

impl fmt::Debug for Kubernetes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubernetes").finish_non_exhaustive()
    }
}
