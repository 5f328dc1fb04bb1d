//! Decides which peers this member pings, and when. It also remembers the pings that were sent, so that an answer
//! counts from when its ping was sent.
//!
//! This member pings its witnesses in every *round*. With each other peer it takes *turns*: one of the two pings, and
//! a turn later the other pings. The link then carries one frame each way in each turn, and needs no heartbeat. One
//! turn reaches about half of the peers. If those peers include too few voters to renew the lease, more voters are
//! pinged, so that the lease outlasts a stall.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{
    control::{Control, Ping},
    effects::Effects,
    metronome::Metronome,
    peer::{Evidence, Peer, Pinged},
    peers::Peers,
    timing::Timing,
    token::HEADROOM,
};
use crate::membership::{MemberKey, standing::answers_needed};

/// How many sent pings are remembered. An answer to an older ping is ignored. Each new link can cause an extra ping.
const REMEMBERED: usize = 1024;

pub(super) struct Pinger {
    me: MemberKey,
    pub metronome: Metronome,
    /// The pings that were sent, each with its generation. The newest is first, and has the number `number`.
    sent: VecDeque<(Evidence, u64)>,
    number: u64,
    /// When the next round is due, and our next turn with each half of the peers.
    round: Instant,
    turns: [Instant; 2],
    /// All peers have to be pinged now, because there is news for them.
    pub hurried: bool,
    /// A link is new, so its peer has to be pinged now.
    pub has_newcomer: bool,
    /// The `ceiling` and the `stopped` of the last ping that went to all peers.
    ceiling: u64,
    pub stopped: u64,
}

impl Pinger {
    pub fn new(me: MemberKey, metronome: Metronome) -> Self {
        Self {
            me,
            metronome,
            sent: VecDeque::new(),
            number: 0,
            round: metronome.started,
            turns: [metronome.started; 2],
            hurried: false,
            has_newcomer: false,
            ceiling: 0,
            stopped: 0,
        }
    }

    /// When the next ping is due in any case.
    pub fn next(&self) -> Instant {
        self.turns.into_iter().fold(self.round, Instant::min)
    }

    pub fn is_due(&self, clock: u64, now: Instant) -> bool {
        self.is_for_all(clock) || self.has_newcomer || self.next() <= now
    }

    fn is_for_all(&self, clock: u64) -> bool {
        self.hurried || self.ceiling < clock.saturating_add(HEADROOM / 2)
    }

    /// Marks the peers for which a ping is due. [`send`](Self::send) then pings them. The peers that `is_watched`
    /// accepts are pinged in every round, and the others in turns.
    pub fn choose(
        &mut self,
        clock: u64,
        peers: &mut Peers,
        voters: &[MemberKey],
        is_watched: impl Fn(MemberKey) -> bool,
        now: Instant,
    ) {
        self.number += 1;
        let is_for_all = self.is_for_all(clock);
        let is_turn = self.turns.map(|turn| turn <= now);
        let votes = |member_key: MemberKey, peer: &Peer| {
            peer.unlinked.is_none()
                && peer.pinged == Pinged::Answered
                && voters.binary_search(&member_key).is_ok()
        };
        let is_reached = |member_key: MemberKey| is_turn[half(self.me, member_key)] || is_watched(member_key);
        let reached = || {
            peers
                .iter()
                .filter(|(member_key, peer)| votes(*member_key, peer) && is_reached(*member_key))
                .count()
        };
        let mut lacking =
            if is_turn.contains(&true) { answers_needed(voters).saturating_sub(reached()) } else { 0 };

        for (member_key, peer) in peers.iter_mut().filter(|(_, peer)| peer.unlinked.is_none()) {
            let in_rounds = is_watched(member_key);
            let is_due = if in_rounds { self.round <= now } else { is_turn[half(self.me, member_key)] };
            let tops_up = lacking > 0 && !in_rounds && !is_due && votes(member_key, peer);
            lacking -= usize::from(tops_up);
            if is_due || tops_up || is_for_all || peer.pinged == Pinged::Never {
                peer.pinged = Pinged::Awaiting(self.number);
            } else if peer.pinged == Pinged::Answered && !in_rounds {
                // A peer that has not been asked is not silent.
                peer.health.heard = now;
            }
        }
    }

    pub fn send(
        &mut self,
        ping: Ping,
        peers: &Peers,
        timing: Timing,
        now: Instant,
        effects: &mut impl Effects,
    ) {
        if self.is_for_all(ping.clock) {
            self.ceiling = ping.ceiling;
            self.stopped = ping.stopped;
        }
        self.hurried = false;
        self.has_newcomer = false;
        self.round = self.metronome.next(timing.ping(), now);
        self.turns =
            [0, 1].map(|half| self.metronome.shifted(timing.turn() * half).next(timing.turn() * 2, now));
        self.sent.push_front((Evidence { asked: now, ceiling: ping.ceiling }, ping.generation));
        self.sent.truncate(REMEMBERED);

        let number = self.number;
        let chosen = peers.iter().filter(|(_, peer)| peer.pinged == Pinged::Awaiting(number));
        effects.send(chosen.map(|(_, peer)| &*peer.id), &Control::Ping(Ping { number, ..ping }));
    }

    /// The ping with this number, and its generation.
    pub fn get(&self, number: u64) -> Option<(Evidence, u64)> {
        self.sent.get(usize::try_from(self.number.checked_sub(number)?).ok()?).copied()
    }
}

/// Which half of its peers, 0 or 1, `me` puts `peer` in. The peer puts `me` in the opposite half, so the two ping in
/// alternate turns.
fn half(me: MemberKey, peer: MemberKey) -> usize {
    usize::from(((me.0 ^ peer.0) & 1 == 1) != (me < peer))
}
