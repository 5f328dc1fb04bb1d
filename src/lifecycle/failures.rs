//! The delay before an actor that keeps failing is started again.

use std::time::Duration;

use tokio::time::Instant;

use super::timer::Timer;
use crate::time::Backoff;

/// The delays from the second failure in a row. The first failure has no delay.
const RESTARTS: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(5) };
/// How long a failure is remembered after its delay has ended, if no message comes.
const MEMORY: Duration = Duration::from_secs(1);
/// After this many failed starts in a row, the waiting calls fail. That takes under a second.
const STARTS_FOR_CALLS: u32 = 8;

#[derive(Clone, Default)]
pub(super) struct Failures {
    /// How many activations in a row have failed.
    in_a_row: u32,
    /// How many activations in a row have ended before they began a message.
    failed_starts: u32,
    /// The end of the delay after the last failure.
    not_before: Option<Instant>,
}

impl Failures {
    /// Forgets the earlier failures.
    pub fn recover(&mut self) {
        *self = Self::default();
    }

    pub fn note(&mut self, is_failed_start: bool, now: Instant) {
        self.not_before = Some(now + RESTARTS.delay(self.in_a_row));
        self.in_a_row = self.in_a_row.saturating_add(1);
        self.failed_starts = if is_failed_start { self.failed_starts.saturating_add(1) } else { 0 };
    }

    pub fn is_backing_off(&self, timer: &mut Timer) -> bool {
        self.not_before.is_some_and(|time| !timer.has_passed(time))
    }

    pub fn are_remembered(&self, timer: &mut Timer) -> bool {
        self.not_before.is_some_and(|time| !timer.has_lasted(time, MEMORY))
    }

    pub fn should_refuse_calls(&self) -> bool {
        self.failed_starts >= STARTS_FOR_CALLS
    }
}
