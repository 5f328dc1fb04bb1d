//! Which peers a member names as its witnesses and its voters. Each change costs a write, so both groups stay as they
//! are unless there is a reason to change them.

use std::{cmp::Reverse, collections::BTreeSet};

use tokio::time::Instant;

use super::{peer::Peer, peers::Peers, timing::Timing};
use crate::membership::{Aside, MemberKey, Profile};

const MOST_WITNESSES: usize = 3;

/// The witnesses to name, given the `present` witnesses. With `hurried`, the lease is running low, and a present
/// witness stays only if it is answering now.
pub(super) fn witnesses(
    me: &Profile,
    present: &[MemberKey],
    peers: &Peers,
    hurried: bool,
    timing: Timing,
    now: Instant,
) -> Vec<MemberKey> {
    let usable = |(member_key, peer): &(MemberKey, &Peer)| {
        let can_declare = |aside: Option<Aside>| !matches!(aside, Some(Aside::Stale | Aside::Unreachable));
        let still_counts =
            present.contains(member_key) && !hurried && now < peer.health.heard + timing.lease();
        peer.is_present()
            && peer.standing().is_some_and(|standing| can_declare(standing.aside))
            && (still_counts || peer.is_answering(timing, now))
    };
    let mut candidates: Vec<(MemberKey, &Profile)> = peers
        .iter()
        .filter(usable)
        .filter_map(|(member_key, peer)| Some((member_key, &**peer.profile.as_ref()?)))
        .collect();
    let shares_node = |one: &Profile, other: &Profile| one.node.is_some() && one.node == other.node;
    if candidates.iter().any(|(_, profile)| !shares_node(profile, me)) {
        candidates.retain(|(_, profile)| !shares_node(profile, me));
    }
    // With no two witnesses on the same node, the loss of any one node leaves enough witnesses.
    let one_per_node = candidates.iter().any(|(_, profile)| !shares_node(profile, candidates[0].1));

    let own = MemberKey::of(&me.id);
    let mut chosen: Vec<(MemberKey, &Profile)> = Vec::new();
    while chosen.len() < MOST_WITNESSES {
        let zones: BTreeSet<&Option<String>> =
            chosen.iter().map(|(_, it)| &it.zone).chain([&me.zone]).collect();
        // Prefer a new zone, then a present witness, then the peer whose member key follows ours most closely, with the
        // member keys taken as a ring. The ring spreads the duty evenly.
        let rank = |(member_key, profile): &&(MemberKey, &Profile)| {
            (
                zones.contains(&profile.zone),
                Reverse(present.contains(member_key)),
                member_key.0.wrapping_sub(own.0),
            )
        };
        let Some(&(member_key, best)) = candidates.iter().min_by_key(rank) else { break };
        candidates
            .retain(|(other, profile)| *other != member_key && !(one_per_node && shares_node(profile, best)));
        chosen.push((member_key, best));
    }
    let mut member_keys: Vec<MemberKey> = chosen.into_iter().map(|(member_key, _)| member_key).collect();
    member_keys.sort_unstable();
    member_keys
}

/// The voters to name: the peers that have replied. A peer that has gone silent stays, also in a new run.
/// Otherwise a member that is cut off could make itself a majority by dropping the voters that it cannot reach.
pub(super) fn voters(peers: &Peers) -> Vec<MemberKey> {
    let counts = |(_, peer): &(MemberKey, &Peer)| peer.is_present() && peer.is_voter;
    peers.iter().filter(counts).map(|(member_key, _)| member_key).collect()
}

/// Whether the voters have changed enough to be worth a write. If a sixth of the voters are out of date, a majority
/// is still left after a third of the members are lost.
pub(super) fn voters_differ(present: &[MemberKey], wanted: &[MemberKey]) -> bool {
    let kept = wanted.iter().filter(|member_key| present.binary_search(member_key).is_ok()).count();
    6 * (present.len().max(wanted.len()) - kept) > present.len() + 1
}

#[cfg(test)]
mod tests;
