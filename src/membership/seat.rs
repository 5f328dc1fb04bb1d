//! The seat in a record. `placement` explains what a seat is for, and `seating.rs` how a member gets one.

use serde::{Deserialize, Serialize};

use super::MemberKey;

/// Only a host of entities whose pod has a revision writes a seat. Every other member holds the seat whose number is
/// the hash of its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    /// The key of the member that first held the seat.
    pub number: MemberKey,
    pub stage: SeatStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SeatStage {
    /// The member hopes to inherit a seat. Meanwhile it hosts only the kinds that would otherwise have no host.
    Waiting,
    /// The member's pod is terminating, and the member no longer waits for a successor.
    GivenUp,
    /// The member is a host, even while its pod is terminating. A stage of a later version counts as this stage.
    #[serde(other)]
    Held,
}

impl Seat {
    /// The seat that no member has held before the member with this id.
    pub fn fresh(id: &str, stage: SeatStage) -> Self {
        Self { number: MemberKey::of(id), stage }
    }
}

/// The pod template that a pod was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Revision {
    /// The value of the pod's label `pod-template-hash` or `controller-revision-hash`.
    pub hash: String,
    /// What the names of all pods of one Deployment or StatefulSet begin with, whatever their revision.
    pub workload: String,
}

impl Revision {
    /// A ReplicaSet's pods have the `generate_name` `<deployment>-<hash>-`.
    pub fn new(hash: String, generate_name: &str) -> Self {
        let name: &str = generate_name.trim_end_matches('-');
        Self { workload: name.strip_suffix(&hash).unwrap_or(name).into(), hash }
    }
}
