//! Deadlines that cannot overflow, and the delays between attempts.

use std::time::Duration;
#[cfg(feature = "cluster")]
use std::time::SystemTime;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

/// Longer waits are cut to this length, so that adding a wait to an instant cannot overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// After this many doublings, even a nanosecond has grown beyond the longest `Duration`.
#[cfg(any(test, feature = "cluster"))]
const MOST_DOUBLINGS: u32 = 94;

/// How long an actor may take to stop, if the application has set no `stop_timeout`. A handler that takes longer counts
/// as hung.
pub(crate) const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(300);

/// The instant that is `wait` from now.
pub(crate) fn after(wait: Duration) -> Instant {
    later(Instant::now(), wait)
}

/// The instant that is `wait` after `since`.
pub(crate) fn later(since: Instant, wait: Duration) -> Instant {
    since + wait.min(LONGEST)
}

/// The end of the year 9000, in microseconds since 1970. Later times are cut to this time, which every store can hold.
#[cfg(feature = "cluster")]
const LAST_MICROSECOND: u64 = 221_876_928_000_000_000;

/// Microseconds since 1970.
#[cfg(feature = "cluster")]
pub(crate) fn to_micros(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros().min(LAST_MICROSECOND.into())
        as u64
}

#[cfg(feature = "cluster")]
pub(crate) fn from_micros(micros: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros.min(LAST_MICROSECOND))
}

/// The time that is `wait` after `since`. The wait is rounded up to whole microseconds.
#[cfg(feature = "cluster")]
pub(crate) fn time_after(since: SystemTime, wait: Duration) -> SystemTime {
    from_micros(to_micros(since) + wait.as_nanos().div_ceil(1000).min(LAST_MICROSECOND.into()) as u64)
}

/// Delays that grow from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The delay after this many failures in a row. It doubles with each failure. With no failure there is no delay.
    #[cfg(any(test, feature = "cluster"))]
    pub fn delay(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        let delay: Option<Duration> = self.steps(2.0).nth(doublings.min(MOST_DOUBLINGS) as usize);
        // backon multiplies in `f32`, so twice 200 ms is a few nanoseconds over 400 ms. A timer would make that 401 ms.
        let millis: f64 = delay.unwrap_or(self.longest).as_secs_f64() * 1000.0;
        Duration::from_millis(millis.round() as u64).max(self.first).min(self.longest)
    }

    /// An endless series of delays, each `factor` times as long as the previous delay.
    pub fn steps(self, factor: f32) -> backon::ExponentialBackoff {
        ExponentialBuilder::new()
            .with_min_delay(self.first)
            .with_max_delay(self.longest)
            .with_factor(factor)
            .without_max_times()
            .build()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_exactly_with_each_failure_up_to_the_longest() {
        let backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(60) };
        let delays: [Duration; 7] = [0, 1, 2, 3, 9, 10, u32::MAX].map(|failures| backoff.delay(failures));
        assert_eq!(delays, [0, 200, 400, 800, 51_200, 60_000, 60_000].map(Duration::from_millis));
    }
}
