//! The values that the factories of entities and singletons receive.

use std::fmt;

use super::Cluster;
use crate::runtime::LocalLease;

/// One run of an entity, from its start to its stop. The entity's factory receives this value.
#[cfg(feature = "cluster")]
#[derive(Clone)]
pub struct Activation {
    pub(super) identity: String,
    pub(super) lease: crate::host::ActivationLease,
    pub(super) cluster: Cluster,
}

#[cfg(feature = "cluster")]
impl Activation {
    /// The identity that was called.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The fencing token, which is greater than that of every earlier activation of this identity, on any member.
    /// Send the token with each write, and have the store refuse a token lower than the highest that the store has
    /// seen. The token is roughly the API server's time in microseconds, so it fits in an `i64`.
    pub fn token(&self) -> u64 {
        self.lease.token
    }

    /// Whether the activation may still act. While it may not, the actor is paused at each `await`. Long blocking
    /// work and tasks that the actor spawns are not paused, so check this method there.
    ///
    /// The result is false permanently once the actor has stopped, and false temporarily while this member is
    /// suspended.
    pub fn is_current(&self) -> bool {
        self.lease.is_current()
    }

    /// A handle that the actor can keep, to call other actors. The handle does not keep the member from leaving.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }
}

#[cfg(feature = "cluster")]
impl fmt::Debug for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Activation")
            .field("identity", &self.identity)
            .field("token", &self.token())
            .finish_non_exhaustive()
    }
}

/// One term of a singleton: a period in which this member holds the singleton's Lease. The singleton's factory
/// receives this value.
#[derive(Clone)]
pub struct Term {
    pub(super) token: u64,
    pub(super) lease: LocalLease,
    pub(super) cluster: Cluster,
}

impl Term {
    /// The fencing token, which is greater than that of every earlier term. Send the token with each write, and
    /// have the store refuse a token lower than the highest that the store has seen.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the term is still running. While it is not, the actor is paused at each `await`. Long blocking work
    /// and tasks that the actor spawns are not paused, so check this method there.
    pub fn is_current(&self) -> bool {
        self.lease.is_held()
    }

    /// A handle that the actor can keep. The handle does not keep the member from leaving.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Term").field("token", &self.token).finish_non_exhaustive()
    }
}
