//! What a member says in its record about how it runs each kind. This shows which kinds are entities, and
//! which members are candidates for a callable singleton. It also explains an application's mistakes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One call of `Builder::entity`, `Builder::workers` or `Builder::callable_singleton`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub kind: String,
    /// `entity`, `worker` or `singleton`. A later version may add roles.
    pub role: String,
    /// The kind's actors keep their state in the store, and recognize a call that is sent again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub durable: bool,
    /// The options of the `Kind` that differ from their defaults.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
}

impl Registration {
    pub fn is_entity(&self) -> bool {
        self.role == "entity"
    }

    pub fn is_singleton(&self, name: &str) -> bool {
        self.kind == name && self.role == "singleton"
    }
}
