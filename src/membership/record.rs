//! The record, which a member writes on its own pod. `docs/record.md` describes the format.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Aside, ImpossibleNumber, LoadReport, Registration, Seat, Standing, StoreMark, Unlinked, WaitGroup,
};
use crate::{
    placement::KindPlacement,
    text::{Escaped, is_dns_name},
};

/// The label whose value is the cluster's name.
pub(crate) const LABEL: &str = "ractor-kube/cluster";
/// The annotation that holds the record.
pub(crate) const ANNOTATION: &str = "ractor-kube/member";
/// The annotation by which an operator asks a member for its load. Each new value is a new question.
pub(crate) const LOAD_QUESTION: &str = "ractor-kube/ask-load";
/// The label that has the revision of a Deployment's pod.
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";
/// The annotation by which a ReplicaSet picks the pods to remove first.
pub(crate) const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// The version of the mesh's protocol that this build speaks. This build links with no member of an older version.
#[cfg(feature = "cluster")]
pub(crate) const PROTOCOL: u32 = 3;

const VERSION: u64 = 1;
/// The largest record that a member writes. This is a quarter of what a pod's annotations may total, which leaves
/// room for other tools.
const WRITE_LIMIT: usize = 64 * 1024;
/// The largest record that a member reads. This is all that a pod's annotations may total.
const READ_LIMIT: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    v: u64,
    pub id: String,
    pub port: u16,
    pub kinds: Vec<String>,
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "is_false")]
    pub leaving: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// Whether `container` is only a guess. If so, that container's exit is no proof that the member has died.
    #[serde(default, rename = "containerGuessed", skip_serializing_if = "is_false")]
    pub container_guessed: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub meta: BTreeMap<String, String>,
    /// Whether the label came from the pod template, so that a leave keeps the label. After a crash, the next process
    /// in the pod learns that from this field.
    #[serde(default, rename = "keepLabel", skip_serializing_if = "is_false")]
    pub keep_label: bool,
    /// The container's restart count while this process runs in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
    /// The newest version of the mesh's protocol that the member speaks, or 0 if the member has no mesh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<u32>,
    /// The public key that the member shows on its links: a SubjectPublicKeyInfo, in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<Standing>,
    /// Whether this member has seen its pod Ready. Only a member with a mesh sets this field and the next.
    #[serde(default, rename = "wasReady", skip_serializing_if = "is_false")]
    pub was_ready: bool,
    /// The kinds that this member has left to other hosts, because its pod has stayed not Ready.
    #[serde(default, rename = "yieldedKinds", skip_serializing_if = "BTreeSet::is_empty")]
    pub yielded_kinds: BTreeSet<String>,
    /// The peers that this member cannot link to, and why, for cases that no other member would report. This field is
    /// only for diagnosis by people.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unlinked: Vec<Unlinked>,
    /// A few of the actors that have waited long. This field too is only for diagnosis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<WaitGroup>,
    /// Every kind that the member has a factory for, or no kind if that list would be too large.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub registered: Vec<Registration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seat: Option<Seat>,
    /// The kinds of entities that are in a placement group, or have identities that always run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub placement: BTreeMap<String, KindPlacement>,
    /// The answer to the last question about the member's load. This field is only for diagnosis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadReport>,
    /// The store that a host of durable entities uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreMark>,
    /// Why the member cannot use its store. This field is only for diagnosis.
    #[serde(default, rename = "storeFault", skip_serializing_if = "Option::is_none")]
    pub store_fault: Option<String>,
    /// Set while the pod has the deletion cost of a singleton's holder. This is the pod's earlier cost, which is put
    /// back afterwards, or empty if the pod had no cost.
    #[serde(default, rename = "replacedCost", skip_serializing_if = "Option::is_none")]
    pub replaced_cost: Option<String>,
    /// Used only in the JSON text, where this field takes the place of `kinds` while the member stands aside. A
    /// reader that ignores the standing then finds no kinds, and so also leaves the member out of placement.
    #[serde(default, rename = "asideKinds", skip_serializing_if = "Vec::is_empty")]
    aside_kinds: Vec<String>,
}

