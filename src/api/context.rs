//! What the factories of entities and singletons are given.

use std::fmt;

use super::Cluster;
use crate::runtime::LocalLease;

/// One start of an entity, as its factory gets it.
#[cfg(feature = "cluster")]
#[derive(Clone)]
pub struct Activation {
    pub(super) identity: String,
    pub(super) grant: crate::entity::Grant,
    pub(super) cluster: Cluster,
}

#[cfg(feature = "cluster")]
impl Activation {
    /// The identity that was called.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The fencing token, which is greater than that of every earlier activation of this identity, on
    /// any member. Send it with each write, and have the store refuse a token lower than the highest
    /// that it has seen. It is about the API server's time in microseconds, so an `i64` holds it.
    pub fn token(&self) -> u64 {
        self.grant.token
    }

    /// Whether the activation may still act. The actor itself is held at each `await` while it may not,
    /// so ask in long blocking work, and in the tasks that it spawns.
    ///
    /// It is false for good once the actor has stopped, and false for a while if this member is suspended.
    pub fn is_current(&self) -> bool {
        self.grant.is_current()
    }

    /// A handle for the actor to keep, to call others. It does not keep the member from leaving.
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

/// One term of a singleton, as its factory gets it.
#[derive(Clone)]
pub struct Term {
    pub(super) token: u64,
    pub(super) lease: LocalLease,
    pub(super) cluster: Cluster,
}

impl Term {
    /// The fencing token, which is greater than that of every earlier term. Send it with each write,
    /// and have the store refuse a token lower than the highest that it has seen.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the term still runs. The actor itself is held at each `await` while it does not, so ask in
    /// long blocking work, and in the tasks that it spawns.
    pub fn is_current(&self) -> bool {
        self.lease.is_held()
    }

    /// A handle for the actor to keep. It does not keep the member from leaving.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Term").field("token", &self.token).finish_non_exhaustive()
    }
}
