//! The pings that this member has sent, so that an answer can be counted from when it was asked.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{
    control::{Claim, Control, Ping},
    effects::Effects,
    peer::Evidence,
    peers::Peers,
    timing::Timing,
    token::HEADROOM,
};

/// An answer to an older ping is ignored.
const REMEMBERED: usize = 64;

pub(super) struct Pinger {
    /// Each with its generation. The newest is first, and has the number `number`.
    sent: VecDeque<(Evidence, u64)>,
    number: u64,
    /// When the next ping is due in any case.
    pub next: Instant,
    /// Peers have to be told something now.
    pub hurried: bool,
    /// What the last ping said of our runs.
    pub stopped: u64,
}

impl Pinger {
    pub fn new(now: Instant) -> Self {
        Self { sent: VecDeque::new(), number: 0, next: now, hurried: false, stopped: 0 }
    }

    pub fn is_due(&self, clock: u64, now: Instant) -> bool {
        let is_low = |last: &Evidence| last.ceiling < clock.saturating_add(HEADROOM / 2);
        self.hurried || self.next <= now || self.sent.front().is_some_and(|(last, _)| is_low(last))
    }

    /// Sends `ping` to every linked peer, with the next number.
    pub fn send(
        &mut self,
        ping: Ping,
        peers: &Peers,
        timing: Timing,
        now: Instant,
        effects: &mut impl Effects,
    ) {
        (self.number, self.hurried) = (self.number + 1, false);
        (self.next, self.stopped) = (now + timing.ping(), ping.stopped);
        self.sent.push_front((Evidence { asked: now, ceiling: ping.ceiling }, ping.generation));
        self.sent.truncate(REMEMBERED);
        let number = self.number;
        effects.send(peers.linked(true), &Control::Ping(Ping { number, ..ping }));
        // Release 1 knows no pings, but it answers a claim for any kind. No real kind is empty.
        let claim = Control::Claim { kind: String::new(), number, claim: Claim::default(), stamp: None };
        effects.send(peers.linked(false), &claim);
    }

    /// The ping with this number, and its generation.
    pub fn get(&self, number: u64) -> Option<(Evidence, u64)> {
        self.sent.get(usize::try_from(self.number.checked_sub(number)?).ok()?).copied()
    }
}
