//! The control messages that members exchange. `docs/record.md` describes the format.

use serde::{Deserialize, Serialize};

use super::claims::Claim;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Control {
    /// Replaces the sender's last claim for the kind.
    Claim { kind: String, number: u64, claim: Claim },
    /// The sender has received the claim with this number.
    Heard { kind: String, number: u64 },
}

#[cfg(test)]
mod tests;
