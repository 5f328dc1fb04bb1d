//! The state that the stand-in's server, kubelet and network share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::store::Store;

/// The namespace of the stand-in's pods, and the default of its clients.
pub(crate) const NAMESPACE: &str = "default";

#[derive(Clone, Default)]
pub(crate) struct Shared {
    world: Arc<Mutex<World>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct World {
    pub store: Store,
    /// The active faults, by pod name. The key `None` stands for every client.
    pub faults: BTreeMap<Option<String>, Fault>,
    /// The pods on one side of a partition, which are cut off from all other pods.
    pub island: BTreeSet<String>,
    #[cfg(feature = "cluster")]
    pub listeners: BTreeMap<std::net::SocketAddr, Listener>,
    /// How many pod addresses and member ids have been given out.
    serial: u32,
}

#[cfg(feature = "cluster")]
#[derive(Clone)]
pub(super) struct Listener {
    pub pod: String,
    pub queue: tokio::sync::mpsc::Sender<tokio::io::DuplexStream>,
}

/// One run of a pod's container.
#[derive(Clone)]
pub(crate) struct Process {
    pub pod: String,
    pub dead: CancellationToken,
    /// The members in this process that have not stopped yet.
    pub members: TaskTracker,
}

impl Process {
    pub(super) fn new(pod: &str) -> Self {
        Self { pod: pod.into(), dead: CancellationToken::new(), members: TaskTracker::new() }
    }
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

impl Shared {
    /// The clock of the pods' node. This clock follows tokio's clock, so that a test with the same random seed
    /// repeats on paused time. It never falls behind the wall clock, because a member that joins through a plain
    /// client reads the wall clock.
    pub fn node_time(&self) -> Timestamp {
        let clock = self.world().store.clock();
        clock.checked_add(Duration::from_secs(2)).unwrap_or(clock).max(Timestamp::now())
    }

    pub(super) fn next_serial(&self) -> u32 {
        let mut world = self.world();
        world.serial += 1;
        world.serial
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let outcome = change(&mut self.world());
        self.changed.send_replace(());
        outcome
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }
}
