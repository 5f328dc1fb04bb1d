//! Decodes a pod from JSON or from protobuf, straight into the few facts that we keep.

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Deserializer, de::Error};

use super::{
    Object,
    decode::Decode,
    metadata::{Metadata, Time, text, time},
};
use crate::membership::{
    Revision,
    pod::{Container, Exit, Pod},
    record::{ANNOTATION, DELETION_COST, LABEL, LOAD_QUESTION, TEMPLATE_HASH},
};

#[derive(Deserialize, Message)]
struct Wire {
    #[prost(message, required, tag = 1)]
    metadata: Metadata,
    #[prost(message, required, tag = 2)]
    spec: Spec,
    #[prost(message, required, tag = 3)]
    status: Status,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, repeated, tag = 2)]
    containers: Vec<Named>,
    #[prost(string, optional, tag = 10)]
    node_name: Option<String>,
    #[prost(message, repeated, tag = 20)]
    init_containers: Vec<Named>,
}

#[derive(Deserialize, Message)]
#[serde(rename_all = "camelCase")]
struct Named {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, optional, tag = 24)]
    restart_policy: Option<String>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[prost(bytes = "bytes", tag = 1)]
    phase: Bytes,
    #[prost(message, repeated, tag = 2)]
    conditions: Vec<Condition>,
    #[prost(string, optional, tag = 6)]
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    #[prost(message, repeated, tag = 8)]
    container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = 10)]
    init_container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = 12)]
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Ip>,
}

#[derive(Deserialize, Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = 1)]
    r#type: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    status: Bytes,
}

#[derive(Deserialize, Message)]
struct Ip {
    #[prost(string, tag = 1)]
    ip: String,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    #[prost(bytes = "bytes", tag = 1)]
    name: Bytes,
    #[prost(message, required, tag = 2)]
    state: State,
    #[prost(message, required, tag = 3)]
    last_state: State,
    #[prost(int64, tag = 5)]
    restart_count: i64,
}

#[derive(Deserialize, Message)]
struct State {
    #[prost(message, optional, tag = 2)]
    running: Option<Running>,
    #[prost(message, optional, tag = 3)]
    terminated: Option<Terminated>,
}

#[derive(Deserialize, Message)]
#[serde(rename_all = "camelCase")]
struct Running {
    #[prost(message, optional, tag = 1)]
    started_at: Option<Time>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    #[prost(bytes = "bytes", tag = 3)]
    reason: Bytes,
    #[prost(message, optional, tag = 6)]
    finished_at: Option<Time>,
}

impl Object for Pod {
    const GROUP: &str = "";
    const RESOURCE: &str = "pods";

    fn name(&self) -> &str {
        &self.name
    }

    fn version(&self) -> &str {
        &self.version
    }
}

impl<'de> Deserialize<'de> for Pod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Wire::deserialize(deserializer)?.into_pod().map_err(D::Error::custom)
    }
}

impl Decode for Pod {
    const KIND: &str = "Pod";

    fn from_protobuf(bytes: Bytes) -> Result<Self, String> {
        Ok(Wire::decode(bytes).map_err(|error| error.to_string())?.into_pod()?)
    }
}

impl Wire {
    fn into_pod(self) -> Result<Pod, &'static str> {
        let Self { metadata, spec, status } = self;
        if !metadata.is_stored()
            || metadata.uid.is_empty()
            || spec.containers.is_empty()
            || status.phase.is_empty()
        {
            return Err("the object is not a stored Pod");
        }
        let statuses = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let inits = spec
            .init_containers
            .into_iter()
            .map(|init| (init.name, init.restart_policy.as_deref() != Some("Always")));
        let mut containers: Vec<Container> =
            (spec.containers.into_iter().map(|it| (it.name, false)).chain(inits))
                .map(|(name, is_init)| {
                    container(statuses().find(|status| status.name == name), name, is_init)
                })
                .collect();
        let default_container = metadata.annotation("kubectl.kubernetes.io/default-container");
        containers.sort_by_key(|container| Some(&container.name) != default_container.as_ref());
        let ips = status.pod_ips.iter().map(|ip| &ip.ip);
        let ips = ips.chain(status.pod_ip.iter().filter(|_| status.pod_ips.is_empty()));
        let grace_ends = time(metadata.deletion_timestamp);
        let hash = metadata.label(TEMPLATE_HASH).or_else(|| metadata.label("controller-revision-hash"));
        Ok(Pod {
            revision: hash.map(|hash| Revision::new(hash, &metadata.generate_name)),
            load_question: metadata.annotation(LOAD_QUESTION),
            created: time(metadata.creation_timestamp),
            cluster: metadata.label(LABEL),
            node: spec.node_name.filter(|node| !node.is_empty()),
            zone: metadata.label("topology.kubernetes.io/zone"),
            record: metadata.annotation(ANNOTATION),
            deletion_cost: metadata.annotation(DELETION_COST),
            grace_ends,
            deleted: grace_ends.is_some() && metadata.deletion_grace_period_seconds == Some(0),
            ready: status
                .conditions
                .iter()
                .any(|condition| condition.r#type == "Ready" && condition.status == "True"),
            ips: ips.filter_map(|ip| ip.parse().ok()).collect(),
            phase: text(&status.phase),
            containers,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
        })
    }
}

fn container(status: Option<&ContainerStatus>, name: String, is_init: bool) -> Container {
    let Some(ContainerStatus { state, last_state, restart_count, .. }) = status else {
        return Container { name, is_init, ..Container::default() };
    };
    let exit = state.terminated.as_ref().or(last_state.terminated.as_ref());
    Container {
        name,
        is_init,
        running: state.running.is_some(),
        started: state.running.as_ref().and_then(|run| time(run.started_at)),
        restarts: u32::try_from(*restart_count).unwrap_or(0),
        exit: exit
            .map(|run| Exit { at: time(run.finished_at), observed: run.reason != "ContainerStatusUnknown" }),
    }
}
