//! The view: it takes in pods, and returns the events that describe how the members have changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    AddressFamily, Event, Findings, LeftReason, Member, MemberKey, NonMember, Pod, Profile, Profiles,
    Topology, findings::Key, pod::Absence, profiles::Testimony,
};

pub(crate) struct View {
    family: Option<AddressFamily>,
    pods: HashMap<Key, Entry>,
    /// For each member id, the pods whose records have that id. A copied pod has the same record as the original pod,
    /// and only the older pod counts as the member.
    carriers: HashMap<String, Vec<(Option<Timestamp>, Key)>>,
    grace_ends: BTreeSet<(Timestamp, Key)>,
    /// The ids whose pods have changed since the last `settle`, each with the reason to report if that member has
    /// left.
    touched: BTreeMap<String, LeftReason>,
    topology: Topology,
    findings: Findings,
    profiles: Profiles,
    testimony: Testimony,
}

struct Entry {
    uid: String,
    created: Option<Timestamp>,
    grace_ends: Option<Timestamp>,
    said_leaving: bool,
    profile: Option<Arc<Profile>>,
    verdict: Result<Member, Absence>,
}

impl View {
    pub fn new(family: Option<AddressFamily>) -> Self {
        Self {
            family,
            pods: HashMap::new(),
            carriers: HashMap::new(),
            grace_ends: BTreeSet::new(),
            touched: BTreeMap::new(),
            topology: Topology::new(),
            findings: Findings::default(),
            profiles: Profiles::default(),
            testimony: Testimony::default(),
        }
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    pub fn profiles(&self) -> &Profiles {
        &self.profiles
    }

    pub fn set_stale(&mut self, stale: bool) {
        self.topology.set_stale(stale);
    }

    /// Takes in a pod. If the pod's record has just become unusable, returns the pod so that the caller can log a
    /// warning.
    pub fn put(&mut self, namespace: &Arc<str>, pod: &Pod, now: Timestamp) -> Option<NonMember> {
        let record = pod.credible_record(now);
        let said_leaving = record.as_ref().is_ok_and(|record| record.leaving);
        let exited = record.as_ref().ok().and_then(|record| pod.proven_exit(record));
        let profile = record.as_ref().ok().and_then(|record| Profile::new(pod, record));
        let verdict = record.and_then(|record| {
            let status = pod.judge(&record, now)?;
            Ok(Member::new(namespace.clone(), pod, record, status, self.family))
        });

        let key: Key = (namespace.clone(), pod.name.as_str().into());
        let unusable = matches!(verdict, Err(Absence::Unusable(_)))
            && self.pods.get(&key).is_none_or(|old| old.verdict != verdict);
        let warning = verdict.as_ref().err().filter(|_| unusable).map(|why| NonMember::new(&key, why));
        self.findings.set_exit(&key, exited.map(|at| (pod.uid.clone(), at)));
        let entry = Entry {
            uid: pod.uid.clone(),
            created: pod.created,
            grace_ends: pod.grace_ends,
            said_leaving,
            profile,
            verdict,
        };
        self.set(key, Some(entry));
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
            let expired = Entry {
                uid: old.uid.clone(),
                profile: old.profile.clone(),
                verdict: Err(Absence::Expired),
                ..*old
            };
            self.set(key, Some(expired));
        }
    }

    /// Brings the topology up to date with the pods. Returns the events that describe the change, `Left` events
    /// first.
    pub fn settle(&mut self) -> Vec<Event> {
        let mut events: Vec<Event> = Vec::new();
        for (id, reason) in std::mem::take(&mut self.touched) {
            let carriers = self.carriers.get(&id).map_or(&[][..], Vec::as_slice);
            let oldest = carriers.iter().min();
            let entry = oldest.map(|(_, key)| &self.pods[key]);
            let profile = entry.and_then(|entry| entry.profile.as_ref());
            let down = self.profiles.set(MemberKey::of(&id), profile, &self.testimony);
            let new = entry.and_then(|entry| entry.verdict.as_ref().ok());
            let as_down = new.filter(|_| down).map(Member::as_down);
            let new = as_down.as_ref().or(new);
            for carrier in carriers {
                let original = new.filter(|_| Some(carrier) != oldest);
                let reason = original.map(|original| format!("its record is a copy of that of {original}"));
                self.findings.set_non_member(&carrier.1, reason);
            }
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

    fn set(&mut self, key: Key, new: Option<Entry>) {
        if let Some(old) = self.pods.remove(&key)
            && let Ok(member) = &old.verdict
        {
            if let Some(carriers) = self.carriers.get_mut(member.id()) {
                carriers.retain(|(_, carrier)| *carrier != key);
                if carriers.is_empty() {
                    self.carriers.remove(member.id());
                }
            }
            if let Some(end) = old.grace_ends {
                self.grace_ends.remove(&(end, key.clone()));
            }
            self.touched.insert(member.id().to_owned(), old.reason(new.as_ref()));
        }
        for subject in self.testimony.set(&key, new.as_ref().and_then(|new| new.profile.as_ref())) {
            if let Some(profile) = self.profiles.get(subject) {
                self.touched.entry(profile.id.clone()).or_insert(LeftReason::Removed);
            }
        }
        self.findings.set_non_member(&key, new.as_ref().and_then(|new| new.verdict.as_ref().err()));
        let Some(new) = new else { return self.findings.set_exit(&key, None) };
        if let Ok(member) = &new.verdict {
            self.carriers.entry(member.id().to_owned()).or_default().push((new.created, key.clone()));
            self.grace_ends.extend(new.grace_ends.map(|end| (end, key.clone())));
            self.touched.entry(member.id().to_owned()).or_insert(LeftReason::Removed);
        }
        self.pods.insert(key, new);
    }
}

impl Entry {
    /// The reason to report if this entry's member is missing from `new`, which is the pod's next entry.
    fn reason(&self, new: Option<&Self>) -> LeftReason {
        match new.filter(|new| new.uid == self.uid).map(|new| &new.verdict) {
            None | Some(Err(Absence::NoRecord)) if self.said_leaving => LeftReason::Graceful,
            None | Some(Err(Absence::NoRecord | Absence::Unusable(_) | Absence::Deleted)) => {
                LeftReason::Removed
            }
            Some(Ok(_)) => LeftReason::Replaced,
            Some(Err(Absence::Died)) => LeftReason::Crashed,
            Some(Err(Absence::Expired)) => LeftReason::Expired,
            Some(Err(
                Absence::MayHaveDied(_) | Absence::NotRunning(_) | Absence::Phase(_) | Absence::NoAddress,
            )) => LeftReason::Lost,
        }
    }
}

#[cfg(test)]
mod tests;
