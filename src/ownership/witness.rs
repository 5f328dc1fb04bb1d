//! This member's part in the leases of others.
//!
//! An answer to a ping promises not to give the sender up for a while. Once that promise has run out,
//! a witness reads the sender's pod. If the pod still names it, it declares that generation, and never
//! answers it again. A ping that comes during the read is answered, and the read is then ignored.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    control::{Ping, Report},
    effects::Effects,
    peer::Peer,
    peers::Peers,
    sighting::Sighting,
    timing::Timing,
};
use crate::{
    Status,
    membership::{
        Profiles, Seed, Standing,
        standing::{Declaration, Verdict},
    },
    text::Escaped,
};

/// No peer can make us wait longer. It is far longer than any lease.
const LONGEST_PROMISE: Duration = Duration::from_secs(24 * 3600);

/// Returns whether the answer is a promise.
pub(super) fn answer(peer: &mut Peer, ping: &Ping, now: Instant) -> bool {
    peer.ceiling = peer.ceiling.max(ping.ceiling);
    if ping.generation <= peer.refused {
        return false;
    }
    peer.promised = peer.promised.max(now + Duration::from_millis(ping.promise.into()).min(LONGEST_PROMISE));
    peer.declaring.abandon();
    true
}

/// Answers a member that wants to take over from `peer`. We give up a peer that is gone at once, and
/// any other only if we have lost it too.
pub(super) fn report(member: Seed, peer: &mut Peer, through: u64, clock: u64, now: Instant) -> Report {
    let promise_is_over = peer.promised <= now;
    if promise_is_over || through == u64::MAX {
        peer.refused = peer.refused.max(through);
    }
    let refused = if promise_is_over { peer.refused } else { 0 };
    Report { member, through, refused, ceiling: peer.ceiling, stopped: peer.stopped, clock }
}

/// What this member has to say about others in its record.
#[derive(Default)]
pub(super) struct Witness {
    declared: Vec<Declaration>,
    /// Verdicts that the pods do not show, and when it is our turn to write each.
    repeats: Vec<(Verdict, Instant)>,
}

impl Witness {
    /// Begins the reads that come before a declaration.
    pub fn review(&self, me: Seed, peers: &mut Peers, now: Instant, effects: &mut impl Effects) {
        for (seed, peer) in peers.iter_mut().filter(|(_, peer)| peer.promised <= now && peer.may_be_running())
        {
            let due =
                peer.standing().is_some_and(|it| it.witnesses.contains(&me) && !self.has_declared(seed, it));
            if let Some(pod) = peer.pod.as_ref().filter(|_| due) {
                peer.declaring.read(&peer.id, pod, now, effects);
            }
        }
    }

    /// Takes in a read, if it is one of those.
    pub fn read(
        &mut self,
        me: Seed,
        peers: &mut Peers,
        number: u64,
        sighting: Option<&Sighting>,
        now: Instant,
    ) {
        for (member, peer) in peers.iter_mut() {
            if peer.declaring.finish(number).is_none() {
                continue;
            }
            peer.declaring.rest(now);
            if let Some(standing) =
                sighting.and_then(|it| it.standing.as_ref()).filter(|it| it.witnesses.contains(&me))
            {
                tracing::warn!(member = %Escaped(&peer.id), "declaring a member that has gone silent");
                peer.refused = peer.refused.max(standing.generation);
                self.declared.retain(|declared| declared.member != member);
                self.declared.push(Declaration {
                    member,
                    generation: standing.generation,
                    ceiling: peer.ceiling,
                });
            }
        }
    }

    fn has_declared(&self, member: Seed, standing: &Standing) -> bool {
        self.declared.iter().any(|it| it.member == member && it.generation >= standing.generation)
    }

    /// The declarations that still matter.
    pub fn declarations(&mut self, peers: &Peers) -> Vec<Declaration> {
        self.declared.retain(|declared| {
            peers
                .get(declared.member)
                .and_then(Peer::standing)
                .is_some_and(|it| it.generation <= declared.generation)
        });
        self.declared.clone()
    }

    /// The verdicts to write, so that a new view finds every member down that we know to be. Members
    /// take turns, and the first write ends the others' wait.
    pub fn verdicts(
        &mut self,
        me: Seed,
        peers: &Peers,
        profiles: &Profiles,
        clock: u64,
        timing: Timing,
        now: Instant,
    ) -> Vec<Verdict> {
        let is_over = |peer: &Peer| peer.standing().is_some_and(|it| it.run > 0 && !peer.may_be_running());
        let shown = |member: Seed| profiles.down(member).is_some_and(|(_, shown)| shown);
        self.repeats.retain(|(verdict, turn)| {
            let peer = peers.get(verdict.member).filter(|peer| is_over(peer) && peer.run <= verdict.run);
            peer.is_some() && (*turn <= now || !shown(verdict.member))
        });
        let staying = |peer: &Peer| peer.status() != Some(Status::Leaving);
        for (member, peer) in
            peers.iter().filter(|(seed, peer)| is_over(peer) && staying(peer) && !shown(*seed))
        {
            if self.repeats.iter().all(|(verdict, _)| verdict.member != member) {
                let ahead = peers.iter().filter(|(seed, it)| *seed < me && it.takes_part());
                let turn = now + timing.tick() * (1 + ahead.take(4).count() as u32);
                self.repeats.push((Verdict { member, run: peer.run, ceiling: clock }, turn));
            }
        }
        self.repeats.iter().filter(|(_, turn)| *turn <= now).map(|(verdict, _)| *verdict).collect()
    }
}
