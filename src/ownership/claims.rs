//! Hands identities over between members that can talk to each other, even if their views differ.
//!
//! Each member sends its peers a claim, which says which identities it may be running. A member starts an identity
//! only when every other host has heard its claim to that identity, and no peer's claim covers the identity. Links
//! keep messages in order. So if two members claim the same identity, at least one of them knows of the other's claim
//! before it starts the entity. A peer that is known to have stopped does not count.
//!
//! When a member gives up a region, the region stays in its claim, marked as stopping, until the member's last entity
//! in that region is gone. The member accepts no further identity in the region. So once it has told a peer that an
//! identity there is gone, that stays true, and the peer may start the identity.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    claim::{Change, Claim, Region},
    peer::Peer,
    peers::Peers,
    snapshot::{ClaimsSnapshot, Epoch, Rival},
};
use crate::{Topology, membership::MemberKey, placement::Layout};

/// How many epochs, and how many layouts, are remembered. Forgetting an epoch is safe: a start then only waits
/// until peers have heard a later claim.
const HISTORY: usize = 16;

/// This member's claim for one kind, and its peers' claims for that kind.
pub(super) struct Claims {
    pub kind: &'static str,
    me: MemberKey,
    /// Newest first.
    epochs: VecDeque<Epoch>,
    /// The regions of ended epochs in which entities are still stopping.
    held: BTreeMap<u64, Arc<Region>>,
    exchanges: BTreeMap<MemberKey, Exchange>,
    layout: Layout,
    /// The latest layouts, newest first. Claims with equal layouts share one of these, so that checking whether they
    /// agree needs no comparison of the hosts.
    layouts: VecDeque<Layout>,
    pub number: u64,
    pub claim: Claim,
}

#[derive(Clone, Default)]
struct Exchange {
    /// The number of the last of our claims that the peer has heard.
    heard: u64,
    /// The peer's last claim, and that claim's number.
    claim: Option<Arc<Claim>>,
    number: u64,
}

impl Claims {
    pub fn new(kind: &'static str, me: MemberKey) -> Self {
        Self {
            kind,
            me,
            epochs: VecDeque::new(),
            held: BTreeMap::new(),
            exchanges: BTreeMap::new(),
            layout: Layout::default(),
            layouts: VecDeque::new(),
            number: 0,
            claim: Claim::default(),
        }
    }

    /// Takes in the view. What this member owns does not change until `settle` is called.
    pub fn observe(&mut self, topology: &Topology) {
        let mut layout: Layout = topology.layout(self.kind).cloned().unwrap_or_default();
        self.share(&mut layout);
        self.layout = layout;
    }

    fn share(&mut self, layout: &mut Layout) {
        match self.layouts.iter().find(|known| *known == layout) {
            Some(known) => *layout = known.clone(),
            None => self.layouts.push_front(layout.clone()),
        }
        self.layouts.truncate(HISTORY);
    }

    /// Begins a new epoch if what this member owns has changed, and then returns the number of the epoch that has
    /// ended. With `active` false, this member owns nothing, whatever the view says.
    pub fn settle(&mut self, active: bool) -> Option<u64> {
        // With no host, entities have nowhere to go, and keep their state.
        if active && self.layout.is_empty() {
            return None;
        }
        let is_host: bool = active && self.layout.seat_of(self.me.0).is_some();
        let layout: Layout = if is_host { self.layout.clone() } else { Layout::default() };
        if self.epochs.front().map_or(layout.is_empty(), |epoch| epoch.region.layout == layout) {
            return None;
        }
        let ended = self.epochs.front().map_or(0, |epoch| epoch.number);
        let region = Arc::new(Region { owner: self.me.0, layout });
        self.epochs.push_front(Epoch { region, number: self.number + 1 });
        self.epochs.truncate(HISTORY);
        Some(ended)
    }

