//! When a member stands aside because of its links, and when it comes back.
//!
//! A newcomer stands aside until it is linked to every `up` member that runs actors. Later, a member lists in its
//! standing the peers that it has *lost*, which means that it cannot reach them. Two members that list each other are
//! both alive, so one of them has to *yield*, that is, stand aside. The member that has lost more peers yields, and
//! of two equal members the younger yields. `must_yield` has the full order. A dead member lists nobody, so a sole
//! survivor never yields.
//!
//! `older.rs` says when a member stays aside because of members that it can never link with.

use std::time::Duration;

use tokio::time::Instant;

use super::{older, peer::Peer, peers::Peers, timing::Timing};
use crate::{
    Status,
    membership::{Aside, MemberKey, Profile},
};

/// A record lists no more lost members than this.
const MOST_LOST: usize = 256;
/// The hold-down is how long a member's links have to work before the member comes back. It doubles each time the
/// member has to yield again soon, up to this many times its usual length.
const LONGEST_HOLD: u32 = 12;

pub(super) struct Connectivity {
    /// `Starting` or `Unreachable`, while this member stands aside.
    aside: Option<Aside>,
    /// Members of an older protocol keep this member aside, whatever its links do.
    waits_for_older: bool,
    is_newcomer: bool,
    /// Since when the records have said that this member must yield.
    outranked: Option<Instant>,
    /// How long this member's links have to work before it comes back.
    hold: Duration,
    came_back: Option<Instant>,
}

impl Connectivity {
    pub fn new() -> Self {
        Self {
            aside: Some(Aside::Starting),
            waits_for_older: false,
            is_newcomer: true,
            outranked: None,
            hold: Duration::ZERO,
            came_back: None,
        }
    }

    /// Why this member stands aside, if it does.
    pub fn reason(&self) -> Option<Aside> {
        if self.waits_for_older { Some(Aside::Protocol) } else { self.aside }
    }

    /// Call this when a run has ended for a reason other than the links. The next run then waits for the links, as
    /// the first run did.
    pub fn restart(&mut self) {
        self.aside.get_or_insert(Aside::Starting);
    }

    /// Decides whether to stand aside or come back. `me` is this member as the view shows it. `prepared` is whether
    /// everything other than the links would let it take part.
    pub fn review(&mut self, me: &Profile, peers: &Peers, prepared: bool, timing: Timing, now: Instant) {
        let member_key = MemberKey::of(&me.id);
        let Some(reason) = self.aside else {
            self.outranked = must_yield(member_key, me, peers).then(|| self.outranked.unwrap_or(now));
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
            .filter(|peer| peer.status() == Some(Status::Up) && !peer.has_ended());
        let is_needed = |peer: &&Peer| {
            peer.standing().is_some_and(|standing| {
                (standing.run > 0 && peer.may_be_running()) || standing.lost.contains(&member_key)
            })
        };
        // The first host of a cluster needs no link to any peer, but it may have the wrong secret. So if any members
        // are up, a newcomer needs a working link to at least one of them.
        let is_shut_out = self.is_newcomer && up.clone().next().is_some() && !up.clone().any(works);
        if prepared && !is_shut_out && up.by_ref().filter(is_needed).all(works) {
            self.came_back = if reason == Aside::Starting { self.came_back } else { Some(now) };
            self.aside = None;
            self.is_newcomer = false;
            self.outranked = None;
        }
    }

    fn stand_aside(&mut self, peers: &Peers, timing: Timing, now: Instant) {
        let others = peers.iter().filter(|(_, peer)| peer.takes_part());
        let lost_most = 2 * others.clone().filter(|(_, peer)| peer.health.lost).count() > others.count();
        let hold_down = timing.hold_down();
        let longest = hold_down * LONGEST_HOLD;
        self.hold = match self.came_back {
            Some(at) if now < at + longest => (2 * self.hold).clamp(hold_down, longest),
            // A partition that has healed is less likely to return than a single bad link.
            _ if lost_most => timing.failover,
            _ => hold_down,
        };
        self.aside = Some(Aside::Unreachable);
    }
}

/// The peers to list as lost, given the peers that are `listed` already. A loss is worth a write only if the peer
/// runs actors, or has listed us.
///
/// A member that `is_aside` lists no members of an older protocol. Listing them would only settle which side yields,
/// and this member has yielded already.
pub(super) fn lost(me: MemberKey, listed: &[MemberKey], peers: &Peers, is_aside: bool) -> Vec<MemberKey> {
    let matters = |member_key: MemberKey, peer: &Peer| {
        let complains = peer.standing().is_some_and(|standing| standing.lost.contains(&me));
        (peer.takes_part() && (peer.may_be_running() || complains))
            || (peer.is_present() && listed.contains(&member_key))
    };
    let is_listable = |peer: &Peer| !peer.is_older() || (!is_aside && peer.profile.is_some());
    let lost = peers
        .iter()
        .filter(|(member_key, peer)| peer.health.lost && is_listable(peer) && matters(*member_key, peer));
    lost.map(|(member_key, _)| member_key).take(MOST_LOST).collect()
}

/// Whether this member has to stand aside. It goes through the members in order of rank, and keeps a member unless
/// that member and an already kept member list each other as lost. A member that is not kept yields. All members work
/// this out from the same records.
fn must_yield(member_key: MemberKey, me: &Profile, peers: &Peers) -> bool {
    if me.standing.lost.is_empty() || me.standing.aside.is_some() {
        return false;
    }
    let others = peers.iter().filter(|(_, peer)| peer.takes_part());
    let mut members: Vec<(MemberKey, &Profile)> = others
        .filter_map(|(member_key, peer)| Some((member_key, &**peer.profile.as_ref()?)))
        .chain([(member_key, me)])
        .collect();
    let member_keys: Vec<MemberKey> = members.iter().map(|(member_key, _)| *member_key).collect();
    members.sort_by_cached_key(|(member_key, profile)| {
        let lost = profile.standing.lost.iter().filter(|lost| member_keys.contains(lost)).count();
        // An unready member or a front end ranks lower, because the cluster misses it less than a host.
        (!profile.ready, lost, profile.standing.run == 0, profile.started, *member_key)
    });
    let mut kept: Vec<(MemberKey, &Profile)> = Vec::new();
    for (one, profile) in members {
        let quarrel = |(other, theirs): &(MemberKey, &Profile)| {
            profile.standing.lost.contains(other) && theirs.standing.lost.contains(&one)
        };
        if !kept.iter().any(quarrel) {
            kept.push((one, profile));
        }
    }
    kept.iter().all(|(kept, _)| *kept != member_key)
}
