//! Fencing tokens, from a logical clock that members pass on with every claim and ping.
//!
//! A member issues tokens only up to a ceiling that those who keep its lease have heard. Whoever takes
//! over from it starts above that ceiling. Where nobody knows the ceiling, the API server's time in
//! microseconds serves as one, because the clock grows far slower than that.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::membership::{ClockLimit, ImpossibleNumber};

/// How far above its clock a member sets its ceiling, with each ping.
pub(super) const HEADROOM: u64 = 100_000;
/// The ceiling that a read of its own pod gives a member, above the time of that read. A member that
/// takes over reads a time that is at least 2 s later.
pub(super) const READ_HEADROOM: u64 = 1_500_000;

/// Shared with the tables of activations, so that a start makes no round trip to the actor.
#[derive(Default)]
pub(crate) struct Tokens {
    clock: AtomicU64,
    ceiling: AtomicU64,
    /// The [`ClockLimit`] for what peers send.
    limit: AtomicU64,
}

impl Tokens {
    /// `None` until the next ceiling has been heard.
    pub fn issue(&self) -> Option<u64> {
        let next = |clock: u64| (clock < self.ceiling.load(SeqCst)).then(|| clock + 1);
        self.clock.fetch_update(SeqCst, SeqCst, next).ok().map(|clock| clock + 1)
    }

    pub fn clock(&self) -> u64 {
        self.clock.load(SeqCst)
    }

    /// A time that is later than all that this member has heard of. It is no token.
    pub fn tick(&self) -> u64 {
        self.clock.fetch_update(SeqCst, SeqCst, |clock| clock.checked_add(1)).map_or(u64::MAX, |it| it + 1)
    }

    /// Makes every later token higher than `token`, which has to be checked against the limit already.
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

    pub(super) fn set_limit(&self, limit: ClockLimit) {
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
