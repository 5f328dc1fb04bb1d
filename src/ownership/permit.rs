//! What ownership tells the table of a kind's activations.

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::claims::Claims;
use crate::runtime::LocalLease;

/// Which identities of one kind may run here. A call reads it, and makes no round trip to the actor.
pub(crate) struct Permit {
    pub(super) claims: Claims,
    /// The activations that start under this permit run under this lease.
    pub lease: LocalLease,
    /// Cancelled when those activations have to stop in haste.
    pub hurry: CancellationToken,
}

impl Permit {
    pub fn owns(&self, key: u64) -> bool {
        self.claims.owns(key)
    }

    pub fn may_start(&self, key: u64, now: Instant) -> bool {
        self.claims.may_start(key, now)
    }
}

/// The activations of one kind, as ownership sees them.
pub(crate) trait Host: Send + Sync {
    fn kind(&self) -> &'static str;

    /// Replaces the permit. If an epoch has `ended`, stops the activations that are no longer owned.
    ///
    /// Returns whether there are any. If so, the host releases the epoch when the last has stopped.
    fn permit(&self, permit: Permit, ended: Option<u64>) -> bool;
}
