//! Deadlines that cannot overflow, and the delays between attempts.

use std::time::Duration;

use tokio::time::Instant;

/// Longer waits are cut to this length, so that adding a wait to an instant cannot overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// The instant that is `wait` from now.
pub(crate) fn after(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST)
}
