//! This member's part in the leases of its peers.
//!
//! When we answer a peer's ping, we promise not to give that peer up for a while. If we are one of the peer's
//! witnesses and our promise runs out, we read the peer's pod. If the standing on the pod still names us as a
//! witness, we declare that standing's generation, and never make a promise to that generation again. If a ping comes
//! during the read, we answer the ping and ignore the read.
//!
//! A failover waits for the write of the declaration, and a member makes one write at a time. So while a declaration is
//! likely, we hold back the writes that can wait.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    control::{Control, Ping, Report},
    effects::Effects,
    peer::Peer,
    peers::Peers,
    pod_state::PodState,
    timing::Timing,
};
use crate::{
    Status,
    membership::{
        MemberKey, Profiles, Standing,
        standing::{Declaration, Verdict},
    },
    text::Escaped,
};

/// The longest promise that we make, whatever a ping asks for. It is far longer than any lease.
const LONGEST_PROMISE: Duration = Duration::from_secs(24 * 3600);

/// Takes in a peer's ping. Returns whether our answer is a promise, which it is unless we have given up the ping's
/// generation.
pub(super) fn answer(peer: &mut Peer, ping: &Ping, now: Instant) -> bool {
    peer.ceiling = peer.ceiling.max(ping.ceiling);
    if ping.generation <= peer.refused {
        return false;
    }
    peer.promised = peer.promised.max(now + Duration::from_millis(ping.promise.into()).min(LONGEST_PROMISE));
    peer.promised_at = now;
    peer.declaring.abandon();
    true
}

/// Answers a member that wants to take over from `peer`, and that asks us to give up the peer's generations up to
/// `through`.
///
/// If the peer is gone for good, `through` is `u64::MAX`, and we give the peer up at once. Otherwise we do so only if
/// our last promise to the peer has run out. In both cases the report shows a refusal only after that promise has run
/// out.
pub(super) fn report(member: MemberKey, peer: &mut Peer, through: u64, clock: u64, now: Instant) -> Report {
    let promise_is_over = peer.promised <= now;
    if promise_is_over || through == u64::MAX {
        peer.refused = peer.refused.max(through);
    }
    let refused = if promise_is_over { peer.refused } else { 0 };
    Report { member, through, refused, ceiling: peer.ceiling, stopped: peer.stopped, clock }
}

/// The declarations and verdicts about peers that this member writes into its standing.
#[derive(Default)]
pub(super) struct Witness {
    declared: Vec<Declaration>,
    /// The declarations that our peers have not been told of yet.
    unannounced: Vec<Declaration>,
    /// The verdicts that the pods do not show, each with the time at which it is our turn to write it.
    repeats: Vec<(Verdict, Instant)>,
}

impl Witness {
    /// Announces our new declarations, and begins a read of the pod of each peer that we may have to declare.
    pub fn review(&mut self, me: MemberKey, peers: &mut Peers, now: Instant, effects: &mut impl Effects) {
        for Declaration { member, generation, .. } in self.unannounced.drain(..) {
            peers.note_declaration(member, generation, me);
            effects.send(peers.linked(), &Control::Declared { member, generation });
        }
        for (member_key, peer) in peers.iter_mut().filter(|(_, peer)| peer.promised <= now) {
            if let Some(pod) = peer.pod.as_ref().filter(|_| self.watches(me, member_key, peer)) {
                peer.declaring.read(&peer.id, pod, now, effects);
            }
        }
    }

    /// Whether we are a witness of a peer that may be running, and have not declared that peer.
    fn watches(&self, me: MemberKey, member_key: MemberKey, peer: &Peer) -> bool {
        let is_ours = |standing: &Standing| {
            standing.witnesses.contains(&me) && !self.has_declared(member_key, standing)
        };
        peer.may_be_running() && peer.standing().is_some_and(is_ours)
    }

    /// Whether a peer that we watch has gone silent, and our promise to that peer runs out `within` this time. A peer
    /// that we have failed to declare for half a second no longer counts.
    pub fn expects_declaration(
        &self,
        me: MemberKey,
        peers: &Peers,
        within: Duration,
        timing: Timing,
        now: Instant,
    ) -> bool {
        peers.iter().any(|(member_key, peer)| {
            peer.promised_at + timing.answering() <= now
                && peer.promised <= now + within
                && now < peer.promised + timing.ping()
                && self.watches(me, member_key, peer)
        })
    }

    /// Takes the result of a read, if `review` began that read. Declares the peer if its pod names us as a witness.
    pub fn read(
        &mut self,
        me: MemberKey,
        peers: &mut Peers,
        number: u64,
        pod_state: Option<&PodState>,
        now: Instant,
    ) {
        for (member, peer) in peers.iter_mut() {
            if peer.declaring.finish(number).is_none() {
                continue;
            }
            peer.declaring.rest(now);
            if let Some(standing) =
                pod_state.and_then(|it| it.standing.as_ref()).filter(|it| it.witnesses.contains(&me))
            {
                tracing::warn!(member = %Escaped(&peer.id), "declaring a member that has gone silent");
                peer.refused = peer.refused.max(standing.generation);
                self.declared.retain(|declared| declared.member != member);
                let declaration =
                    Declaration { member, generation: standing.generation, ceiling: peer.ceiling };
                self.declared.push(declaration);
                self.unannounced.push(declaration);
            }
        }
    }

    fn has_declared(&self, member: MemberKey, standing: &Standing) -> bool {
        self.declared.iter().any(|it| it.member == member && it.generation >= standing.generation)
    }

    /// The declarations that still matter: the peer is in the view, and the view shows no later generation of it.
    pub fn declarations(&mut self, peers: &Peers) -> Vec<Declaration> {
        self.declared.retain(|declared| {
            peers
                .get(declared.member)
                .and_then(Peer::standing)
                .is_some_and(|it| it.generation <= declared.generation)
        });
        self.declared.clone()
    }

    /// The verdicts to write now, so that a new view finds every member down that we know to be down. Members wait
    /// for different times before they write a verdict, and once the pods show it, the members that are still waiting
    /// drop theirs.
    pub fn verdicts(
        &mut self,
        me: MemberKey,
        peers: &Peers,
        profiles: &Profiles,
        clock: u64,
        timing: Timing,
        now: Instant,
    ) -> Vec<Verdict> {
        let is_over = |peer: &Peer| peer.standing().is_some_and(|it| it.run > 0 && !peer.may_be_running());
        let shown = |member: MemberKey| profiles.down(member).is_some_and(|(_, shown)| shown);
        self.repeats.retain(|(verdict, turn)| {
            let peer = peers.get(verdict.member).filter(|peer| is_over(peer) && peer.run <= verdict.run);
            peer.is_some() && (*turn <= now || !shown(verdict.member))
        });
        let staying = |peer: &Peer| peer.status() != Some(Status::Leaving);
        for (member, peer) in
            peers.iter().filter(|(member_key, peer)| is_over(peer) && staying(peer) && !shown(*member_key))
        {
            if self.repeats.iter().all(|(verdict, _)| verdict.member != member) {
                let ahead = peers.iter().filter(|(member_key, other)| *member_key < me && other.takes_part());
                let turn = now + timing.tick() * (1 + ahead.take(4).count() as u32);
                self.repeats.push((Verdict { member, run: peer.run, ceiling: clock }, turn));
            }
        }
        self.repeats.iter().filter(|(_, turn)| *turn <= now).map(|(verdict, _)| *verdict).collect()
    }
}
