//! Decodes a Lease from JSON or from protobuf. `docs/record.md` describes what singletons keep in a Lease.

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::{Object, decode::Decode, metadata::Metadata};

/// The annotation that holds a [`TermRecord`].
pub(crate) const ANNOTATION: &str = "ractor-kube/term";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    pub name: String,
    pub version: String,
    /// The id of the member that holds the Lease.
    pub holder: Option<String>,
    pub seconds: Option<i64>,
    pub transitions: i64,
    /// The present term, or the last term if there is no holder.
    pub term: Option<TermRecord>,
}

/// Describes one term, which is a period in which one member holds a singleton. The record has the facts that another
/// member needs in order to prove that the holder has died.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TermRecord {
    pub singleton: String,
    pub token: u64,
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    pub started: Timestamp,
    /// The holder's run, if the holder has a mesh. The term ends with that run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    /// The term is *bound* to that run: the term lasts as long as the run, even if the Lease is not renewed.
    #[serde(default, rename = "bound", skip_serializing_if = "std::ops::Not::not")]
    pub is_bound: bool,
}

impl TermRecord {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a term holds only strings and numbers")
    }
}

#[derive(Deserialize, Message)]
struct Wire {
    #[prost(message, required, tag = 1)]
    metadata: Metadata,
    #[prost(message, required, tag = 2)]
    spec: Spec,
}

#[derive(Deserialize, Message)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[prost(string, optional, tag = 1)]
    holder_identity: Option<String>,
    #[prost(int64, optional, tag = 2)]
    lease_duration_seconds: Option<i64>,
    #[prost(int64, optional, tag = 5)]
    lease_transitions: Option<i64>,
}

impl Object for Lease {
    const GROUP: &str = "coordination.k8s.io";
    const RESOURCE: &str = "leases";

    fn name(&self) -> &str {
        &self.name
    }

    fn version(&self) -> &str {
        &self.version
    }
}

impl<'de> Deserialize<'de> for Lease {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Wire::deserialize(deserializer)?.into_lease().map_err(D::Error::custom)
    }
}

impl Decode for Lease {
    const KIND: &str = "Lease";

    fn from_protobuf(bytes: Bytes) -> Result<Self, String> {
        Ok(Wire::decode(bytes).map_err(|error| error.to_string())?.into_lease()?)
    }
}

impl Wire {
    fn into_lease(self) -> Result<Lease, &'static str> {
        let Self { metadata, spec } = self;
        if !metadata.is_stored() {
            return Err("the object is not a stored Lease");
        }
        Ok(Lease {
            term: metadata.annotation(ANNOTATION).and_then(|text| serde_json::from_str(&text).ok()),
            name: metadata.name,
            version: metadata.resource_version,
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            seconds: spec.lease_duration_seconds,
            transitions: spec.lease_transitions.unwrap_or(0),
        })
    }
}
