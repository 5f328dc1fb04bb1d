//! Decodes the metadata that pods and Leases have in common, from JSON and from protobuf.
//!
//! Text that the server does not check is read as bytes, because in protobuf the server passes on text that is not
//! valid UTF-8.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use serde::Deserialize;

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub generate_name: String,
    #[prost(string, tag = 5)]
    pub uid: String,
    #[prost(string, tag = 6)]
    pub resource_version: String,
    #[prost(message, optional, tag = 8)]
    pub creation_timestamp: Option<Time>,
    #[prost(message, optional, tag = 9)]
    pub deletion_timestamp: Option<Time>,
    #[prost(int64, optional, tag = 10)]
    pub deletion_grace_period_seconds: Option<i64>,
    #[prost(btree_map = "string, bytes", tag = 11)]
    labels: BTreeMap<String, Bytes>,
    #[prost(btree_map = "string, bytes", tag = 12)]
    annotations: BTreeMap<String, Bytes>,
}

impl Metadata {
    pub fn is_stored(&self) -> bool {
        !self.name.is_empty() && !self.resource_version.is_empty()
    }

    pub fn label(&self, key: &str) -> Option<String> {
        self.labels.get(key).map(text)
    }

    pub fn annotation(&self, key: &str) -> Option<String> {
        self.annotations.get(key).map(text)
    }
}

pub(super) fn text(bytes: &Bytes) -> String {
    // `from_utf8` is much quicker than the lossy conversion, and hardly ever fails.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), String::from)
}

/// A Kubernetes time, which is in whole seconds. In protobuf, a time that is not set is an empty message.
#[derive(Clone, Copy, Deserialize, Message)]
#[serde(from = "Timestamp")]
pub(super) struct Time {
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self { seconds: Some(time.as_second()) }
    }
}

pub(super) fn time(time: Option<Time>) -> Option<Timestamp> {
    Timestamp::from_second(time?.seconds?).ok()
}
