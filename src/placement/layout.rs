//! All that decides the owners of one kind's identities.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Group, KeptKeys, balance, kept::shorten, score};

/// An identity together with its kind.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub kind: &'a str,
    pub identity: &'a str,
}

/// A host, as its record describes it.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    /// The hash of the member's id.
    pub member: u64,
    pub seat: u64,
    pub kept: Option<&'a KeptKeys>,
}

/// A member and its seat, or a short key and the member that the key is pinned to.
pub(crate) type Pair = (u64, u64);

/// Cheap to clone. Two layouts that share their memory compare as equal at once, however large they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Parts", into = "Parts")]
pub(crate) struct Layout(Arc<Parts>);

/// Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Parts {
    pub seats: Vec<Pair>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pair>,
}

impl Layout {
    /// If several `hosts` have the same seat, only the first of them is in the layout.
    pub fn new<'a>(hosts: impl IntoIterator<Item = Host<'a>>, group: Option<Group>) -> Self {
        let mut by_seat: BTreeMap<u64, Host<'a>> = BTreeMap::new();
        for host in hosts {
            by_seat.entry(host.seat).or_insert(host);
        }
        let hosts: Vec<Host<'a>> = by_seat.into_values().collect();
        let mut seats: Vec<Pair> = hosts.iter().map(|host| (host.member, host.seat)).collect();
        seats.sort_unstable();
        Parts { seats, group, pins: balance::pins(&hosts) }.into()
    }

    /// The index of the identity's owner in `seats`. `None` if there is no host.
    pub fn owner_index(&self, name: Name<'_>) -> Option<usize> {
        let key: u64 = name.key(self.group.as_ref());
        match self.pinned_to(key) {
            Some(member) => self.index_of(member),
            None => (0..self.seats.len()).max_by_key(|index| score(key, self.seats[*index].1)),
        }
    }

    /// The member that the key is pinned to.
    pub fn pinned_to(&self, key: u64) -> Option<u64> {
        let index: usize = self.pins.binary_search_by_key(&shorten(key), |(key, _)| *key).ok()?;
        Some(self.pins[index].1)
    }

    /// The member's index in `seats`.
    pub fn index_of(&self, member: u64) -> Option<usize> {
        self.seats.binary_search_by_key(&member, |(member, _)| *member).ok()
    }
}

#[cfg(feature = "cluster")]
impl Layout {
    pub fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    pub fn owner(&self, name: Name<'_>) -> Option<u64> {
        self.owner_index(name).map(|index| self.seats[index].0)
    }

    pub fn seat_of(&self, member: u64) -> Option<u64> {
        self.index_of(member).map(|index| self.seats[index].1)
    }
}

impl From<Parts> for Layout {
    fn from(parts: Parts) -> Self {
        Self(Arc::new(parts))
    }
}

impl From<Layout> for Parts {
    fn from(layout: Layout) -> Self {
        Arc::unwrap_or_clone(layout.0)
    }
}

impl Deref for Layout {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}
