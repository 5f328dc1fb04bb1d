//! Notices that this member's view is stale. There are two signs: a peer's view is newer and has other hosts, or our
//! view does not show one of our own writes.
//!
//! This member then lists the pods again, which cures a watch that has gone wrong. If the view stays behind while a
//! peer with a newer view reaches the API server, this member stands aside. If the API server is out for all members,
//! no member stands aside.
//!
//! With a stale view, this member may be renewing the lease of a member that has been removed. So it tells the peers
//! with newer views whose pings it would answer.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    control::{Control, ViewSummary},
    effects::Effects,
    peers::Peers,
    timing::{BEHIND, STALE},
};

#[derive(Default)]
pub(super) struct Staleness {
    /// Since when the view has been behind, and the versions of the peer's view that showed this, if a peer did.
    behind: Option<(Instant, Option<Vec<u64>>)>,
    relisted: Option<Instant>,
    /// A peer that takes part has a view that stays behind ours. That peer needs to hear that the API server answers
    /// us, so that it can stand aside.
    pub is_ahead: bool,
    pub is_stale: bool,
}

impl Staleness {
    /// The view has had a list. A list is consistent, so the view was not stale at that moment, whatever peers say.
    pub fn listed(&mut self) {
        self.behind = None;
        self.relisted = None;
    }

    /// The view is behind only because this process is busy. So a view that was not stale gets its full time again.
    pub fn excuse(&mut self, now: Instant) {
        if let Some((since, _)) = self.behind.as_mut().filter(|_| !self.is_stale) {
            *since = now;
        }
    }

    /// `misses_write` is whether the view lacks a write of ours that the API server has confirmed.
    pub fn review(
        &mut self,
        ours: &ViewSummary,
        misses_write: bool,
        peers: &Peers,
        now: Instant,
        effects: &mut impl Effects,
    ) {
        let newer = |one: &ViewSummary, other: &ViewSummary| {
            one.hosts != other.hosts
                && one.versions.len() == other.versions.len()
                && one.versions.iter().zip(&other.versions).any(|(one, other)| one > other)
        };
        let views = peers.iter().filter_map(|(_, peer)| Some((peer, peer.view.as_ref()?)));
        self.is_ahead = views.clone().any(|(peer, view)| {
            peer.takes_part() && view.first + BEHIND <= view.last && newer(ours, &view.summary)
        });
        let mut ahead =
            views.map(|(peer, view)| (peer, &view.summary)).filter(|(_, theirs)| newer(theirs, ours));
        let target = ahead.clone().next().map(|(_, theirs)| &theirs.versions);
        // Amid many changes, some peer is always ahead. What counts is how long our view takes to reach the versions
        // that the peer had when we fell behind.
        let is_reached =
            |versions: &Vec<u64>| ours.versions.iter().zip(versions).all(|(ours, theirs)| ours >= theirs);
        let old =
            self.behind.take().filter(|(_, target)| misses_write || !target.as_ref().is_some_and(is_reached));
        if misses_write || target.is_some() {
            let (since, old_target) = old.unwrap_or((now, None));
            self.behind = Some((since, old_target.or_else(|| target.cloned())));
        }

        let behind_for = self.behind.as_ref().map_or(Duration::ZERO, |(since, _)| now - *since);
        if behind_for >= BEHIND && self.relisted.is_none_or(|at| at + STALE <= now) {
            self.relisted = Some(now);
            effects.relist();
            effects
                .send(ahead.clone().map(|(peer, _)| &*peer.id), &Control::Runners(peers.runners(|_| true)));
        }
        let disputed = behind_for >= STALE && ahead.any(|(_, theirs)| theirs.in_touch);
        self.is_stale = self.behind.is_some() && (self.is_stale || disputed);
    }
}