fn is_false(value: &bool) -> bool {
    !value
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RecordError {
    #[error("it has {size} bytes, and the limit is {limit}; use fewer or shorter kinds and metadata")]
    TooLarge { size: usize, limit: usize },
    #[error("it has format version {0}, and this build reads only version {VERSION}")]
    Version(u64),
    #[error("it is malformed: {}", Escaped(.0))]
    Malformed(String),
    #[error("its id is empty")]
    EmptyId,
    #[error("its port is 0; give the port that the member listens on")]
    NoPort,
    #[error("one of its kinds is empty")]
    EmptyKind,
    #[error("its host \"{}\" is neither an IP address nor a DNS name; give it without a port", Escaped(.0))]
    Host(String),
    #[error("in its standing, {0}")]
    Standing(ImpossibleNumber),
}

impl Record {
    pub fn new(id: String, port: u16, kinds: Vec<String>, started: Timestamp) -> Self {
        Self {
            v: VERSION,
            id,
            port,
            kinds,
            started,
            leaving: false,
            host: None,
            container: None,
            container_guessed: false,
            meta: BTreeMap::new(),
            keep_label: false,
            restarts: None,
            protocol: None,
            key: None,
            standing: None,
            was_ready: false,
            yielded_kinds: BTreeSet::new(),
            unlinked: Vec::new(),
            waits: Vec::new(),
            registered: Vec::new(),
            seat: None,
            placement: BTreeMap::new(),
            load: None,
            store: None,
            store_fault: None,
            replaced_cost: None,
            aside_kinds: Vec::new(),
        }
    }

    pub fn decode(text: &str) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }

        if text.len() > READ_LIMIT {
            return Err(RecordError::TooLarge { size: text.len(), limit: READ_LIMIT });
        }
        // Without this check, serde would also accept a JSON array of the fields.
        if !text.trim_start().starts_with('{') {
            return Err(RecordError::Malformed("not a JSON object".into()));
        }
        let mut record: Self =
            serde_json::from_str(text).map_err(|error| match serde_json::from_str(text) {
                Ok(Versioned { v }) if v != VERSION => RecordError::Version(v),
                _ => RecordError::Malformed(error.to_string()),
            })?;
        record.kinds.append(&mut record.aside_kinds);
        record.check_fields()?;
        Ok(record)
    }

    pub fn encode(&self) -> String {
        let mut written = self.clone();
        if self.aside().is_some() {
            written.aside_kinds.append(&mut written.kinds);
        }
        serde_json::to_string(&written).expect("a record holds only strings and numbers")
    }

    /// Takes the mark of the member's store, or why the member cannot use its store.
    #[cfg(feature = "cluster")]
    pub fn set_store(&mut self, outcome: Result<StoreMark, String>) {
        self.store_fault = outcome.as_ref().err().cloned();
        self.store = outcome.ok();
    }

    pub fn aside(&self) -> Option<Aside> {
        self.standing.as_ref()?.aside
    }

    /// Whether the member has registered `kind` as an entity. Seats apply only to such kinds.
    pub fn has_entities_of(&self, kind: &str) -> bool {
        self.registered.iter().any(|registration| registration.kind == kind && registration.is_entity())
    }

    /// Whether the member may be running entities or singletons.
    pub fn has_run(&self) -> bool {
        self.standing.as_ref().is_some_and(|standing| standing.run > 0)
    }

    /// Checks that this record may be written, both now and later when `leaving` is added. The fields that the
    /// library fills in later do not count towards the size, so that a record that fits at the join always fits.
    pub fn check(&self) -> Result<(), RecordError> {
        self.check_fields()?;
        let counted = Self {
            leaving: true,
            restarts: None,
            protocol: None,
            key: None,
            standing: None,
            was_ready: false,
            yielded_kinds: BTreeSet::new(),
            container: None,
            container_guessed: false,
            unlinked: Vec::new(),
            waits: Vec::new(),
            registered: Vec::new(),
            seat: None,
            placement: BTreeMap::new(),
            load: None,
            store: None,
            store_fault: None,
            ..self.clone()
        };
        match counted.encode().len() {
            size if size > WRITE_LIMIT => Err(RecordError::TooLarge { size, limit: WRITE_LIMIT }),
            _ => Ok(()),
        }
    }

    fn check_fields(&self) -> Result<(), RecordError> {
        let dialable = |host: &str| {
            host.parse::<IpAddr>().is_ok() || is_dns_name(host.strip_suffix('.').unwrap_or(host))
        };
        match &self.host {
            _ if self.v != VERSION => Err(RecordError::Version(self.v)),
            _ if self.id.is_empty() => Err(RecordError::EmptyId),
            _ if self.port == 0 => Err(RecordError::NoPort),
            _ if self.kinds.iter().any(String::is_empty) => Err(RecordError::EmptyKind),
            Some(host) if !dialable(host) => Err(RecordError::Host(host.clone())),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
