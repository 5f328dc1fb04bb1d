//! What an activation is started with.

use std::sync::{Arc, Weak};

use tokio_util::sync::CancellationToken;

use super::mailbox::Mailbox;
use crate::runtime::{Instance, LocalLease};

/// The right of one activation to run.
#[derive(Clone)]
pub(crate) struct Grant {
    pub token: u64,
    pub lease: LocalLease,
    pub(super) alive: Weak<()>,
    pub(super) killed: CancellationToken,
}

impl Grant {
    pub fn is_current(&self) -> bool {
        self.alive.strong_count() > 0 && !self.killed.is_cancelled() && self.lease.is_held()
    }
}

/// Starts the actor of an identity. The error says why the start failed.
pub(crate) type Factory = dyn Fn(&str, Arc<Mailbox>, Grant) -> Result<Instance, String> + Send + Sync;
