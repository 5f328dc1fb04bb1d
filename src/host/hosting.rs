//! What a driver needs from the role of its actor.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Mailbox;
use crate::{
    lifecycle::{Ending, KillCause, Ownership, Rules},
    mesh::Link,
    runtime::{Instance, LocalLease},
};

/// How one identity is hosted. `changes` is always `Ownership::changes` as the driver last saw it, so that a method
/// does nothing if the identity has been lost or regained meanwhile.
pub(crate) trait Hosting: Send + 'static {
    fn mailbox(&self) -> &Arc<Mailbox>;

    fn rules(&self) -> Rules;

    /// Whoever changes these facts has to wake the mailbox, or notify `MemberContext::cluster_changed`.
    fn ownership(&self) -> Ownership;

    /// Resumes the mailbox, and returns the token and the lease for an actor. `None` if no actor may start now.
    fn admit(&mut self, changes: u64) -> Option<(u64, LocalLease)>;

    fn factory(&self) -> &Factory;

    /// The actor that was admitted is gone, or its factory has failed.
    fn ended(&mut self, outcome: &mut Outcome);

    /// Forgets the identity if its mailbox is empty. Returns whether the identity is gone.
    fn remove(&mut self) -> bool;

    /// Gives true once `holder` no longer has the identity, or false if the question has to be asked again.
    fn ask_for_release(&self, _holder: Arc<str>, _changes: u64) -> BoxFuture<'static, bool> {
        Box::pin(async { true })
    }

    /// The link to the member that takes the identity's messages.
    fn successor(&self) -> Option<Arc<Link>> {
        None
    }

    /// For a singleton, the token of this member's last term.
    fn last_term(&self) -> Option<u64> {
        None
    }

    /// Resumes the mailbox of a lost identity, so that its actor works off the backlog.
    fn resume(&self, _changes: u64) {}

    fn stop_if_idle(&self, last_used: Instant) {
        self.mailbox().finish_idle_stop(last_used);
    }
}

/// How an activation has ended.
pub(crate) struct Outcome {
    pub ending: Ending,
    /// The error or the panic of a hook or of the factory, or the timeout for which the actor was killed.
    pub failure: Option<String>,
    pub killed_for: Option<KillCause>,
}

/// The right of one activation to run.
#[derive(Clone)]
pub(crate) struct ActivationLease {
    pub token: u64,
    pub lease: LocalLease,
    pub(super) alive: Weak<()>,
    pub(super) killed: CancellationToken,
}

impl ActivationLease {
    pub fn is_current(&self) -> bool {
        self.alive.strong_count() > 0 && !self.killed.is_cancelled() && self.lease.is_held()
    }
}

/// Starts an actor that is fed from the mailbox. The error says why the start failed.
pub(crate) type Factory = dyn Fn(Arc<Mailbox>, ActivationLease) -> Result<Instance, String> + Send + Sync;