    /// Keeps an ended epoch's region in our claim until `release` is called for that epoch.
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
        !self.held.is_empty() || self.epochs.front().is_some_and(|epoch| !epoch.region.layout.is_empty())
    }

    /// Works out our claim. Call it after each `settle`. If the claim is new, returns how it differs from the
    /// previous claim.
    pub fn review(&mut self) -> Option<Change> {
        let owned = self.epochs.front().map(|epoch| &epoch.region).filter(|it| !it.layout.is_empty());
        let mut regions: Vec<Region> = owned.map(|it| Region::clone(it)).into_iter().collect();
        regions.extend(self.held.values().map(|it| Region::clone(it)));
        let claim = Claim { layout: self.layout.clone(), regions, stopping: self.held.len() };
        // Peers have to hear a new epoch under its own number, even if the claim's content is the same as before.
        let new = claim != self.claim || self.epochs.front().is_some_and(|epoch| epoch.number > self.number);
        self.number += u64::from(new);
        let old = std::mem::replace(&mut self.claim, claim);
        new.then(|| Change::between(&old, &self.claim))
    }

    /// Drops the claims of former peers, which are out of the view, have no link and have stopped.
    pub fn forget(&mut self, peers: &Peers) {
        self.exchanges.retain(|member_key, _| peers.is_current(*member_key));
    }

    /// The hosts in `layout` that we know nothing of. We get no claims from them, and cannot rule out that they are
    /// running.
    fn unheard(&self, layout: &Layout, peers: &Peers) -> Vec<u64> {
        let is_unheard =
            |host: &u64| *host != self.me.0 && !peers.get(MemberKey(*host)).is_some_and(Peer::is_known);
        layout.seats.iter().map(|(host, _)| *host).filter(is_unheard).collect()
    }

    /// The peer as a rival. `None` if the peer cannot stand in the way of any start, which is true of every peer once
    /// the views agree.
    fn rival(
        &self,
        member_key: MemberKey,
        peer: &Peer,
        unheard: impl FnOnce(&Layout) -> Vec<u64>,
    ) -> Option<Rival> {
        if !peer.may_be_running() {
            return None;
        }
        let Exchange { heard, claim, .. } = self.exchanges.get(&member_key).cloned().unwrap_or_default();
        let heard = if peer.hosts(self.kind) { heard } else { u64::MAX };
        let claim = claim.unwrap_or_default();
        let unheard: Vec<u64> = if peer.outside.is_none() { unheard(&claim.layout) } else { Vec::new() };
        let is_disjoint = |region: &Region| region.owner != self.me.0 && region.layout == self.layout;
        let agrees = heard >= self.epochs.front()?.number && claim.regions.iter().all(is_disjoint);
        (!agrees || !unheard.is_empty()).then(|| Rival { id: peer.id.clone(), heard, claim, unheard })
    }

    pub fn snapshot(&self, peers: &Peers) -> Arc<ClaimsSnapshot> {
        // Most peers have one of two or three layouts, so each layout is checked only once.
        let mut known: Vec<(Layout, Vec<u64>)> = Vec::new();
        let mut unheard = |layout: &Layout| {
            let place = known.iter().position(|(checked, _)| checked == layout).unwrap_or_else(|| {
                known.push((layout.clone(), self.unheard(layout, peers)));
                known.len() - 1
            });
            known[place].1.clone()
        };
        let rivals = peers.iter().filter_map(|(member_key, peer)| self.rival(member_key, peer, &mut unheard));
        Arc::new(ClaimsSnapshot { epochs: self.epochs.iter().cloned().collect(), rivals: rivals.collect() })
    }

    /// A new link has opened. The peer has to hear our claim again, because it may have forgotten the claim while
    /// there was no link.
    pub fn linked(&mut self, peer: MemberKey) {
        self.exchanges.entry(peer).or_default().heard = 0;
    }

    pub fn claimed_by(&mut self, peer: MemberKey, number: u64, mut claim: Claim) {
        self.share(&mut claim.layout);
        claim.regions.iter_mut().for_each(|region| self.share(&mut region.layout));
        let exchange = self.exchanges.entry(peer).or_default();
        exchange.claim = Some(Arc::new(claim));
        exchange.number = number;
    }

    /// Applies a change to a peer's claim. `None` if the result would be too large, or if we lack the peer's previous
    /// claim. The latter happens on a new link, where the whole claim follows.
    pub fn changed_by(&mut self, peer: MemberKey, number: u64, change: &Change) -> Option<()> {
        let last = self.exchanges.get(&peer).filter(|last| Some(last.number) == number.checked_sub(1))?;
        self.claimed_by(peer, number, change.apply(last.claim.as_ref()?)?);
        Some(())
    }

    pub fn heard_by(&mut self, peer: MemberKey, number: u64) {
        self.exchanges.entry(peer).or_default().heard = number;
    }
}

#[cfg(test)]
mod tests;
