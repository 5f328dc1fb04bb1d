//! How long to wait after a failure, and when to give up.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Api;
use crate::{Error, ErrorKind};

/// No policy may make a hot loop.
const SHORTEST: Duration = Duration::from_millis(10);
/// Settings are cut to this, so that adding one to an instant cannot overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// A `Retry-After` beyond this would hold up recovery.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(8);
/// Rides out a role binding that is a moment late, and leaves time to clean up within 10 s.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(6);
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

/// The instant that is `wait` from now.
pub(crate) fn after(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST)
}

/// The delays between attempts at a failing request. By default they double from 200 ms to 10 s.
///
/// With the `backoff` feature, a `backoff::ExponentialBackoff` converts into this.
#[derive(Clone, Debug)]
pub struct Retry {
    first: Duration,
    longest: Duration,
    factor: f32,
    /// The largest part of a delay that chance may take off.
    jitter: f64,
}

impl Retry {
    /// Delays that double from `first` to `longest`. Each is shortened by up to half at random, so
    /// that members do not retry in step.
    pub fn exponential(first: Duration, longest: Duration) -> Self {
        let longest = longest.clamp(SHORTEST, LONGEST);
        Self { first: first.clamp(SHORTEST, longest), longest, factor: 2.0, jitter: 0.5 }
    }

    pub(crate) fn delays(&self) -> Delays {
        let builder = ExponentialBuilder::new()
            .with_min_delay(self.first)
            .with_max_delay(self.longest)
            .with_factor(self.factor)
            .without_max_times();
        Delays { builder, steps: builder.build(), retry: self.clone() }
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

pub(crate) struct Delays {
    retry: Retry,
    builder: ExponentialBuilder,
    steps: backon::ExponentialBackoff,
}

impl Delays {
    pub fn next(&mut self) -> Duration {
        // backon's own jitter is added after the cap, and so would pass it.
        let step = self.steps.next().unwrap_or(self.retry.longest);
        step.mul_f64(1.0 - self.retry.jitter.min(1.0) * fastrand::f64()).max(SHORTEST)
    }

    pub fn reset(&mut self) {
        self.steps = self.builder.build();
    }

    /// When to follow an attempt that began at `began`. Time spent waiting for it counts as delay.
    pub fn after_failure(&mut self, began: Instant, error: &Error) -> Instant {
        let asked = error.answer.and_then(|answer| answer.retry_after).unwrap_or_default();
        let spread = (self.retry.first + asked.min(LONGEST_RETRY_AFTER) / 5).mul_f64(fastrand::f64());
        (began + self.next()).max(after(asked.min(LONGEST_RETRY_AFTER) + spread))
    }
}

/// Retries the steps of a join or a leave, which unlike all others have an end.
pub(crate) struct Patience<'a> {
    api: &'a Api,
    delays: Delays,
    deadline: Instant,
    refused_since: Option<Instant>,
    last: Option<Error>,
}

impl<'a> Patience<'a> {
    pub fn new(api: &'a Api, retry: &Retry, deadline: Instant) -> Self {
        Self { api, delays: retry.delays(), deadline, refused_since: None, last: None }
    }

    /// Runs one attempt. `None` means that it failed, the delay is over, and another is due.
    pub async fn attempt<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, Error> {
        let began = Instant::now();
        let error = match timeout_at(self.deadline, work).await {
            Ok(Ok(value)) => {
                (self.refused_since, self.last) = (None, None);
                self.delays.reset();
                return Ok(Some(value));
            }
            Ok(Err(error)) => error,
            Err(_) => return Err(self.out_of_time()),
        };
        let mut next = self.delays.after_failure(began, &error);
        match error.kind() {
            ErrorKind::Unavailable => self.refused_since = None,
            ErrorKind::Refused if self.refused_since.get_or_insert(began).elapsed() < REFUSAL_PATIENCE => {
                next = next.min(after(REFUSAL_DELAY));
            }
            _ => return Err(error),
        }
        if self.last.is_none() {
            tracing::warn!(%error, "retrying");
        }
        self.last = Some(error);
        self.api.count_retry();
        sleep_until(next.min(self.deadline)).await;
        if next < self.deadline { Ok(None) } else { Err(self.out_of_time()) }
    }

    fn out_of_time(&mut self) -> Error {
        match self.last.take() {
            Some(error) if error.kind() == ErrorKind::Refused => error,
            Some(error) => Error::new(ErrorKind::Timeout, format!("time ran out: {error}")),
            None => Error::new(ErrorKind::Timeout, "time ran out before the API server answered"),
        }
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
