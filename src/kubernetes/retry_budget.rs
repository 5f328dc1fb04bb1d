//! Retries that end at a deadline, for the steps of a join or a leave.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Api, retry::Delays};
use crate::{Error, ErrorKind, time::after};

/// How long a refused request is retried. This is long enough for a role binding that is created a moment late, and
/// short enough to fail and clean up within 10 s.
const REFUSAL_LIMIT: Duration = Duration::from_secs(6);
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct RetryBudget<'a> {
    api: &'a Api,
    delays: Delays,
    deadline: Instant,
    refused_since: Option<Instant>,
    last: Option<Error>,
}

impl<'a> RetryBudget<'a> {
    pub fn new(api: &'a Api, deadline: Instant) -> Self {
        Self { api, delays: api.policy.retry.delays(), deadline, refused_since: None, last: None }
    }

    /// Repeats `work` until it succeeds or the budget is spent.
    pub async fn retry<T, F>(&mut self, work: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        loop {
            if let Some(value) = self.attempt(work()).await? {
                return Ok(value);
            }
        }
    }

    /// Makes one attempt. After a failure that may be temporary, waits for the retry delay and returns `None`.
    pub(super) async fn attempt<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, Error> {
        let began = Instant::now();
        let error = match timeout_at(self.deadline, work).await {
            Ok(Ok(value)) => {
                self.refused_since = None;
                self.last = None;
                self.delays.reset();
                return Ok(Some(value));
            }
            Ok(Err(error)) => error,
            Err(_) => return Err(self.out_of_time()),
        };
        let mut next = self.delays.after_failure(began, &error, Instant::now());
        match error.kind() {
            ErrorKind::Unavailable => self.refused_since = None,
            ErrorKind::Refused if self.refused_since.get_or_insert(began).elapsed() < REFUSAL_LIMIT => {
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
