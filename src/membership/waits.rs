//! What a member says in its record about its actors that have waited long. Only people and their tools read this.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The actors of one kind that wait for the same thing. The state is text, so that a later version may add states.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WaitGroup {
    pub kind: String,
    pub state: String,
    pub waits_for: String,
    /// When the longest of the waits began.
    pub since: Timestamp,
    pub count: usize,
    /// The few entities that have waited longest. Singletons and workers have no identity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identities: Vec<WaitingIdentity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WaitingIdentity {
    /// `identity_hash.rs` defines the hash.
    pub hash: String,
    pub since: Timestamp,
}
