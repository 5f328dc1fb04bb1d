//! When a member stands aside for its links, and when it comes back.
//!
//! A newcomer stands aside until it is linked to everyone who runs actors. Later, a member lists in its
//! record the members that it has lost. Two that list each other are both alive, so one has to yield:
//! the one that has lost more, and of equals the younger. A dead member lists nobody, so a sole
//! survivor never yields.
//!
//! `older.rs` says when a member stays aside for members that it can never link with.

use std::time::Duration;

use tokio::time::Instant;

use super::{older, peer::Peer, peers::Peers, timing::Timing};
use crate::{
    Status,
    membership::{Aside, Profile, Seed},
};

/// A record lists no more lost members than this.
const MOST_LOST: usize = 256;
/// The hold-down doubles each time a member has to yield again soon, up to this many times its length.
const LONGEST_HOLD: u32 = 12;

pub(super) struct Connectivity {
    /// `Starting` or `Unreachable`, while it stands aside.
    aside: Option<Aside>,
    /// Members of an older protocol keep it aside, whatever its links do.
    waits_for_older: bool,
    is_newcomer: bool,
    outranked: Option<Instant>,
    /// How long its links have to work before it comes back.
    hold: Duration,
    came_back: Option<Instant>,
}

impl Connectivity {
    pub fn new() -> Self {
        let (outranked, hold, came_back) = Default::default();
        Self {
            aside: Some(Aside::Starting),
            waits_for_older: false,
            is_newcomer: true,
            outranked,
            hold,
            came_back,
        }
    }

    /// Why this member stands aside, if it does.
    pub fn reason(&self) -> Option<Aside> {
        if self.waits_for_older { Some(Aside::Protocol) } else { self.aside }
    }

    /// A run has ended for another reason, so the next one waits for the links as the first did.
    pub fn restart(&mut self) {
        self.aside.get_or_insert(Aside::Starting);
    }

    /// `me` is this member as the view shows it. `prepared` is whether all else would let it take part.
    pub fn review(&mut self, me: &Profile, peers: &Peers, prepared: bool, timing: Timing, now: Instant) {
        let seed = Seed::of(&me.id);
        let Some(reason) = self.aside else {
            self.outranked = must_yield(seed, me, peers).then(|| self.outranked.unwrap_or(now));
            if self.outranked.is_some_and(|since| since + timing.settle() <= now) {
                self.stand_aside(peers, timing, now);
            }
            return;
        };
        self.waits_for_older = older::must_wait(peers, self.is_newcomer);
        if self.waits_for_older {
            return;
        }
        let hold = if reason == Aside::Starting { Duration::ZERO } else { self.hold };
        let works = |peer: &Peer| {
            peer.unlinked.is_none()
                && peer.health.ever
                && now < peer.health.heard + timing.answering()
                && peer.health.troubled.is_none_or(|at| at + hold <= now)
        };
        let mut up = peers
            .iter()
            .map(|(_, peer)| peer)
            .filter(|it| it.status() == Some(Status::Up) && !it.has_ended());
        let is_needed = |peer: &&Peer| {
            peer.standing().is_some_and(|it| (it.run > 0 && peer.may_be_running()) || it.lost.contains(&seed))
        };
        // The first host of a cluster has nobody that it needs, and may still have the wrong secret.
        let is_shut_out = self.is_newcomer && up.clone().next().is_some() && !up.clone().any(works);
        if prepared && !is_shut_out && up.by_ref().filter(is_needed).all(works) {
            self.came_back = if reason == Aside::Starting { self.came_back } else { Some(now) };
            (self.aside, self.is_newcomer, self.outranked) = (None, false, None);
        }
    }

    fn stand_aside(&mut self, peers: &Peers, timing: Timing, now: Instant) {
        let others = peers.iter().filter(|(_, peer)| peer.takes_part());
        let lost_most = 2 * others.clone().filter(|(_, peer)| peer.health.lost).count() > others.count();
        let (hold_down, longest) = (timing.hold_down(), timing.hold_down() * LONGEST_HOLD);
        self.hold = match self.came_back {
            Some(at) if now < at + longest => (2 * self.hold).clamp(hold_down, longest),
            // A partition that has healed is less likely to return than a single bad link.
            _ if lost_most => timing.failover,
            _ => hold_down,
        };
        self.aside = Some(Aside::Unreachable);
    }
}

/// The members to list as lost, given those that are `listed` already. Only the loss of one that runs
/// actors is worth a write, or of one that has listed us.
///
/// A member that `is_aside` lists no older members. The list would only settle which side yields, and it has yielded.
pub(super) fn lost(me: Seed, listed: &[Seed], peers: &Peers, is_aside: bool) -> Vec<Seed> {
    let matters = |seed: Seed, peer: &Peer| {
        let complains = peer.standing().is_some_and(|standing| standing.lost.contains(&me));
        (peer.takes_part() && (peer.may_be_running() || complains))
            || (peer.is_present() && listed.contains(&seed))
    };
    let is_listable = |peer: &Peer| !peer.is_older() || (!is_aside && peer.profile.is_some());
    let lost =
        peers.iter().filter(|(seed, peer)| peer.health.lost && is_listable(peer) && matters(*seed, peer));
    lost.map(|(seed, _)| seed).take(MOST_LOST).collect()
}

/// Takes the members in order of rank, and keeps each that has no quarrel with one already kept. All
/// members work this out from the same records.
fn must_yield(seed: Seed, me: &Profile, peers: &Peers) -> bool {
    if me.standing.lost.is_empty() || me.standing.aside.is_some() {
        return false;
    }
    let others = peers.iter().filter(|(_, peer)| peer.takes_part());
    let mut members: Vec<(Seed, &Profile)> = others
        .filter_map(|(seed, peer)| Some((seed, &**peer.profile.as_ref()?)))
        .chain([(seed, me)])
        .collect();
    let seeds: Vec<Seed> = members.iter().map(|(seed, _)| *seed).collect();
    members.sort_by_cached_key(|(seed, it)| {
        let lost = it.standing.lost.iter().filter(|lost| seeds.contains(lost)).count();
        // An unready member or a front end is missed less than one that hosts.
        (!it.ready, lost, it.standing.run == 0, it.started, *seed)
    });
    let mut kept: Vec<(Seed, &Profile)> = Vec::new();
    for (one, profile) in members {
        let quarrel = |(other, theirs): &(Seed, &Profile)| {
            profile.standing.lost.contains(other) && theirs.standing.lost.contains(&one)
        };
        if !kept.iter().any(quarrel) {
            kept.push((one, profile));
        }
    }
    kept.iter().all(|(kept, _)| *kept != seed)
}
