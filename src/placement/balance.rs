//! Pins the identities that always run, so that the hosts' shares are as even as their lists allow.
//!
//! Keys that were given to the same hosts form a *class*. The classes with the fewest hosts go first, because they have
//! the least choice. Within a class, the pairs of a key and a host are taken in order of falling score, and a pair is
//! skipped if its key has an owner or its host has its share. So most keys are where the plain hash would put them, and
//! a join or a leave moves few of them.

use std::collections::{BTreeMap, BinaryHeap};

use super::{Host, layout::Pair, score};

/// Each short key that a host keeps running, with its owner, in order. `hosts` is in order of seat.
pub(super) fn pins(hosts: &[Host<'_>]) -> Vec<Pair> {
    let mut given_to: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    for (index, host) in hosts.iter().enumerate() {
        for key in host.kept.map_or(&[][..], |kept| kept.short_keys()) {
            given_to.entry(*key).or_default().push(index);
        }
    }
    let mut classes: BTreeMap<(usize, Vec<usize>), Vec<u64>> = BTreeMap::new();
    for (key, eligible) in given_to {
        classes.entry((eligible.len(), eligible)).or_default().push(key);
    }

    let mut loads: Vec<usize> = vec![0; hosts.len()];
    let mut pins: Vec<Pair> = Vec::new();
    for ((_, eligible), keys) in classes {
        let mut quota = Quota::new(keys.len(), eligible.iter().map(|host| loads[*host]));
        let best_pair = |key: u64, loads: &[usize], quota: &Quota| {
            let with_room = eligible.iter().filter(|host| quota.has_room(loads[**host]));
            with_room.map(|host| (score(key, hosts[*host].seat), key, *host)).max()
        };
        let mut pairs: BinaryHeap<(u64, u64, usize)> =
            keys.iter().filter_map(|key| best_pair(*key, &loads, &quota)).collect();
        while let Some((_, key, host)) = pairs.pop() {
            if quota.has_room(loads[host]) {
                quota.take(&mut loads[host]);
                pins.push((key, hosts[host].member));
            } else {
                pairs.extend(best_pair(key, &loads, &quota));
            }
        }
    }
    pins.sort_unstable();
    pins
}

/// Every host of a class is filled up to `level` keys, and `extra` hosts get one key more.
struct Quota {
    level: usize,
    extra: usize,
}

impl Quota {
    /// The quota that has room for exactly `count` more keys, on one or more hosts with these `loads`.
    fn new(count: usize, loads: impl Iterator<Item = usize> + Clone) -> Self {
        let room_up_to = |level: usize| loads.clone().map(|load| level.saturating_sub(load)).sum::<usize>();
        let mut level: usize = loads.clone().min().unwrap_or(0);
        while room_up_to(level + 1) <= count {
            level += 1;
        }
        Self { level, extra: count - room_up_to(level) }
    }

    fn has_room(&self, load: usize) -> bool {
        load < self.level || (load == self.level && self.extra > 0)
    }

    fn take(&mut self, load: &mut usize) {
        self.extra -= usize::from(*load == self.level);
        *load += 1;
    }
}

#[cfg(test)]
mod tests;
