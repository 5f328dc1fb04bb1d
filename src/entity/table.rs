//! Decides which identities of one kind this member accepts, and which of them it may start. It reads no clock and
//! does no I/O, so the simulation runs it too.
//!
//! The table adds an identity only if the claims allow that. The identity then stays in this member's claim until
//! its entry is removed. An entry is *cleared* once every peer that might still have the identity has released it.
//! From then on, no other member can start the identity for as long as the entry exists.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::salt::Salt;
use crate::{lifecycle::Right, ownership::ClaimsSnapshot, placement::Name};

/// Each entry holds a `T` for the table's user.
pub(crate) struct Table<T> {
    kind: &'static str,
    entries: HashMap<Arc<str>, Entry<T>, Salt>,
    claims: Arc<ClaimsSnapshot>,
    /// For each ended epoch, how many of its identities still have an entry here.
    held: BTreeMap<u64, usize>,
    /// How many entries have ever been created.
    created: u64,
    /// The member is leaving, and accepts only what is needed to finish the work that has been accepted already.
    pub is_leaving: bool,
}

pub(crate) struct Entry<T> {
    pub value: T,
    /// The entry's place in the order of creation.
    pub serial: u64,
    changes: u64,
    is_cleared: bool,
    /// The peers that have said that they no longer have the identity, since this member last became its owner.
    released_by: Vec<Arc<str>>,
    /// Set while the identity is lost: the epoch whose region has to stay claimed until this entry is gone.
    lost_in: Option<u64>,
}

/// Where a message comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source<'a> {
    /// A sender that is free to wait for the next owner.
    Sender,
    /// An actor's hook, which may itself have to finish before this member can leave.
    Actor,
    /// The earlier owner with this id, which had accepted the cast.
    EarlierOwner(&'a str),
}

pub(crate) enum Admission<'a, T> {
    Existing(&'a T),
    /// Call [`Table::insert`] with this value.
    New(Vacancy),
    Refused,
}

pub(crate) struct Vacancy {
    is_cleared: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Lost,
    Regained,
}

/// What the ownership machine has to be told after an update.
#[derive(Default)]
pub(crate) struct Update {
    /// The epoch that has just ended still has identities here.
    pub is_held: bool,
    /// Earlier epochs whose last identities have been regained.
    pub released: Vec<u64>,
}

pub(crate) struct Removed<T> {
    pub value: T,
    /// The ended epoch whose last identity this was.
    pub released: Option<u64>,
}

