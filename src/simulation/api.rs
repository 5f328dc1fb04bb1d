//! The API server: the pods, their history, and the singleton's Lease.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::{CLUSTER, SECOND, Time};
use crate::{
    kubernetes::lease::Lease,
    membership::{
        Pod, Record, Revision,
        pod::{Container, Exit},
    },
    singleton::election::is_term_of,
};

/// How the API server treats one member's requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiFault {
    Refused,
    Silent,
    /// Requests take effect after this long, and are never answered.
    Late(Time),
    /// Requests and answers each take up to this long.
    Slow(Time),
    /// Each write takes exactly this long. Reads and watches are quick.
    SlowWrites(Time),
    /// The next request gets its answer only at a second try, this long after the first. That is so if the pooled connections are silent,
    /// and if the server has answered with a 429 and a `Retry-After`.
    SecondTry(Time),
}

/// A pod after one change.
pub struct Version {
    pub pod: Pod,
    pub removed: bool,
    pub namespace: usize,
}

/// A write to the Lease, for the term with this token.
pub struct LeaseWrite {
    pub token: u64,
    /// By the writer's clock.
    pub sent: Instant,
    pub change: LeaseChange,
}

pub enum LeaseChange {
    /// With the body of the request. A late release is such a write too.
    Bid(Box<Value>),
    Renewal,
    Release,
}

pub enum LeaseOutcome {
    Done(Lease),
    /// The Lease is not as the write expected. This is the Lease as it is.
    Conflict(Option<Lease>),
    Failed,
}

#[derive(Default)]
pub struct Api {
    /// Each pod and its record, by the index of the pod's process.
    pods: BTreeMap<usize, (Pod, Option<Record>)>,
    /// Every change so far. The version of a change is its index here, plus one.
    pub history: Vec<Arc<Version>>,
    /// The latest version of each pod that has the cluster's label, and so would be listed.
    pub listed: BTreeMap<usize, Arc<Version>>,
    /// The namespace of each pod that has ever existed.
    namespaces: Vec<usize>,
    pub lease: Option<Lease>,
    /// Every version of the Lease so far. A version is its index here, plus one.
    pub lease_history: Vec<Lease>,
    pub outages: u32,
}

/// The server's clock, in whole seconds.
pub fn date(now: Time) -> Timestamp {
    Timestamp::from_second((1_800_000_000 + now / SECOND) as i64).unwrap()
}

impl Api {
    pub fn create(
        &mut self,
        index: usize,
        namespace: usize,
        node: usize,
        ready: bool,
        revision: Option<Revision>,
        record: Record,
    ) {
        self.namespaces.push(namespace);
        let pod = Pod {
            name: record.id.clone(),
            uid: record.id.clone(),
            node: Some(format!("node-{node}")),
            phase: "Running".into(),
            ready,
            revision,
            ips: vec![[10, 0, 0, 1].into()],
            containers: vec![Container { running: true, ..Container::default() }],
            ..Pod::default()
        };
        self.pods.insert(index, (pod, Some(record)));
        self.change(index, |_, _| ());
    }

    pub fn pod(&self, index: usize) -> Option<&Pod> {
        self.pods.get(&index).map(|(pod, _)| pod)
    }

    pub fn record(&self, index: usize) -> Option<&Record> {
        self.pods.get(&index)?.1.as_ref()
    }

    /// Whether Kubernetes has removed the member for good.
    pub fn has_removed(&self, index: usize, now: Time) -> bool {
        self.pod(index).is_none_or(|pod| pod.grace_ends.is_some_and(|end| end <= date(now)))
    }

    pub fn change(&mut self, index: usize, edit: impl FnOnce(&mut Pod, &mut Option<Record>)) {
        let Some((pod, record)) = self.pods.get_mut(&index) else { return };
        edit(pod, record);
        pod.version = (self.history.len() + 1).to_string();
        (pod.record, pod.cluster) = record.as_ref().map(|record| (record.encode(), CLUSTER.into())).unzip();
        let namespace: usize = self.namespaces[index];
        let version = match record {
            Some(_) => Arc::new(Version { pod: pod.clone(), removed: pod.deleted, namespace }),
            // A watch shows the removal of the label with the pod's previous content.
            None => match self.listed.get(&index) {
                Some(last) => Arc::new(Version { pod: last.pod.clone(), removed: true, namespace }),
                None => return,
            },
        };
        if version.removed {
            self.listed.remove(&index);
        } else {
            self.listed.insert(index, version.clone());
        }
        self.history.push(version);
    }

    pub fn delete(&mut self, index: usize) {
        self.change(index, |pod, _| pod.deleted = true);
        self.pods.remove(&index);
    }

    pub fn set_ready(&mut self, index: usize, ready: bool) {
        if self.pod(index).is_some_and(|pod| pod.ready != ready) {
            self.change(index, |pod, _| pod.ready = ready);
        }
    }

    pub fn write_lease(
        &mut self,
        writer: &str,
        LeaseWrite { token, change, .. }: LeaseWrite,
    ) -> LeaseOutcome {
        let version: Option<&str> = self.lease.as_ref().map(|lease| &*lease.version);
        let ours: Option<&Lease> = self.lease.as_ref().filter(|lease| is_term_of(lease, writer, token));
        let mut lease: Lease = match (change, ours) {
            (LeaseChange::Bid(mut body), _) if body["metadata"]["resourceVersion"].as_str() == version => {
                body["metadata"]["resourceVersion"] = "0".into();
                body["metadata"]["uid"] = "lease".into();
                serde_json::from_str(&body.to_string()).unwrap()
            }
            (LeaseChange::Renewal, Some(lease)) => lease.clone(),
            (LeaseChange::Release, Some(lease)) => Lease { holder: None, ..lease.clone() },
            _ => return LeaseOutcome::Conflict(self.lease.clone()),
        };
        lease.version = (self.lease_history.len() + 1).to_string();
        self.lease_history.push(lease.clone());
        self.lease = Some(lease.clone());
        LeaseOutcome::Done(lease)
    }

    pub fn report_exit(&mut self, index: usize, at: Time) {
        self.change(index, |pod, _| {
            let exit = Some(Exit { at: Some(date(at)), observed: true });
            pod.ready = false;
            pod.containers[0] = Container { exit, ..Container::default() };
        });
    }
}
