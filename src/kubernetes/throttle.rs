//! Delays requests after the API server has asked us to slow down, whichever part of the member makes the requests.

use std::collections::HashMap;

use tokio::time::Instant;

use super::{Retry, call::Call, retry::Delays};
use crate::Error;

/// Each pair of a verb and a resource has its own delay. That is because a server that is filling its cache rejects
/// lists and watches, but would still accept the renewal of a Lease.
#[derive(Default)]
pub(super) struct Throttle(HashMap<(&'static str, &'static str), (Instant, Delays)>);

impl Throttle {
    pub fn not_before(&self, call: Call<'_>) -> Option<Instant> {
        self.0.get(&(call.verb, call.resource)).map(|(time, _)| *time)
    }

    pub fn record(&mut self, call: Call<'_>, error: Option<&Error>, retry: &Retry, now: Instant) {
        let key = (call.verb, call.resource);
        let asks_to_wait = |error: &&Error| {
            error.answer.is_some_and(|answer| answer.status == 429 || answer.retry_after.is_some())
        };
        if let Some(error) = error.filter(asks_to_wait) {
            let (time, delays) = self.0.entry(key).or_insert_with(|| (now, retry.delays()));
            *time = delays.after_failure(now, error, now).max(*time);
        } else if self.not_before(call).is_some_and(|time| time <= now) {
            self.0.remove(&key);
        }
    }
}
