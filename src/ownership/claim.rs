//! A claim, and the difference between two claims. A link carries the first claim whole, and after that only
//! differences.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::membership::placement;

/// No claim that fits into a frame names more hosts, in all its lists together.
const MOST_HOSTS: usize = 1 << 20;

/// What a member tells its peers about one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The kind's hosts in the member's view.
    pub hosts: Hosts,
    /// Every region in which the member may be running entities.
    pub regions: Vec<Region>,
    /// How many regions at the end of `regions` the member has given up. For an identity in such a region, the member
    /// tells a peer that asks when the entity is gone.
    pub stopping: usize,
}

/// The identities that placement gives to `owner` when the hosts are `hosts`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Region {
    pub owner: u64,
    pub hosts: Hosts,
}

/// A list of hosts, by their member keys. Two lists that share their memory compare as equal at once, however long they
/// are.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "Vec<u64>")]
pub(crate) struct Hosts(Arc<Vec<u64>>);

/// A claim, as its difference from the previous claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    hosts: Difference,
    /// For each region, its owner and how its hosts differ from the new claim's `hosts`.
    regions: Vec<(u64, Difference)>,
    stopping: usize,
}

/// The member keys to add and the member keys to remove. Both lists are sorted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Difference(Vec<u64>, Vec<u64>);

impl Region {
    pub fn covers(&self, key: u64) -> bool {
        let ours = placement::score(key, self.owner);
        !self.hosts.is_empty() && self.hosts.iter().all(|host| placement::score(key, *host) <= ours)
    }
}

impl Change {
    /// Every list of hosts in the two claims has to be sorted.
    pub fn between(old: &Claim, new: &Claim) -> Self {
        let regions =
            new.regions.iter().map(|region| (region.owner, Difference::between(&new.hosts, &region.hosts)));
        let hosts = Difference::between(&old.hosts, &new.hosts);
        Self { hosts, regions: regions.collect(), stopping: new.stopping }
    }

    /// The new claim. `None` if it would be too large to be sent whole.
    pub fn apply(&self, old: &Claim) -> Option<Claim> {
        let hosts = self.hosts.apply(&old.hosts);
        let sizes = self.regions.iter().map(|(_, Difference(added, _))| hosts.len() + added.len());
        (sizes.fold(hosts.len(), usize::saturating_add) <= MOST_HOSTS).then(|| {
            let regions = self
                .regions
                .iter()
                .map(|(owner, difference)| Region { owner: *owner, hosts: difference.apply(&hosts) });
            Claim { regions: regions.collect(), hosts, stopping: self.stopping }
        })
    }
}

impl Difference {
    fn between(old: &Hosts, new: &Hosts) -> Self {
        Self(without(new, old).collect(), without(old, new).collect())
    }

    fn apply(&self, old: &Hosts) -> Hosts {
        let Self(added, removed) = self;
        if added.is_empty() && removed.is_empty() {
            return old.clone();
        }
        without(old, removed).chain(added.iter().copied()).collect()
    }
}

fn without(member_keys: &[u64], ordered: &[u64]) -> impl Iterator<Item = u64> {
    member_keys.iter().copied().filter(|member_key| ordered.binary_search(member_key).is_err())
}

impl FromIterator<u64> for Hosts {
    /// Sorts the member keys.
    fn from_iter<I: IntoIterator<Item = u64>>(member_keys: I) -> Self {
        let mut member_keys = Vec::from_iter(member_keys);
        member_keys.sort();
        member_keys.into()
    }
}

impl From<Vec<u64>> for Hosts {
    fn from(member_keys: Vec<u64>) -> Self {
        Self(Arc::new(member_keys))
    }
}

impl From<Hosts> for Vec<u64> {
    fn from(hosts: Hosts) -> Self {
        hosts.to_vec()
    }
}

impl Deref for Hosts {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{codec, membership::tests::seeded};

    fn claims() -> impl Strategy<Value = Claim> {
        let hosts = || prop::collection::btree_set(0..9u64, 0..9).prop_map(Hosts::from_iter);
        let region = (0..9u64, hosts()).prop_map(|(owner, hosts)| Region { owner, hosts });
        (hosts(), prop::collection::vec(region, 0..4), any::<usize>())
            .prop_map(|(hosts, regions, stopping)| Claim { hosts, regions, stopping })
    }

    fn owning(count: u64) -> Claim {
        let hosts = Hosts::from_iter((0..count).map(|index| u64::MAX - index));
        Claim { regions: vec![Region { owner: u64::MAX, hosts: hosts.clone() }], hosts, stopping: 0 }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_change_turns_the_old_claim_into_the_new(old in claims(), new in claims()) {
            prop_assert_eq!(Change::between(&old, &new).apply(&old), Some(new));
        }
    }

    #[test]
    fn a_join_takes_the_same_bytes_among_any_number_of_hosts() {
        let size = |count| codec::encode(&Change::between(&owning(count), &owning(count + 1))).unwrap().len();
        assert_eq!(size(3), size(500));
    }

    #[test]
    fn a_small_change_cannot_make_a_huge_claim() {
        let (old, same) = (owning(1024), Difference(vec![], vec![]));
        let change = Change { regions: vec![(1, same.clone()); 1024], hosts: same, stopping: 0 };
        assert_eq!(change.apply(&old), None);
    }
}
