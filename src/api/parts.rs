//! The parts of one member or observer, which all of its handles share.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::{
    Error,
    provider::Provider,
    runtime::{ServingState, Shutdown},
    singleton::{Campaign, LeaseCache},
};

pub(super) struct Parts {
    pub provider: Provider,
    pub leases: Arc<LeaseCache>,
    pub campaigns: Vec<Arc<Campaign>>,
    #[cfg(feature = "cluster")]
    pub mesh: Option<super::mesh::MeshParts>,
    /// The kinds that stay in the record whatever `set_kinds` says.
    pub entity_kinds: Vec<String>,
    pub min_members: usize,
    /// `None` if a leave takes its time from the pod's grace period.
    pub leave_timeout: Option<Duration>,
    /// Tracks each running term of a singleton. The tracker is closed, so `wait` returns whenever no term runs.
    pub terms: TaskTracker,
    /// Whether the application wants this member to stand aside.
    pub requested: watch::Sender<bool>,
    /// `None` without a mesh.
    pub serving_states: Option<watch::Receiver<ServingState>>,
    /// The result of the leave, once the leave is over.
    pub left: watch::Sender<Option<Result<(), Error>>>,
}

impl Parts {
    /// A member that has no seat to hand over is leaving as soon as this returns.
    pub fn request_leave(&self) {
        self.shutdown().requested.cancel();
        if self.provider.seat_keeper.is_none() {
            self.shutdown().leaving.cancel();
        }
    }

    pub fn shutdown(&self) -> &Shutdown {
        &self.provider.supervisor.shutdown
    }
}
