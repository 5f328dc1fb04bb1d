//! Handover between members that can talk, although their views can differ.
//!
//! Each member tells the others which identities it may be running. It starts one only when every
//! other host has heard its claim to it, and no peer's claim covers it. Links keep order, so of two
//! members that claim the same identity, at least one knows of the other's claim before it starts.
//! A peer that is known to have stopped does not count.
//!
//! A region that a member has given up stays in its claim, marked as stopping, until its last entity
//! there is gone. It takes in no further identity there, so its word that one is gone stays true.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    claim::{Change, Claim, Hosts, Region},
    clearance::{Clearance, Epoch, Rival},
    peer::Peer,
    peers::Peers,
};
use crate::{Topology, membership::Seed};

/// Forgetting an older epoch only makes a start wait for fresher answers.
const HISTORY: usize = 16;

/// This member's claim for one kind, and those of its peers.
pub(super) struct Claims {
    pub kind: &'static str,
    me: Seed,
    /// Newest first.
    epochs: VecDeque<Epoch>,
    /// The regions of ended epochs in which entities are still stopping.
    held: BTreeMap<u64, Arc<Region>>,
    exchanges: BTreeMap<Seed, Exchange>,
    hosts: Hosts,
    /// The latest lists of hosts, newest first. Claims share them, so that agreement costs no comparison.
    lists: VecDeque<Hosts>,
    pub number: u64,
    pub claim: Claim,
}

#[derive(Clone, Default)]
struct Exchange {
    /// The last of our claims that the peer has heard.
    heard: u64,
    /// Its last claim, and the number of that.
    claim: Option<Arc<Claim>>,
    number: u64,
}

impl Claims {
    pub fn new(kind: &'static str, me: Seed) -> Self {
        let (epochs, held, exchanges, hosts, lists, number, claim) = Default::default();
        Self { kind, me, epochs, held, exchanges, hosts, lists, number, claim }
    }

    /// Takes in the view. It has no effect until `settle` is called.
    pub fn observe(&mut self, topology: &Topology) {
        let mut hosts: Hosts = topology.hosts(self.kind).map(|host| Seed::of(host.id()).0).collect();
        self.share(&mut hosts);
        self.hosts = hosts;
    }

    fn share(&mut self, hosts: &mut Hosts) {
        match self.lists.iter().find(|list| *list == hosts) {
            Some(list) => *hosts = list.clone(),
            None => self.lists.push_front(hosts.clone()),
        }
        self.lists.truncate(HISTORY);
    }

    /// With `active` false, this member owns nothing whatever the view says. If what it owns has changed,
    /// returns the number of the epoch that has ended.
    pub fn settle(&mut self, active: bool) -> Option<u64> {
        // With no host up, entities have nowhere to go, and keep their state.
        if active && self.hosts.is_empty() {
            return None;
        }
        let hosts =
            if active && self.hosts.contains(&self.me.0) { self.hosts.clone() } else { Hosts::default() };
        if self.epochs.front().map_or(hosts.is_empty(), |epoch| epoch.region.hosts == hosts) {
            return None;
        }
        let ended = self.epochs.front().map_or(0, |epoch| epoch.number);
        let region = Arc::new(Region { owner: self.me.0, hosts });
        self.epochs.push_front(Epoch { region, number: self.number + 1 });
        self.epochs.truncate(HISTORY);
        Some(ended)
    }

    /// Keeps claiming an ended epoch's region until it is released.
    pub fn hold(&mut self, epoch: u64) {
        if let Some(ended) = self.epochs.iter().find(|ended| ended.number == epoch) {
            self.held.insert(epoch, ended.region.clone());
        }
    }

    pub fn release(&mut self, epoch: u64) {
        self.held.remove(&epoch);
    }

    /// Whether any entity of the kind may be running here.
    pub fn is_busy(&self) -> bool {
        !self.held.is_empty() || self.epochs.front().is_some_and(|epoch| !epoch.region.hosts.is_empty())
    }

