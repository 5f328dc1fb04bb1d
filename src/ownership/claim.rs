//! A claim, and the difference between two claims. A link carries the first claim whole, and after that only
//! differences.
//!
//! A claim carries whole layouts. So its receiver works out exactly which identities the sender may be running, even if
//! the two members see other seats, groups or pins.

use serde::{Deserialize, Serialize};

use crate::placement::{Group, Layout, Name, Pair, Parts};

/// No claim that fits into a frame has more seats and pins, in all its layouts together.
const MOST_PAIRS: usize = 1 << 20;

/// What a member tells its peers about one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The kind's layout in the member's view.
    pub layout: Layout,
    /// Every region in which the member may be running entities.
    pub regions: Vec<Region>,
    /// How many regions at the end of `regions` the member has given up. For an identity in such a region, the member
    /// tells a peer that asks when the entity is gone.
    pub stopping: usize,
}

/// The identities that a layout gives to `owner`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Region {
    pub owner: u64,
    pub layout: Layout,
}

/// A claim, as its difference from the previous claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    layout: LayoutChange,
    /// For each region, its owner and how its layout differs from the new claim's `layout`.
    regions: Vec<(u64, LayoutChange)>,
    stopping: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct LayoutChange {
    #[serde(skip_serializing_if = "Difference::is_empty")]
    seats: Difference,
    /// The new layout's group.
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Group>,
    #[serde(skip_serializing_if = "Difference::is_empty")]
    pins: Difference,
}

/// The pairs to add and the pairs to remove. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Difference(Vec<Pair>, Vec<Pair>);

impl Region {
    pub fn covers(&self, name: Name<'_>) -> bool {
        self.layout.owner(name) == Some(self.owner)
    }
}

impl Change {
    pub fn between(old: &Claim, new: &Claim) -> Self {
        let regions = new
            .regions
            .iter()
            .map(|region| (region.owner, LayoutChange::between(&new.layout, &region.layout)));
        let layout = LayoutChange::between(&old.layout, &new.layout);
        Self { layout, regions: regions.collect(), stopping: new.stopping }
    }

    /// The new claim. `None` if it would be too large to be sent whole.
    pub fn apply(&self, old: &Claim) -> Option<Claim> {
        let layout: Layout = self.layout.apply(&old.layout);
        let size: usize = layout.seats.len() + layout.pins.len();
        let sizes = self.regions.iter().map(|(_, change)| size + change.seats.0.len() + change.pins.0.len());
        (sizes.fold(size, usize::saturating_add) <= MOST_PAIRS).then(|| {
            let regions = self
                .regions
                .iter()
                .map(|(owner, change)| Region { owner: *owner, layout: change.apply(&layout) });
            Claim { regions: regions.collect(), layout, stopping: self.stopping }
        })
    }
}

impl LayoutChange {
    fn between(old: &Layout, new: &Layout) -> Self {
        Self {
            seats: Difference::between(&old.seats, &new.seats),
            group: new.group.clone(),
            pins: Difference::between(&old.pins, &new.pins),
        }
    }

    fn apply(&self, old: &Layout) -> Layout {
        if self.seats.is_empty() && self.pins.is_empty() && self.group == old.group {
            return old.clone();
        }
        Parts {
            seats: self.seats.apply(&old.seats),
            group: self.group.clone(),
            pins: self.pins.apply(&old.pins),
        }
        .into()
    }
}

impl Difference {
    fn between(old: &[Pair], new: &[Pair]) -> Self {
        Self(without(new, old).collect(), without(old, new).collect())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    fn apply(&self, old: &[Pair]) -> Vec<Pair> {
        let Self(added, removed) = self;
        let mut pairs: Vec<Pair> = without(old, removed).chain(added.iter().copied()).collect();
        pairs.sort();
        pairs
    }
}

fn without(pairs: &[Pair], sorted: &[Pair]) -> impl Iterator<Item = Pair> {
    pairs.iter().copied().filter(|pair| sorted.binary_search(pair).is_err())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{codec, membership::tests::seeded};

    fn claims() -> impl Strategy<Value = Claim> {
        let pairs = || prop::collection::btree_map(0..9u64, 0..3u64, 0..9).prop_map(Vec::from_iter);
        let group = || {
            prop::option::of(prop::option::of(Just('/')).prop_map(|up_to| Group { name: "g".into(), up_to }))
        };
        let layout = || {
            (pairs(), group(), pairs())
                .prop_map(|(seats, group, pins)| Layout::from(Parts { seats, group, pins }))
        };
        let region = (0..9u64, layout()).prop_map(|(owner, layout)| Region { owner, layout });
        (layout(), prop::collection::vec(region, 0..4), any::<usize>())
            .prop_map(|(layout, regions, stopping)| Claim { layout, regions, stopping })
    }

    fn owning(count: u64) -> Claim {
        let seats = (0..count).rev().map(|index| (u64::MAX - index, u64::MAX - index)).collect();
        let layout = Layout::from(Parts { seats, ..Parts::default() });
        Claim { regions: vec![Region { owner: u64::MAX, layout: layout.clone() }], layout, stopping: 0 }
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
        let same = LayoutChange::default();
        let change = Change { regions: vec![(1, same.clone()); 1024], layout: same, stopping: 0 };
        assert_eq!(change.apply(&owning(1024)), None);
    }
}
