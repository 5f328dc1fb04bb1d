//! Decides what to write on our own pod, by comparing the pod with what the pod should say.

use serde_json::{Map, Value, json};

use crate::{
    Error,
    membership::{
        Pod, Record,
        record::{ANNOTATION, DELETION_COST, LABEL},
    },
    text::Escaped,
};

/// Refuses a record that may not be written, at a join and at every later change.
pub(super) fn check_record(record: &Record) -> Result<(), Error> {
    record.check().map_err(|fault| Error::config(format!("this member's record cannot be written: {fault}")))
}

/// What the pod should say.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Intent {
    pub cluster: String,
    pub uid: String,
    pub record: Record,
    /// Whether our label and record should be on the pod. False once they are to be removed.
    pub present: bool,
    /// Whether our record has been on the pod. If so, another process's record on the pod can be a successor's
    /// record.
    pub written: bool,
    /// The deletion cost that the pod should have while this member holds a singleton.
    pub cost: Option<String>,
    /// The `replaced_cost` that the record on the pod last had. This copy is used if someone removes the record.
    pub replaced_cost: Option<String>,
    /// How many singletons this member holds.
    pub terms: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Plan {
    Nothing,
    Write(Value),
    Evicted(String),
}

impl Intent {
    /// Decides what to write on `pod`. `in_doubt` is the pod's version at the last write that got no answer.
    ///
    /// Such a write may still arrive. Every write names the version that it builds on, so any newer write makes the
    /// late write fail. So if the pod is right as it is but still has that version, we write just to change the
    /// version.
    pub(super) fn plan(&self, pod: &Pod, in_doubt: Option<&str>) -> Plan {
        let found = pod.decode_record().ok();
        if let Some(why) = self.eviction(pod, found.as_ref()) {
            return Plan::Evicted(why);
        }
        let own_cost = self.own_cost(pod, found.as_ref());
        let mut labels: Map<String, Value> = Map::new();
        let mut annotations: Map<String, Value> = Map::new();
        if self.present {
            if pod.cluster.is_none() {
                labels.insert(LABEL.into(), json!(self.cluster));
            }
            let mut record = self.record.clone();
            record.replaced_cost = self.cost_due().map(|_| own_cost.unwrap_or_default().into());
            if found.as_ref() != Some(&record) {
                annotations.insert(ANNOTATION.into(), json!(record.encode()));
            }
        } else if found.as_ref().map_or(self.written, |found| found.id == self.record.id) {
            if pod.cluster.is_some() && !self.record.keep_label {
                labels.insert(LABEL.into(), Value::Null);
            }
            if pod.record.is_some() {
                annotations.insert(ANNOTATION.into(), Value::Null);
            }
        }
        let cost = self.cost_due().map(String::as_str).or(own_cost);
        if cost != pod.deletion_cost.as_deref() {
            annotations.insert(DELETION_COST.into(), json!(cost));
        }

        if labels.is_empty() && annotations.is_empty() {
            if in_doubt != Some(&pod.version) {
                return Plan::Nothing;
            }
            let farewell = || {
                let mut record = self.record.clone();
                record.leaving = true;
                record.encode()
            };
            // JSON ignores a trailing space, but the server stores a new version for it.
            let changed = pod.record.as_ref().map_or_else(farewell, |text| format!("{text} "));
            annotations.insert(ANNOTATION.into(), json!(changed));
        }
        Plan::Write(json!({
            "metadata": {
                "uid": self.uid, "resourceVersion": pod.version, "labels": labels, "annotations": annotations
            }
        }))
    }

    /// The deletion cost that the pod would have if we had not set a cost. That cost is kept in the record, so that
    /// it is still known after a crash.
    fn own_cost<'a>(&'a self, pod: &'a Pod, found: Option<&'a Record>) -> Option<&'a str> {
        let present = pod.deletion_cost.as_deref();
        match found.map_or(&self.replaced_cost, |found| &found.replaced_cost) {
            _ if self.cost.is_none() || present != self.cost.as_deref() => present,
            Some(replaced) => Some(replaced.as_str()).filter(|cost| !cost.is_empty()),
            None => present,
        }
    }

    fn cost_due(&self) -> Option<&String> {
        self.cost.as_ref().filter(|_| self.present && self.terms > 0)
    }

    /// Whether a pod that matches the intent `other` also matches this intent.
    pub(super) fn is_met_by(&self, other: &Self) -> bool {
        (&self.record, self.present, self.cost_due()) == (&other.record, other.present, other.cost_due())
    }

    /// Why the member is evicted from `pod`, or `None` if it is not.
    fn eviction(&self, pod: &Pod, found: Option<&Record>) -> Option<String> {
        let successor = |found: &Record| found.id != self.record.id && found.started >= self.record.started;
        match &pod.cluster {
            _ if pod.uid != self.uid => Some("its pod was replaced by another of the same name".into()),
            _ if pod.deleted => Some("its pod was deleted".into()),
            Some(other) if *other != self.cluster => {
                Some(format!("its pod is now labelled for the cluster \"{}\"", Escaped(other)))
            }
            _ if self.written && found.is_some_and(successor) => {
                Some("another process has joined from its pod".into())
            }
            // Peers have taken that exit as proof of the member's death, so the member may not come back.
            _ if pod.proven_exit(&self.record).is_some_and(|at| at > self.record.started) => Some(format!(
                "the kubelet says that its container \"{}\" has exited; check `Builder::container`",
                Escaped(self.record.container.as_deref().unwrap_or_default())
            )),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests;