    /// Works out the claim. Call it after each `settle`. If it is new, returns how it differs from the last.
    pub fn review(&mut self) -> Option<Change> {
        let owned = self.epochs.front().map(|epoch| &epoch.region).filter(|it| !it.hosts.is_empty());
        let mut regions: Vec<Region> = owned.map(|it| Region::clone(it)).into_iter().collect();
        regions.extend(self.held.values().map(|it| Region::clone(it)));
        let claim = Claim { hosts: self.hosts.clone(), regions, stopping: self.held.len() };
        // A new epoch has to be heard under its own number, even if the claim reads the same.
        let new = claim != self.claim || self.epochs.front().is_some_and(|epoch| epoch.number > self.number);
        self.number += u64::from(new);
        let old = std::mem::replace(&mut self.claim, claim);
        new.then(|| Change::between(&old, &self.claim))
    }

    /// Drops the claims of the peers that are over.
    pub fn forget(&mut self, peers: &Peers) {
        self.exchanges.retain(|seed, _| peers.is_current(*seed));
    }

    /// Those of these hosts that we can neither hear nor rule out.
    fn unheard(&self, hosts: &Hosts, peers: &Peers) -> Vec<u64> {
        let is_unheard =
            |host: &u64| *host != self.me.0 && !peers.get(Seed(*host)).is_some_and(Peer::is_known);
        hosts.iter().copied().filter(is_unheard).collect()
    }

    /// `None` for a peer that stands in the way of nothing, as all do once the views agree.
    fn rival(&self, seed: Seed, peer: &Peer, unheard: impl FnOnce(&Hosts) -> Vec<u64>) -> Option<Rival> {
        if !peer.may_be_running() {
            return None;
        }
        let Exchange { heard, claim, .. } = self.exchanges.get(&seed).cloned().unwrap_or_default();
        let (heard, claim) =
            (if peer.hosts(self.kind) { heard } else { u64::MAX }, claim.unwrap_or_default());
        let unheard: Vec<u64> = if peer.outside.is_none() { unheard(&claim.hosts) } else { Vec::new() };
        let is_disjoint = |region: &Region| region.owner != self.me.0 && region.hosts == self.hosts;
        let agrees = heard >= self.epochs.front()?.number && claim.regions.iter().all(is_disjoint);
        (!agrees || !unheard.is_empty()).then(|| Rival { id: peer.id.clone(), heard, claim, unheard })
    }

    pub fn clearance(&self, peers: &Peers) -> Arc<Clearance> {
        // Most peers have one of two or three lists.
        let mut known: Vec<(Hosts, Vec<u64>)> = Vec::new();
        let mut unheard = |hosts: &Hosts| {
            let place = known.iter().position(|(list, _)| list == hosts).unwrap_or_else(|| {
                known.push((hosts.clone(), self.unheard(hosts, peers)));
                known.len() - 1
            });
            known[place].1.clone()
        };
        let rivals = peers.iter().filter_map(|(seed, peer)| self.rival(seed, peer, &mut unheard));
        Arc::new(Clearance { epochs: self.epochs.iter().cloned().collect(), rivals: rivals.collect() })
    }

    /// The peer may have forgotten our claim while there was no link.
    pub fn linked(&mut self, peer: Seed) {
        self.exchanges.entry(peer).or_default().heard = 0;
    }

    pub fn claimed_by(&mut self, peer: Seed, number: u64, mut claim: Claim) {
        self.share(&mut claim.hosts);
        claim.regions.iter_mut().for_each(|region| self.share(&mut region.hosts));
        let exchange = self.exchanges.entry(peer).or_default();
        (exchange.claim, exchange.number) = (Some(Arc::new(claim)), number);
    }

    /// `None` if we lack the claim before. That happens on a new link, where the whole claim follows.
    pub fn changed_by(&mut self, peer: Seed, number: u64, change: &Change) -> Option<()> {
        let last = self.exchanges.get(&peer).filter(|last| Some(last.number) == number.checked_sub(1))?;
        self.claimed_by(peer, number, change.apply(last.claim.as_ref()?)?);
        Some(())
    }

    pub fn heard_by(&mut self, peer: Seed, number: u64) {
        self.exchanges.entry(peer).or_default().heard = number;
    }
}

#[cfg(test)]
mod tests;
