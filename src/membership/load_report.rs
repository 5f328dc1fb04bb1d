//! A member's load, which the member writes into its record only when an operator asks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LoadReport {
    /// The value of the annotation that this report answers.
    pub question: String,
    pub kinds: BTreeMap<String, KindLoad>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KindLoad {
    /// The entities that run, or the workers that have a job.
    pub active: usize,
    /// The messages or the jobs that wait.
    pub queued: usize,
}
