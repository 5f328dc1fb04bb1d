//! Rules out the members that this member has never seen.
//!
//! A list does not show a member whose pod was deleted a moment before, although that member may still be running. So
//! after a list, this member is *blind*, and begins no run for entities. It stops being blind when a peer with a
//! complete view has briefed it, or when the longest possible lease has run out. In both cases there is a further
//! condition: no linked peer may know of a running member that we do not know of.
//!
//! A peer whose view is behind would answer a removed member's pings again, and so bring that member's lease back. So
//! a briefing also names the silent members that the peer would still answer. If our view never showed such a member,
//! we have to take over from it.

use tokio::time::Instant;

use super::{control::Briefing, peer::Peer, peers::Peers, timing::ANY_LEASE};
use crate::membership::MemberKey;

/// When the view last skipped some changes, and the view's versions just after that. `None` while this member is not
/// blind.
#[derive(Default)]
pub(super) struct BlindSpot(Option<(Instant, Vec<u64>)>);

impl BlindSpot {
    pub fn is_blind(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the blind spot had begun when a ping was sent at `asked`. Only then can the answer be a briefing on
    /// this blind spot.
    pub fn began_by(&self, asked: Instant) -> bool {
        self.0.as_ref().is_some_and(|(since, _)| *since <= asked)
    }

    /// Makes this member blind, and discards the briefings that it has.
    pub fn open(&mut self, versions: &[u64], peers: &mut Peers, now: Instant) {
        self.0 = Some((now, versions.into()));
        peers.iter_mut().for_each(|(_, peer)| peer.briefing = None);
    }

    /// Whether the longest lease has run out, and only a read of our own pod is missing. That read gives the API
    /// server's time, which is above the unseen members' tokens.
    pub fn needs_read(&self, last_read: Option<Instant>, now: Instant) -> bool {
        self.0
            .as_ref()
            .is_some_and(|(since, _)| *since + ANY_LEASE <= now && last_read < Some(*since + ANY_LEASE))
    }

    pub fn review(&mut self, me: MemberKey, peers: &Peers, last_read: Option<Instant>, now: Instant) {
        let Some((since, versions)) = &self.0 else { return };
        let is_complete = |theirs: &Vec<u64>| {
            theirs.len() == versions.len() && theirs.iter().zip(versions).all(|(theirs, ours)| theirs >= ours)
        };
        let reachable = |peer: &&Peer| peer.unlinked.is_none() && peer.may_reply(now);
        let mut briefings =
            peers.iter().map(|(_, peer)| peer).filter(reachable).map(|peer| peer.briefing.as_ref());
        let briefed =
            briefings.clone().flatten().any(|briefing| briefing.complete.as_ref().is_some_and(is_complete));
        let is_accounted_for = |member_key: MemberKey| {
            member_key == me
                || peers.get(member_key).is_some_and(|peer| peer.member.is_some() || !peer.may_be_running())
        };
        // A member that is linked tells us its claims itself. A member that has left the view may have begun a run
        // that we missed.
        let is_known = |member_key: &MemberKey| {
            *member_key == me
                || peers.get(*member_key).is_some_and(|peer| {
                    let is_awaited = peer.member.is_some() && peer.may_be_running();
                    peer.outside.is_none() || peer.unlinked.is_none() || peer.has_ended() || is_awaited
                })
        };
        let is_no_news = |briefing: &Briefing| {
            briefing.running.iter().all(is_known)
                && briefing.silent.iter().all(|it| is_accounted_for(MemberKey::of(&it.id)))
        };
        if (briefed || last_read >= Some(*since + ANY_LEASE))
            && briefings.all(|briefing| briefing.is_some_and(is_no_news))
        {
            self.0 = None;
        }
    }

    /// Our briefing for a blind peer. A front end does not find out whether other members have stopped, so its
    /// briefing is never complete.
    pub fn brief(
        &self,
        peers: &Peers,
        runs_actors: bool,
        versions: &[u64],
        clock: u64,
        now: Instant,
    ) -> Briefing {
        let may_run = |peer: &Peer| {
            let unsettled = runs_actors && peer.outside.is_some();
            peer.may_be_running() && (unsettled || now < peer.promised)
        };
        Briefing {
            silent: peers.runners(|peer| peer.promised <= now),
            running: peers
                .iter()
                .filter(|(_, peer)| may_run(peer))
                .map(|(member_key, _)| member_key)
                .collect(),
            complete: (runs_actors && !self.is_blind()).then(|| versions.into()),
            clock,
        }
    }
}
