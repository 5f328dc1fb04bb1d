//! What ownership tells the table of a kind's activations.

use std::sync::Arc;

use super::{snapshot::ClaimsSnapshot, token::Tokens};
use crate::runtime::LocalLease;

/// Which identities of one kind may run here. A call reads the permit directly, and makes no round trip to the
/// ownership actor.
pub(crate) struct Permit {
    pub snapshot: Arc<ClaimsSnapshot>,
    pub tokens: Arc<Tokens>,
    /// The activations that start under this permit run under this lease.
    pub lease: LocalLease,
}

/// The activations of one kind, as ownership sees them.
pub(crate) trait Host: Send + Sync {
    fn kind(&self) -> &'static str;

    /// Replaces the permit. If an epoch has `ended`, stops the activations that this member no longer owns.
    ///
    /// Returns whether there are such activations. If so, the host releases the epoch when the last of them has
    /// stopped.
    fn permit(&self, permit: Permit, ended: Option<u64>) -> bool;

    /// The lease and the ceiling for tokens have been worked out again. That happens at every tick of a run.
    fn lease_renewed(&self);
}
