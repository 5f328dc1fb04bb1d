//! Pods in, true differences out: rules 4 and 5.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt,
    sync::Arc,
};

use jiff::Timestamp;

use super::{AddressFamily, Event, LeftReason, Member, Pod, Topology, pod::Absence};
use crate::text::Escaped;

/// A pod's namespace and name.
type Key = (Arc<str>, Arc<str>);

pub(crate) struct View {
    family: Option<AddressFamily>,
    pods: HashMap<Key, Entry>,
    /// The pods that carry each id. A copied pod has its original's record; the older pod counts.
    claims: HashMap<String, Vec<(Option<Timestamp>, Key)>>,
    grace_ends: BTreeSet<(Timestamp, Key)>,
    /// The ids whose pods have changed since the last `settle`, and why each left if it did.
    touched: BTreeMap<String, LeftReason>,
    topology: Topology,
}

struct Entry {
    uid: String,
    created: Option<Timestamp>,
    grace_ends: Option<Timestamp>,
    said_leaving: bool,
    exited: Option<Timestamp>,
    verdict: Result<Member, Absence>,
}

/// A pod that has the cluster's label and is no member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NonMember {
    key: Key,
    reason: String,
}

impl View {
    pub fn new(family: Option<AddressFamily>) -> Self {
        let (pods, claims, grace_ends, touched) = Default::default();
        Self { family, pods, claims, grace_ends, touched, topology: Topology::new() }
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn set_stale(&mut self, stale: bool) {
        self.topology.set_stale(stale);
    }

    /// Takes in a pod. Returns it if its record has just become unusable, which deserves one warning.
    pub fn put(&mut self, namespace: &Arc<str>, pod: &Pod, now: Timestamp) -> Option<NonMember> {
        let record = pod.decode_record();
        let said_leaving = record.as_ref().is_ok_and(|record| record.leaving);
        let container = record.as_ref().ok().and_then(|record| pod.container(record.container.as_deref()));
        let exited = container.and_then(|container| container.observed_exit());
        let verdict = record.and_then(|record| {
            let status = pod.judge(&record, now)?;
            Ok(Member::new(namespace.clone(), pod, record, status, self.family))
        });

        let key: Key = (namespace.clone(), pod.name.as_str().into());
        let unusable = matches!(verdict, Err(Absence::Unusable(_)))
            && self.pods.get(&key).is_none_or(|old| old.verdict != verdict);
        let warning = verdict.as_ref().err().filter(|_| unusable).map(|why| NonMember::new(&key, why));
        let (uid, created, grace_ends) = (pod.uid.clone(), pod.created, pod.grace_ends);
        self.set(key, Some(Entry { uid, created, grace_ends, said_leaving, exited, verdict }));
        warning
    }

    pub fn remove(&mut self, namespace: &Arc<str>, name: &str) {
        self.set((namespace.clone(), name.into()), None);
    }

    /// Removes the namespace's pods that a full list did not name.
    pub fn retain(&mut self, namespace: &str, listed: &HashSet<&str>) {
        let missing = |key: &&Key| *key.0 == *namespace && !listed.contains(&*key.1);
        for key in self.pods.keys().filter(missing).cloned().collect::<Vec<Key>>() {
            self.set(key, None);
        }
    }

    /// When the next grace period of a member ends.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.grace_ends.first().map(|(end, _)| *end)
    }

    pub fn expire(&mut self, now: Timestamp) {
        while let Some((_, key)) = self.grace_ends.first().filter(|(end, _)| *end <= now).cloned() {
            let old = &self.pods[&key];
            let expired = Entry { uid: old.uid.clone(), verdict: Err(Absence::Expired), ..*old };
            self.set(key, Some(expired));
        }
    }

