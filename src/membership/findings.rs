//! What the pods show besides the members: which labelled pods are not members, and which containers have exited.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;

use crate::text::Escaped;

/// A pod's namespace and name.
pub(super) type Key = (Arc<str>, Arc<str>);

/// Cheap to clone. A map is copied only when one of its entries really changes.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    non_members: Arc<BTreeMap<Key, NonMember>>,
    /// For each pod, the pod's uid and the time at which the kubelet last saw the member's container exit.
    exits: Arc<BTreeMap<Key, (String, Timestamp)>>,
}

/// A pod that has the cluster's label but is not a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NonMember {
    key: Key,
    reason: Arc<str>,
}

impl Findings {
    pub fn non_members(&self) -> Vec<NonMember> {
        self.non_members.values().cloned().collect()
    }

    /// Whether the kubelet saw the member's container exit after `started`, in the pod with exactly this `uid`.
    pub fn has_exited(&self, namespace: &str, pod: &str, uid: &str, started: Timestamp) -> bool {
        self.exits
            .get(&(namespace.into(), pod.into()))
            .is_some_and(|(pod_uid, exited)| pod_uid == uid && *exited > started)
    }

    pub(super) fn set_non_member(&mut self, key: &Key, reason: Option<impl fmt::Display>) {
        set(&mut self.non_members, key, reason.map(|reason| NonMember::new(key, reason)));
    }

    pub(super) fn set_exit(&mut self, key: &Key, exit: Option<(String, Timestamp)>) {
        set(&mut self.exits, key, exit);
    }
}

fn set<T: Clone + PartialEq>(map: &mut Arc<BTreeMap<Key, T>>, key: &Key, value: Option<T>) {
    if map.get(key) != value.as_ref() {
        match value {
            Some(value) => Arc::make_mut(map).insert(key.clone(), value),
            None => Arc::make_mut(map).remove(key),
        };
    }
}

impl NonMember {
    pub(super) fn new(key: &Key, reason: impl fmt::Display) -> Self {
        Self { key: key.clone(), reason: reason.to_string().into() }
    }

    /// The pod's name.
    pub fn pod(&self) -> &str {
        &self.key.1
    }

    /// The pod's namespace.
    pub fn namespace(&self) -> &str {
        &self.key.0
    }
}

/// Shows the pod and why it is not a member, on one line that is safe to print.
impl fmt::Display for NonMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}/{} is no member: {}", self.namespace(), Escaped(self.pod()), self.reason)
    }
}
