//! Decodes a member's own pod, of which the member needs more than it needs of its peers' pods.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use super::{Object, decode::Decode};
use crate::membership::Pod;

/// What Kubernetes gives a pod that sets no grace period.
const DEFAULT_GRACE: i64 = 30;

/// A member reads this once, when it joins. The pod is decoded twice here, so that watched pods cost no more.
pub(crate) struct OwnPod {
    pub pod: Pod,
    /// The pod's `terminationGracePeriodSeconds`, which does not change while the pod exists.
    pub grace_period: Duration,
    pub service_account: String,
}

#[derive(Deserialize, Message)]
struct Wire {
    #[prost(message, required, tag = 2)]
    spec: Spec,
}

#[derive(Deserialize, Message)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[prost(int64, optional, tag = 4)]
    termination_grace_period_seconds: Option<i64>,
    #[prost(string, optional, tag = 8)]
    service_account_name: Option<String>,
}

impl OwnPod {
    fn new(pod: Pod, Wire { spec }: Wire) -> Self {
        let seconds: i64 = spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE);
        let grace_period = Duration::from_secs(seconds.try_into().unwrap_or(0));
        Self { pod, grace_period, service_account: spec.service_account_name.unwrap_or_default() }
    }
}

impl Object for OwnPod {
    const GROUP: &str = Pod::GROUP;
    const RESOURCE: &str = Pod::RESOURCE;

    fn name(&self) -> &str {
        self.pod.name()
    }

    fn version(&self) -> &str {
        self.pod.version()
    }
}

impl<'de> Deserialize<'de> for OwnPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let pod = Pod::deserialize(&object).map_err(D::Error::custom)?;
        Ok(Self::new(pod, Wire::deserialize(&object).map_err(D::Error::custom)?))
    }
}

impl Decode for OwnPod {
    const KIND: &str = Pod::KIND;

    fn from_protobuf(bytes: Bytes) -> Result<Self, String> {
        let wire = Wire::decode(bytes.clone()).map_err(|error| error.to_string())?;
        Ok(Self::new(Pod::from_protobuf(bytes)?, wire))
    }
}
