//! What the factories of entities and singletons are given.

use std::fmt;

use super::Cluster;
use crate::runtime::LocalLease;

/// One start of an entity, as its factory gets it.
#[cfg(feature = "cluster")]
#[derive(Clone, Debug)]
pub struct Activation {
    pub(super) identity: String,
    pub(super) cluster: Cluster,
}

#[cfg(feature = "cluster")]
impl Activation {
    /// The identity that was called.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// A handle for the actor to keep, to call others. It does not keep the member from leaving.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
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

    /// Whether the term still runs. It is checked before each message; check it again in long work.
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
