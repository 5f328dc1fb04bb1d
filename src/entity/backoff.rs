//! The delay before an actor that keeps failing is started again.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::after;

/// The delay after the second failure in a row. The first failure has no delay, and each later failure doubles it.
const FIRST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// An actor that is started without a message counts as recovered once it has run this long.
pub(super) const STABLE: Duration = Duration::from_secs(10);

pub(super) struct Backoff {
    /// Activations in a row that failed.
    failures: u32,
    pub not_before: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { failures: 0, not_before: Instant::now() }
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Notes the end of an activation. If `has_recovered` is true, earlier failures no longer count.
    pub fn note(&mut self, has_failed: bool, has_recovered: bool) {
        let earlier = if has_recovered { 0 } else { self.failures };
        self.failures = if has_failed { earlier.saturating_add(1) } else { 0 };
        let doublings = self.failures.checked_sub(2).map(|count| 1_u32 << count.min(16));
        self.not_before =
            after(doublings.map_or(Duration::ZERO, |factor| (FIRST_DELAY * factor).min(LONGEST_DELAY)));
    }
}