    /// Brings the topology up to date with the pods, and returns the difference, leaves first.
    pub fn settle(&mut self) -> Vec<Event> {
        let mut events: Vec<Event> = Vec::new();
        for (id, reason) in std::mem::take(&mut self.touched) {
            let oldest = self.claims.get(&id).and_then(|claims| claims.iter().min());
            let new = oldest.and_then(|(_, key)| self.pods[key].verdict.as_ref().ok());
            match (self.topology.member(&id), new) {
                (old, new) if old == new => continue,
                (None, Some(new)) => events.push(Event::Joined(new.clone())),
                (Some(_), Some(new)) => events.push(Event::Changed(new.clone())),
                (old, None) => events.extend(old.map(|old| Event::Left(old.clone(), reason))),
            }
            match new {
                Some(new) => self.topology.put(new.clone()),
                None => self.topology.remove(&id),
            }
        }
        events.sort_by_key(|event| !matches!(event, Event::Left(..)));
        events
    }

    /// Whether the kubelet saw the member's container in that very pod exit after `started`.
    pub fn has_exited(&self, namespace: &str, pod: &str, uid: &str, started: Timestamp) -> bool {
        let entry = self.pods.get(&(namespace.into(), pod.into()));
        entry.is_some_and(|entry| entry.uid == uid && entry.exited.is_some_and(|at| at > started))
    }

    pub fn non_members(&self) -> Vec<NonMember> {
        let explain = |(key, entry): (&Key, &Entry)| match &entry.verdict {
            Err(absence) => Some(NonMember::new(key, absence)),
            Ok(copy) => {
                let original = self.topology.member(copy.id()).filter(|original| *original != copy)?;
                Some(NonMember::new(key, format_args!("its record is a copy of that of {original}")))
            }
        };
        let mut all: Vec<NonMember> = self.pods.iter().filter_map(explain).collect();
        all.sort_by(|one, other| one.key.cmp(&other.key));
        all
    }

    fn set(&mut self, key: Key, new: Option<Entry>) {
        if let Some(old) = self.pods.remove(&key)
            && let Ok(member) = &old.verdict
        {
            if let Some(claims) = self.claims.get_mut(member.id()) {
                claims.retain(|(_, claimant)| *claimant != key);
                if claims.is_empty() {
                    self.claims.remove(member.id());
                }
            }
            if let Some(end) = old.grace_ends {
                self.grace_ends.remove(&(end, key.clone()));
            }
            self.touched.insert(member.id().to_owned(), old.reason(new.as_ref()));
        }
        let Some(new) = new else { return };
        if let Ok(member) = &new.verdict {
            self.claims.entry(member.id().to_owned()).or_default().push((new.created, key.clone()));
            self.grace_ends.extend(new.grace_ends.map(|end| (end, key.clone())));
            self.touched.entry(member.id().to_owned()).or_insert(LeftReason::Removed);
        }
        self.pods.insert(key, new);
    }
}

impl Entry {
    /// Why this entry's member has left, should `new` no longer hold it.
    fn reason(&self, new: Option<&Self>) -> LeftReason {
        match new.filter(|new| new.uid == self.uid).map(|new| &new.verdict) {
            None | Some(Err(Absence::NoRecord)) if self.said_leaving => LeftReason::Graceful,
            None | Some(Err(Absence::NoRecord | Absence::Unusable(_) | Absence::Deleted)) => {
                LeftReason::Removed
            }
            Some(Ok(_)) => LeftReason::Replaced,
            Some(Err(Absence::Died)) => LeftReason::Crashed,
            Some(Err(Absence::Expired)) => LeftReason::Expired,
            Some(Err(Absence::NotRunning(_) | Absence::Phase(_) | Absence::NoAddress)) => LeftReason::Lost,
        }
    }
}

impl NonMember {
    fn new(key: &Key, reason: impl fmt::Display) -> Self {
        Self { key: key.clone(), reason: reason.to_string() }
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

/// Shows the pod and why it is no member, on one line that is safe to print.
impl fmt::Display for NonMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}/{} is no member: {}", self.namespace(), Escaped(self.pod()), self.reason)
    }
}

#[cfg(test)]
mod tests;