impl<T> Table<T> {
    pub fn new(kind: &'static str) -> Self {
        let entries = HashMap::default();
        Self { kind, entries, claims: Arc::default(), held: BTreeMap::new(), created: 0, is_leaving: false }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry<T>> {
        self.entries.values()
    }

    pub fn get(&self, identity: &str) -> Option<&T> {
        self.entries.get(identity).map(|entry| &entry.value)
    }

    pub fn get_mut(&mut self, identity: &str) -> Option<&mut T> {
        self.entries.get_mut(identity).map(|entry| &mut entry.value)
    }

    /// Whether a message for the identity may be queued here.
    pub fn admit(&self, identity: &str, source: Source<'_>) -> Admission<'_, T> {
        if self.is_leaving && source == Source::Sender {
            return Admission::Refused;
        }
        // A forwarded cast keeps its order only if we are still waiting for the member that forwards it.
        let holders = || {
            self.claims.holders(Name { kind: self.kind, identity }).filter(|holders| match source {
                Source::EarlierOwner(sender) => holders.iter().any(|holder| **holder == *sender),
                Source::Sender | Source::Actor => true,
            })
        };
        let Some(entry) = self.entries.get(identity) else {
            let vacancy = |holders: Vec<Arc<str>>| Vacancy { is_cleared: holders.is_empty() };
            return holders().map(vacancy).map_or(Admission::Refused, Admission::New);
        };
        let is_in_order: bool =
            if entry.is_cleared { !matches!(source, Source::EarlierOwner(_)) } else { holders().is_some() };
        if entry.lost_in.is_none() && is_in_order {
            Admission::Existing(&entry.value)
        } else {
            Admission::Refused
        }
    }

    pub fn insert(&mut self, identity: Arc<str>, Vacancy { is_cleared }: Vacancy, value: T) {
        self.created += 1;
        let serial: u64 = self.created;
        let entry = Entry { value, serial, changes: 0, is_cleared, released_by: Vec::new(), lost_in: None };
        self.entries.insert(identity, entry);
    }

    /// The identity's right to run, and how often the identity has been lost or regained.
    pub fn right(&mut self, identity: &str) -> Option<(Right, u64)> {
        let entry = self.entries.get_mut(identity)?;
        let right: Right = if entry.lost_in.is_some() {
            Right::Lost { is_exclusive: entry.is_cleared }
        } else if entry.is_cleared {
            Right::Granted
        } else if let Some(holders) = self.claims.holders(Name { kind: self.kind, identity }) {
            let unasked = holders.into_iter().find(|holder| !entry.released_by.contains(holder));
            entry.is_cleared = unasked.is_none();
            unasked.map_or(Right::Granted, Right::HeldBy)
        } else {
            Right::Pending
        };
        Some((right, entry.changes))
    }

    /// Whether the identity is cleared, and has been neither lost nor regained since `changes` was read.
    pub fn may_run(&self, identity: &str, changes: u64) -> bool {
        self.entries.get(identity).is_some_and(|entry| entry.is_cleared && entry.changes == changes)
    }

    /// Records a peer's answer that it no longer has the identity. `changes` is as it was when the peer was asked.
    pub fn released_by(&mut self, identity: &str, changes: u64, peer: Arc<str>) {
        if let Some(entry) = self.entries.get_mut(identity).filter(|entry| entry.changes == changes) {
            entry.released_by.push(peer);
        }
    }

    pub fn remove(&mut self, identity: &str) -> Option<Removed<T>> {
        let Entry { value, lost_in, .. } = self.entries.remove(identity)?;
        Some(Removed { value, released: lost_in.and_then(|epoch| let_go(&mut self.held, epoch)) })
    }

    /// Takes in new claims. If an epoch has `ended`, calls `changed` for each identity that is lost or regained. That
    /// identity's actor has to get no further message.
    pub fn update(
        &mut self,
        claims: Arc<ClaimsSnapshot>,
        ended: Option<u64>,
        mut changed: impl FnMut(&Entry<T>, Change),
    ) -> Update {
        self.claims = claims;
        let Some(epoch) = ended else { return Update::default() };
        let mut released: Vec<u64> = Vec::new();
        for (identity, entry) in &mut self.entries {
            let change: Change = match (self.claims.owns(Name { kind: self.kind, identity }), entry.lost_in) {
                (false, None) => {
                    entry.lost_in = Some(epoch);
                    *self.held.entry(epoch).or_default() += 1;
                    Change::Lost
                }
                // The entry has to be cleared anew, because other members may have accepted messages for the identity
                // meanwhile, and those messages come first.
                (true, Some(earlier)) => {
                    entry.lost_in = None;
                    entry.is_cleared = false;
                    entry.released_by = Vec::new();
                    released.extend(let_go(&mut self.held, earlier));
                    Change::Regained
                }
                _ => continue,
            };
            entry.changes += 1;
            changed(entry, change);
        }
        Update { is_held: self.held.contains_key(&epoch), released }
    }
}

/// Counts one identity less for an ended epoch. Returns the epoch if that identity was its last.
fn let_go(held: &mut BTreeMap<u64, usize>, epoch: u64) -> Option<u64> {
    let count: &mut usize = held.get_mut(&epoch)?;
    *count -= 1;
    (*count == 0).then(|| held.remove(&epoch)).map(|_| epoch)
}
