//! What a host of durable entities says in its record about its store.

use serde::{Deserialize, Serialize};

/// Hosts with the same mark use the same store, as one cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoreMark {
    /// The store's random id.
    pub id: String,
    /// A random number that is new each time that a cluster begins to use the store.
    pub tenure: String,
}
