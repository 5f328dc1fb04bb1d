//! A circuit breaker, which keeps jobs away from a host whose jobs keep failing.
//!
//! Such a host finishes its jobs at once, so it looks idle, and would get more jobs than any other host. While the breaker
//! is open, the host refuses offers, except for a trial now and then. It still takes the jobs that callers queue on it
//! because no other host is better, but with growing pauses, in which other hosts can take those jobs.

use std::time::Duration;

/// The breaker opens after this many failed jobs in a row, and closes with the next job that succeeds.
const FAILURES: u32 = 3;
/// While the breaker is open, one offer in this many is taken.
const TRIAL_EVERY: u32 = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(4);
/// The pause doubles with each further failure, up to this many times.
const DOUBLINGS: u32 = 8;

#[derive(Default)]
pub(super) struct Breaker {
    failures: u32,
    offers: u32,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.failures >= FAILURES
    }

    /// How long a worker waits before it takes a job from a backlog. `None` while the breaker is closed.
    pub fn pause(&self) -> Option<Duration> {
        self.failures.checked_sub(FAILURES).map(|further| FIRST_PAUSE * (1 << further.min(DOUBLINGS)))
    }

    pub fn note_success(&mut self) {
        *self = Self::default();
    }

    /// Returns whether this failure opens the breaker.
    pub fn note_failure(&mut self) -> bool {
        self.failures = self.failures.saturating_add(1);
        self.failures == FAILURES
    }

    /// Counts an offer for which a worker is free, and returns whether to take the offer.
    pub fn admits_offer(&mut self) -> bool {
        self.offers = if self.is_open() { (self.offers + 1) % TRIAL_EVERY } else { 0 };
        self.offers == 0
    }
}
