//! What the pods show about the members that have a standing, and which of those members are down.
//!
//! A member is down once enough of its witnesses have declared its generation, or once any record repeats that
//! verdict. A verdict stays true for good, so a view remembers the verdict after the records that showed it are gone.
//! `standing.rs` explains these terms.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    LoadReport, MemberKey, Pod, Record, Standing, Unlinked, WaitGroup,
    findings::Key,
    standing::{Verdict, refusals_needed},
};

/// The facts about one member that the ownership rules need, from the member's pod and record.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Profile {
    pub id: String,
    pub standing: Standing,
    pub uid: String,
    pub started: Timestamp,
    pub node: Option<String>,
    pub zone: Option<String>,
    pub ready: bool,
    pub unlinked: Vec<Unlinked>,
    pub waits: Vec<WaitGroup>,
    pub load: Option<LoadReport>,
    pub store_fault: Option<String>,
}

/// The profiles of the members in a view, and the verdicts on the members that are down. Cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Profiles {
    members: Arc<BTreeMap<MemberKey, Arc<Profile>>>,
    /// The verdict on each member that is down, and whether the pods still show that verdict.
    down: Arc<BTreeMap<MemberKey, (Verdict, bool)>>,
    /// How many members with a profile have left so far.
    pub departures: u64,
}

/// The records that hold declarations or verdicts. The records of members that have died count too.
#[derive(Default)]
pub(super) struct Testimony(BTreeMap<Key, Arc<Profile>>);

impl Profile {
    pub(super) fn new(pod: &Pod, record: &Record) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            standing: record.standing.clone()?,
            store_fault: record.store_fault.clone(),
            id: record.id.clone(),
            uid: pod.uid.clone(),
            started: record.started,
            node: pod.node.clone(),
            zone: pod.zone.clone().or_else(|| record.meta.get("zone").cloned()),
            ready: pod.ready,
            unlinked: record.unlinked.clone(),
            waits: record.waits.clone(),
            load: record.load.clone(),
        }))
    }

    /// The members that this profile's declarations and verdicts are about.
    fn subjects(&self) -> impl Iterator<Item = MemberKey> {
        let Standing { declared, down, .. } = &self.standing;
        declared.iter().map(|it| it.member).chain(down.iter().map(|it| it.member))
    }
}

impl Testimony {
    /// Replaces the declarations and verdicts that come from `pod`. Returns the members whose status may change.
    pub fn set(&mut self, pod: &Key, profile: Option<&Arc<Profile>>) -> Vec<MemberKey> {
        let new = profile.filter(|profile| profile.subjects().next().is_some());
        let old = match new {
            Some(new) => self.0.insert(pod.clone(), new.clone()),
            None => self.0.remove(pod),
        };
        old.iter().chain(new).flat_map(|profile| profile.subjects()).collect()
    }

    fn verdict(&self, member: MemberKey, standing: &Standing) -> Option<Verdict> {
        let Standing { run, generation, witnesses, .. } = standing;
        let mut repeated = self.0.values().flat_map(|profile| &profile.standing.down);
        if let Some(verdict) = repeated.find(|verdict| verdict.member == member && verdict.run >= *run) {
            return Some(*verdict);
        }
        let declaration = |witness: &MemberKey| {
            let records = self.0.values().filter(|profile| MemberKey::of(&profile.id) == *witness);
            let mut declared = records.flat_map(|profile| &profile.standing.declared);
            declared
                .find(|entry| (entry.member, entry.generation) == (member, *generation))
                .map(|entry| entry.ceiling)
        };
        let ceilings: Vec<u64> = witnesses.iter().filter_map(declaration).collect();
        let ceiling = *ceilings.iter().max().filter(|_| ceilings.len() >= refusals_needed(witnesses))?;
        Some(Verdict { member, run: *run, ceiling })
    }
}

impl Profiles {
    pub fn get(&self, member: MemberKey) -> Option<&Arc<Profile>> {
        self.members.get(&member)
    }

    /// The verdict on a member that is down, and whether the pods still show the verdict, so that a new view would
    /// find it too.
    pub fn down(&self, member: MemberKey) -> Option<(Verdict, bool)> {
        self.down.get(&member).copied()
    }

    /// Replaces a member's profile. Returns whether the member is down.
    pub(super) fn set(
        &mut self,
        member: MemberKey,
        profile: Option<&Arc<Profile>>,
        testimony: &Testimony,
    ) -> bool {
        if self.members.get(&member) != profile {
            let members = Arc::make_mut(&mut self.members);
            match profile {
                Some(profile) => drop(members.insert(member, profile.clone())),
                None => self.departures += u64::from(members.remove(&member).is_some()),
            }
        }
        let known = self.down.get(&member).copied();
        let down = profile.map(|it| &it.standing).filter(|standing| standing.run > 0).and_then(|standing| {
            let remembered = known.filter(|(verdict, _)| verdict.run >= standing.run);
            let shown = testimony.verdict(member, standing).map(|verdict| (verdict, true));
            shown.or(remembered.map(|(verdict, _)| (verdict, false)))
        });
        if down != known {
            let all = Arc::make_mut(&mut self.down);
            all.remove(&member);
            all.extend(down.map(|down| (member, down)));
        }
        down.is_some()
    }
}

#[cfg(test)]
mod tests;
