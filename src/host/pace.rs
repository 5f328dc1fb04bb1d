//! Decides when a queue refuses calls that it could not serve in time.
//!
//! A queue that takes every call serves each just as its deadline passes, so its actor works all the time and no call
//! succeeds. A `Pace` follows one backlog, from the first message that had to wait until the queue is empty again. Once a
//! message has waited long, the queue is *overloaded*, and admits only the calls that it expects to serve. So a burst is
//! admitted whole, and waits its turn.

use std::time::Duration;

use tokio::time::Instant;

/// A cast has waited long after this time, and a call after a quarter of its timeout.
const LONG_WAIT: Duration = Duration::from_millis(2500);
/// How many intervals the mean covers, and how many it needs, besides one for each further actor.
const WINDOW: u32 = 8;
const FEWEST: u32 = 3;

pub(super) struct Pace {
    /// How many actors take messages from the queue.
    actors: u32,
    last_start: Instant,
    /// The mean time from the start of one message to the start of the next.
    interval: Duration,
    intervals: u32,
    has_waited_long: bool,
}

impl Pace {
    pub fn new(actors: u32, now: Instant) -> Self {
        Self { actors, last_start: now, interval: Duration::ZERO, intervals: 0, has_waited_long: false }
    }

    /// An actor begins a message that `arrived` at that time.
    pub fn note_start(&mut self, arrived: Instant, deadline: Option<Instant>, now: Instant) {
        let mut interval: Duration = now - std::mem::replace(&mut self.last_start, now);
        // One slow message must not make a quick actor refuse calls.
        if self.has_estimate() {
            interval = interval.min(4 * self.service_time() + Duration::from_millis(1));
        }
        self.intervals = (self.intervals + 1).min(WINDOW * self.actors);
        self.interval = (self.interval * (self.intervals - 1) + interval) / self.intervals;
        let long: Duration = deadline.map_or(LONG_WAIT, |deadline| (deadline - arrived) / 4);
        self.has_waited_long |= now - arrived >= long;
    }

    /// Whether a call should be queued behind `ahead` messages. A quarter of its time is kept in reserve.
    pub fn admits(&self, ahead: usize, time_left: Duration) -> bool {
        !self.is_overloaded() || self.interval * (ahead as u32 + 1) + self.service_time() <= time_left * 3 / 4
    }

    /// Whether a call whose turn has come is worth beginning.
    pub fn can_finish(&self, time_left: Duration) -> bool {
        !self.is_overloaded() || self.service_time() * 3 / 2 <= time_left
    }

    fn service_time(&self) -> Duration {
        self.interval * self.actors
    }

    fn has_estimate(&self) -> bool {
        self.intervals >= FEWEST + self.actors - 1
    }

    fn is_overloaded(&self) -> bool {
        self.has_waited_long && self.has_estimate()
    }
}
