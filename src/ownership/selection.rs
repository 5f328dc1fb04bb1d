//! Which peers a member names as its witnesses and its voters. Each change costs a write, so both groups stay as they
//! are unless there is a reason to change them.

use std::{cmp::Reverse, collections::BTreeSet};

use tokio::time::Instant;

use super::{peer::Peer, peers::Peers, timing::Timing};
use crate::membership::{Aside, Profile, Seed};

const MOST_WITNESSES: usize = 3;

/// The witnesses to name, given the `present` witnesses. With `hurried`, the lease is running low, and a present
/// witness stays only if it is answering now.
pub(super) fn witnesses(
    me: &Profile,
    present: &[Seed],
    peers: &Peers,
    hurried: bool,
    timing: Timing,
    now: Instant,
) -> Vec<Seed> {
    let usable = |(seed, peer): &(Seed, &Peer)| {
        let can_declare = |aside: Option<Aside>| !matches!(aside, Some(Aside::Stale | Aside::Unreachable));
        let still_counts = present.contains(seed) && !hurried && now < peer.health.heard + timing.lease();
        peer.is_present()
            && peer.standing().is_some_and(|standing| can_declare(standing.aside))
            && (still_counts || peer.is_answering(timing, now))
    };
    let mut candidates: Vec<(Seed, &Profile)> = peers
        .iter()
        .filter(usable)
        .filter_map(|(seed, peer)| Some((seed, &**peer.profile.as_ref()?)))
        .collect();
    let shares_node = |one: &Profile, other: &Profile| one.node.is_some() && one.node == other.node;
    if candidates.iter().any(|(_, profile)| !shares_node(profile, me)) {
        candidates.retain(|(_, profile)| !shares_node(profile, me));
    }
    // With no two witnesses on the same node, the loss of any one node leaves enough witnesses.
    let one_per_node = candidates.iter().any(|(_, profile)| !shares_node(profile, candidates[0].1));

    let own = Seed::of(&me.id);
    let mut chosen: Vec<(Seed, &Profile)> = Vec::new();
    while chosen.len() < MOST_WITNESSES {
        let zones: BTreeSet<&Option<String>> =
            chosen.iter().map(|(_, it)| &it.zone).chain([&me.zone]).collect();
        // Prefer a new zone, then a present witness, then the peer whose seed follows ours most closely, with the
        // seeds taken as a ring. The ring spreads the duty evenly.
        let rank = |(seed, profile): &&(Seed, &Profile)| {
            (zones.contains(&profile.zone), Reverse(present.contains(seed)), seed.0.wrapping_sub(own.0))
        };
        let Some(&(seed, best)) = candidates.iter().min_by_key(rank) else { break };
        candidates.retain(|(other, profile)| *other != seed && !(one_per_node && shares_node(profile, best)));
        chosen.push((seed, best));
    }
    let mut seeds: Vec<Seed> = chosen.into_iter().map(|(seed, _)| seed).collect();
    seeds.sort_unstable();
    seeds
}

/// The voters to name, given the `present` voters. A voter that has gone silent stays. Otherwise a member that is cut
/// off could make itself a majority by dropping the voters that it cannot reach.
pub(super) fn voters(present: &[Seed], peers: &Peers, timing: Timing, now: Instant) -> Vec<Seed> {
    let counts = |(seed, peer): &(Seed, &Peer)| {
        peer.is_present() && (present.contains(seed) || peer.is_answering(timing, now))
    };
    peers.iter().filter(counts).map(|(seed, _)| seed).collect()
}

/// Whether the voters have changed enough to be worth a write. If a sixth of the voters are out of date, a majority
/// is still left after a third of the members are lost.
pub(super) fn voters_differ(present: &[Seed], wanted: &[Seed]) -> bool {
    let kept = wanted.iter().filter(|seed| present.binary_search(seed).is_ok()).count();
    6 * (present.len().max(wanted.len()) - kept) > present.len() + 1
}

#[cfg(test)]
mod tests;
