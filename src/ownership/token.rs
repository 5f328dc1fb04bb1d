//! Fencing tokens. They come from a logical clock, which members pass on to each other with every claim and ping.
//!
//! A member issues tokens only up to a ceiling, which the peers that renew its lease have heard. A member that takes
//! over starts above that ceiling. If no peer knows the ceiling, the API server's time in microseconds takes its
//! place. That is safe because the clock grows far more slowly than that time.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::membership::{ClockLimit, ImpossibleNumber};

/// Each ping announces a ceiling that is this far above the sender's clock.
pub(super) const HEADROOM: u64 = 100_000;
/// A read of its own pod gives a member a ceiling that is this far above the API server's time of that read, in
/// microseconds. A member that takes over reads a time that is at least 2 s later.
pub(super) const READ_HEADROOM: u64 = 1_500_000;

/// This member's clock and ceiling. The tables of activations share them, so that starting an entity needs no round
/// trip to the ownership actor.
#[derive(Default)]
pub(crate) struct Tokens {
    clock: AtomicU64,
    ceiling: AtomicU64,
    /// The [`ClockLimit`] for what peers send.
    limit: AtomicU64,
}

impl Tokens {
    /// The next token. `None` if the clock has reached the ceiling, until peers have heard a higher ceiling.
    pub fn issue(&self) -> Option<u64> {
        let next = |clock: u64| (clock < self.ceiling.load(SeqCst)).then(|| clock + 1);
        self.clock.fetch_update(SeqCst, SeqCst, next).ok().map(|clock| clock + 1)
    }

    /// Whether the clock is below the ceiling.
    pub fn can_issue(&self) -> bool {
        self.clock() < self.ceiling.load(SeqCst)
    }

    pub fn clock(&self) -> u64 {
        self.clock.load(SeqCst)
    }

    /// Advances the clock, and returns a value above every clock that this member has heard of. The value ignores the
    /// ceiling, so it must not be used as a token.
    pub fn tick(&self) -> u64 {
        self.clock.fetch_update(SeqCst, SeqCst, |clock| clock.checked_add(1)).map_or(u64::MAX, |it| it + 1)
    }

    /// Makes every later token higher than `token`. The caller must have checked `token` against the limit.
    pub(super) fn pass(&self, token: u64) {
        self.clock.fetch_max(token, SeqCst);
    }

    /// Makes every later token higher than a peer's `clock`, unless no honest peer can have that clock.
    pub fn pass_peer(&self, clock: u64) -> Result<(), ImpossibleNumber> {
        self.limit().check([clock]).map(|()| self.pass(clock))
    }

    pub(super) fn limit(&self) -> ClockLimit {
        ClockLimit(self.limit.load(SeqCst))
    }

    pub fn set_limit(&self, limit: ClockLimit) {
        self.limit.store(limit.0, SeqCst);
    }

    pub(super) fn set_ceiling(&self, ceiling: u64) {
        self.ceiling.store(ceiling, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_clock_is_passed_up_to_the_limit_and_is_refused_whole_above_it() {
        let tokens = Tokens::default();
        tokens.set_limit(ClockLimit(100));
        assert!(tokens.pass_peer(101).is_err() && tokens.clock() == 0);
        assert!(tokens.pass_peer(100).is_ok() && tokens.clock() == 100);
    }
}
