//! When an identity may be started here, although members' views can differ.
//!
//! Each member tells the others which identities it may be running. It starts one only when every
//! other host has heard its claim to it, and no peer's claim covers it. Links keep order, so of two
//! members that claim the same identity, at least one knows of the other's claim before it starts.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Topology, membership::placement};

/// How long after losing a peer its claim is void. It is more than a cut-off member takes to stop its
/// entities: 2.75 s to notice, 3.25 s to miss the API server, and 1 s to stop them.
pub(super) const TAKEOVER: Duration = Duration::from_secs(8);
/// Forgetting an older view only makes a start wait for fresher answers.
const HISTORY: usize = 16;

/// The identities that `owner` wins among `hosts`. Members are given by their seeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Region {
    pub owner: u64,
    pub hosts: Vec<u64>,
}

impl Region {
    pub fn covers(&self, key: u64) -> bool {
        let ours = placement::score(key, self.owner);
        !self.hosts.is_empty() && self.hosts.iter().all(|host| placement::score(key, *host) <= ours)
    }
}

/// What this member has owned since one change of its view.
struct Era {
    region: Region,
    /// The first claim to include it.
    number: u64,
    since: Instant,
}

struct Peer {
    /// When it was found missing from the view; `None` while it is a member.
    outside: Option<Instant>,
    hosts_kind: bool,
    /// When its link was lost; `None` while there is one.
    down: Option<Instant>,
    /// Kubernetes has shown that it runs nothing any more.
    ended: bool,
    /// The last of our claims that it has heard.
    heard: u64,
    regions: Vec<Region>,
}

pub(super) struct Claims {
    kind: &'static str,
    me: String,
    /// Newest first.
    eras: VecDeque<Era>,
    /// Earlier regions by era, each with the number of its entities that have not stopped yet.
    held: BTreeMap<u64, (Region, usize)>,
    peers: BTreeMap<String, Peer>,
    /// So few members are out of reach that they must have lost most of their own peers.
    may_take_over: bool,
    number: u64,
    claimed: Vec<Region>,
}

impl Claims {
    pub fn new(kind: &'static str, me: String) -> Self {
        let (eras, held, peers, claimed) = Default::default();
        Self { kind, me, eras, held, peers, may_take_over: false, number: 0, claimed }
    }

    /// Takes in the view. With `active` false, this member owns nothing whatever the view says.
    /// If what it owns has changed, returns the number of the era that has ended.
    pub fn observe(&mut self, topology: &Topology, active: bool, now: Instant) -> Option<u64> {
        for (_, peer) in self.peers.iter_mut().filter(|(id, _)| topology.member(id).is_none()) {
            peer.outside.get_or_insert(now);
        }
        let (kind, me) = (self.kind, self.me.clone());
        for member in topology.members().filter(|member| member.id() != me) {
            let peer = self.peer(member.id(), now);
            peer.ended &= peer.outside.take().is_none();
            peer.hosts_kind = member.kinds().iter().any(|hosted| hosted == kind);
        }
        let lost = self.peers.values().filter(|peer| peer.outside.is_none() && peer.down.is_some()).count();
        self.may_take_over = 2 * lost <= topology.len();

        let owner = placement::seed(&me);
        let mut hosts: Vec<u64> = topology.hosts(kind).map(|host| placement::seed(host.id())).collect();
        if !active || !hosts.contains(&owner) {
            hosts.clear();
        }
        if self.eras.front().map_or(hosts.is_empty(), |era| era.region.hosts == hosts) {
            return None;
        }
        let ended = self.eras.front().map_or(0, |era| era.number);
        self.number += 1;
        self.eras.push_front(Era { region: Region { owner, hosts }, number: self.number, since: now });
        self.eras.truncate(HISTORY);
        Some(ended)
    }

    pub fn owns(&self, key: u64) -> bool {
        self.eras.front().is_some_and(|era| era.region.covers(key))
    }

    pub fn may_start(&self, key: u64, now: Instant) -> bool {
        let Some(first) = self.eras.iter().take_while(|era| era.region.covers(key)).last() else {
            return false;
        };
        self.peers.values().all(|peer| {
            let void =
                self.may_take_over && peer.down.is_some_and(|down| down.max(first.since) + TAKEOVER <= now);
            let heard = !peer.hosts_kind || peer.heard >= first.number;
            void || (heard && !peer.regions.iter().any(|region| region.covers(key)))
        })
    }

    /// Keeps claiming an ended era's region until [`release`](Self::release) was called `count` times.
    pub fn hold(&mut self, era: u64, count: usize) {
        if let Some(ended) = self.eras.iter().find(|ended| ended.number == era).filter(|_| count > 0) {
            self.held.insert(era, (ended.region.clone(), count));
        }
    }

    /// Returns whether that was the era's last entity.
    pub fn release(&mut self, era: u64) -> bool {
        let Some((_, count)) = self.held.get_mut(&era) else { return false };
        *count -= 1;
        *count == 0 && self.held.remove(&era).is_some()
    }

    /// Forgets the peers that are certainly over, and works out the claim. Returns whether it is new.
    pub fn review(&mut self, now: Instant) -> bool {
        self.peers.retain(|_, peer| match (peer.outside, peer.down) {
            (Some(outside), Some(down)) => !peer.ended && now < outside.max(down) + TAKEOVER,
            _ => true,
        });
        // A member that joins now never knew a peer that was just removed, so we speak for that peer.
        let removed = (self.peers.values())
            .filter(|peer| peer.outside.is_some() && peer.hosts_kind)
            .filter(|peer| peer.down.is_none_or(|down| now < down + TAKEOVER));
        let claim: Vec<Region> = (self.eras.front().map(|era| &era.region).into_iter())
            .chain(self.held.values().map(|(region, _)| region))
            .chain(removed.flat_map(|peer| &peer.regions))
            .filter(|region| !region.hosts.is_empty())
            .cloned()
            .collect();
        let new = claim != self.claimed;
        self.number += u64::from(new);
        self.claimed = claim;
        new
    }

    pub fn claim(&self) -> (u64, Vec<Region>) {
        (self.number, self.claimed.clone())
    }

    pub fn linked(&mut self, id: &str, now: Instant) {
        let peer = self.peer(id, now);
        (peer.down, peer.heard) = (None, 0);
    }

    pub fn unlinked(&mut self, id: &str, farewell: bool, now: Instant) {
        let peer = self.peer(id, now);
        peer.down = Some(now);
        if farewell {
            (peer.heard, peer.regions) = (u64::MAX, Vec::new());
        }
    }

    pub fn ended(&mut self, id: &str) {
        if let Some(peer) = self.peers.get_mut(id) {
            peer.ended = true;
        }
    }

    pub fn claimed_by(&mut self, id: &str, regions: Vec<Region>, now: Instant) {
        self.peer(id, now).regions = regions;
    }

    pub fn heard_by(&mut self, id: &str, number: u64, now: Instant) {
        self.peer(id, now).heard = number;
    }

    fn peer(&mut self, id: &str, now: Instant) -> &mut Peer {
        let (outside, down) = (Some(now), Some(now));
        let unknown =
            || Peer { outside, hosts_kind: false, down, ended: false, heard: 0, regions: Vec::new() };
        self.peers.entry(id.into()).or_insert_with(unknown)
    }
}

#[cfg(test)]
mod tests;
