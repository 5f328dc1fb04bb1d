//! The members that this one has never seen.
//!
//! A list does not show a member whose pod was deleted a moment before, though it may still be running.
//! So after a list, a member begins no run until a peer has briefed it or any lease has run out. Until
//! then it is blind. In both cases, no linked peer may know of a running member that it does not.
//!
//! A peer whose view is behind would answer a removed member again, and so bring its lease back. So a
//! briefing also names the silent members, and one that the view never showed has to be taken over.

use tokio::time::Instant;

use super::{control::Briefing, peer::Peer, peers::Peers, timing::ANY_LEASE};
use crate::membership::Seed;

/// When the view last skipped some changes, and its versions after that. `None` once that is made up for.
#[derive(Default)]
pub(super) struct BlindSpot(Option<(Instant, Vec<u64>)>);

impl BlindSpot {
    pub fn is_blind(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the answer to a ping that was sent then can be a briefing on it.
    pub fn began_by(&self, asked: Instant) -> bool {
        self.0.as_ref().is_some_and(|(since, _)| *since <= asked)
    }

    pub fn open(&mut self, versions: &[u64], peers: &mut Peers, now: Instant) {
        self.0 = Some((now, versions.into()));
        peers.iter_mut().for_each(|(_, peer)| peer.briefing = None);
    }

    /// Whether the wait is over, and only a read is missing. That read gives a time above the unseen
    /// members' tokens.
    pub fn needs_read(&self, last_read: Option<Instant>, now: Instant) -> bool {
        self.0
            .as_ref()
            .is_some_and(|(since, _)| *since + ANY_LEASE <= now && last_read < Some(*since + ANY_LEASE))
    }

    pub fn review(&mut self, me: Seed, peers: &Peers, last_read: Option<Instant>, now: Instant) {
        let Some((since, versions)) = &self.0 else { return };
        let is_complete = |theirs: &Vec<u64>| {
            theirs.len() == versions.len() && theirs.iter().zip(versions).all(|(theirs, ours)| theirs >= ours)
        };
        let reachable = |peer: &&Peer| peer.unlinked.is_none() && peer.may_reply(now);
        let mut briefings =
            peers.iter().map(|(_, peer)| peer).filter(reachable).map(|peer| peer.briefing.as_ref());
        let briefed =
            briefings.clone().flatten().any(|briefing| briefing.complete.as_ref().is_some_and(is_complete));
        let is_accounted_for = |seed: Seed| {
            seed == me || peers.get(seed).is_some_and(|peer| peer.member.is_some() || !peer.may_be_running())
        };
        // One that is linked tells us its claims itself. One that has left may have begun a run that we missed.
        let is_known = |seed: &Seed| {
            *seed == me
                || peers.get(*seed).is_some_and(|peer| {
                    let is_awaited = peer.member.is_some() && peer.may_be_running();
                    peer.outside.is_none() || peer.unlinked.is_none() || peer.has_ended() || is_awaited
                })
        };
        let is_no_news = |briefing: &Briefing| {
            briefing.running.iter().all(is_known)
                && briefing.silent.iter().all(|it| is_accounted_for(Seed::of(&it.id)))
        };
        if (briefed || last_read >= Some(*since + ANY_LEASE))
            && briefings.all(|briefing| briefing.is_some_and(is_no_news))
        {
            self.0 = None;
        }
    }

    /// A briefing for a peer. Only a member that runs actors finds out whether others have stopped.
    pub fn brief(&self, peers: &Peers, runs_actors: bool, versions: &[u64], now: Instant) -> Briefing {
        let may_run = |peer: &Peer| {
            let unsettled = runs_actors && peer.outside.is_some();
            peer.may_be_running() && (unsettled || now < peer.promised)
        };
        Briefing {
            silent: peers.runners(|peer| peer.promised <= now),
            running: peers.iter().filter(|(_, peer)| may_run(peer)).map(|(seed, _)| seed).collect(),
            complete: (runs_actors && !self.is_blind()).then(|| versions.into()),
        }
    }
}
