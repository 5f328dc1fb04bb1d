//! How long to wait after a failure.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Error,
    time::{Backoff, LONGEST},
};

/// The shortest delay, so that no policy can retry in a busy loop.
const SHORTEST: Duration = Duration::from_millis(10);
/// The longest `Retry-After` that is obeyed. The API server never asks for more, and a proxy that asked for more
/// would hold up recovery.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(32);

/// The delays between attempts at a failing request. By default they double from 200 ms to 10 s.
///
/// With the `backoff` feature, a `backoff::ExponentialBackoff` converts into this.
#[derive(Clone, Debug)]
pub struct Retry {
    backoff: Backoff,
    factor: f32,
    /// The largest fraction by which a delay is shortened at random.
    jitter: f64,
}

impl Retry {
    /// Delays that double from `first` to `longest`. Each delay is shortened by up to half at random, so that members
    /// do not all retry at the same moment.
    pub fn exponential(first: Duration, longest: Duration) -> Self {
        let longest = longest.clamp(SHORTEST, LONGEST);
        let first = first.clamp(SHORTEST, longest);
        Self { backoff: Backoff { first, longest }, factor: 2.0, jitter: 0.5 }
    }

    pub(crate) fn delays(&self) -> Delays {
        Delays { steps: self.backoff.steps(self.factor), retry: self.clone() }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::exponential(Duration::from_millis(200), Duration::from_secs(10))
    }
}

/// Takes the intervals, the multiplier and the randomization factor. Jitter only ever shortens a
/// delay, and `max_elapsed_time` is ignored because a member never stops retrying.
#[cfg(feature = "backoff")]
impl From<backoff::ExponentialBackoff> for Retry {
    fn from(policy: backoff::ExponentialBackoff) -> Self {
        Self {
            factor: (policy.multiplier as f32).max(1.0),
            jitter: policy.randomization_factor.max(0.0),
            ..Self::exponential(policy.initial_interval, policy.max_interval)
        }
    }
}

/// The delays of one series of failures: the steps of a [`Backoff`], with jitter.
pub(crate) struct Delays {
    retry: Retry,
    steps: backon::ExponentialBackoff,
}

impl Delays {
    pub fn next(&mut self) -> Duration {
        // We do not use backon's jitter, because backon adds it after applying the cap, which can exceed the cap.
        let step = self.steps.next().unwrap_or(self.retry.backoff.longest);
        step.mul_f64(1.0 - self.retry.jitter.min(1.0) * fastrand::f64()).max(SHORTEST)
    }

    pub fn reset(&mut self) {
        *self = self.retry.delays();
    }

    /// When to try again after an attempt that began at `began`. The time that the attempt took counts towards the
    /// delay.
    pub fn after_failure(&mut self, began: Instant, error: &Error, now: Instant) -> Instant {
        let asked = error.answer.and_then(|answer| answer.retry_after).unwrap_or_default();
        let asked = asked.min(LONGEST_RETRY_AFTER);
        let spread = (self.retry.backoff.first + asked / 5).mul_f64(fastrand::f64());
        (began + self.next()).max(now + asked + spread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_and_never_pass_it() {
        let mut delays = Retry::default().delays();
        for step in [200, 400, 800, 1600, 3200, 6400, 10_000, 10_000, 10_000] {
            assert!((step / 2..=step).contains(&delays.next().as_millis()));
        }
        delays.reset();
        assert!(delays.next() <= Duration::from_millis(201));
    }

    #[test]
    fn extreme_policies_neither_spin_nor_overflow() {
        assert_eq!(Retry::exponential(Duration::ZERO, Duration::ZERO).delays().next(), SHORTEST);
        assert!(Retry::exponential(Duration::MAX, Duration::MAX).delays().next() <= LONGEST);
    }

    #[cfg(feature = "backoff")]
    #[test]
    fn a_backoff_policy_sets_the_delays_and_never_ends() {
        let policy = backoff::ExponentialBackoffBuilder::new()
            .with_initial_interval(Duration::from_secs(1))
            .with_multiplier(3.0)
            .with_randomization_factor(0.0)
            .with_max_interval(Duration::from_secs(20))
            .with_max_elapsed_time(Some(Duration::ZERO))
            .build();
        let mut delays = Retry::from(policy).delays();
        assert_eq!([(); 5].map(|()| delays.next().as_secs()), [1, 3, 9, 20, 20]);
    }
}
