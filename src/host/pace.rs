//! Decides when a queue refuses calls that it could not serve in time.
//!
//! A queue that takes every call serves each just as its deadline passes, so its actor works all the time and no call
//! succeeds. Once a message has waited long, the queue is *overloaded*, and admits only the calls that it expects to serve.
//! The overload ends when a message finds an actor free. So a burst is admitted whole, and waits its turn.
//!
//! The expectation rests on the *interval* from the start of one message to the start of the next.

use std::time::Duration;

use tokio::time::Instant;

/// A cast has waited long after this time, and a call after a quarter of its timeout.
const LONG_WAIT: Duration = Duration::from_millis(2500);
/// How many intervals the recent mean covers, and how many it needs, besides one for each further actor.
const WINDOW: u32 = 8;
const FEWEST: u32 = 3;
/// About how much time the [`History`] covers.
const MEMORY: Duration = Duration::from_secs(60);

pub(super) struct Pace {
    /// How many actors take messages from the queue.
    actors: u32,
    last_start: Instant,
    /// The mean of the last few intervals, which follows a handler that slows down.
    recent: Duration,
    intervals: u32,
    history: History,
    has_waited_long: bool,
    /// The overload lasts at least until then. Refusing late calls can empty the queue, although the load goes on.
    earliest_end: Instant,
}

/// The intervals of the present backlog, whose mean shows slow messages that come only now and then.
#[derive(Default)]
struct History {
    total: Duration,
    count: u32,
    longest: Duration,
}

impl Pace {
    pub fn new(actors: u32, now: Instant) -> Self {
        Self {
            actors,
            last_start: now,
            recent: Duration::ZERO,
            intervals: 0,
            history: History::default(),
            has_waited_long: false,
            earliest_end: now,
        }
    }

    /// The turn has come of a message that `arrived` at that time. Returns whether the message is worth beginning, which
    /// a message with no `deadline` always is.
    pub fn start(&mut self, arrived: Instant, deadline: Option<Instant>, now: Instant) -> bool {
        let long: Duration = deadline.map_or(LONG_WAIT, |deadline| (deadline - arrived) / 4);
        let waited: Duration = now - arrived;
        let found_actor_free: bool = self.last_start < arrived && waited < long / 4;
        if found_actor_free {
            self.end_backlog(now);
            self.last_start = now;
            return true;
        }
        self.has_waited_long |= waited >= long;
        if self.is_overloaded()
            && deadline.is_some_and(|deadline| deadline - now < self.service_time() * 5 / 4)
        {
            self.earliest_end = now + 2 * self.service_time();
            return false;
        }
        self.note_interval(now - self.last_start);
        self.last_start = now;
        true
    }

    /// A message has come to the empty queue.
    pub fn note_first_arrival(&mut self, now: Instant) {
        if now - self.last_start > 2 * self.service_time() {
            self.end_backlog(now);
        }
    }

    /// Whether a call should be queued behind `ahead` messages. A quarter of its time is kept in reserve.
    pub fn admits(&self, ahead: usize, time_left: Duration) -> bool {
        !self.is_overloaded()
            || self.interval() * (ahead as u32 + 1) + self.service_time() <= time_left * 3 / 4
    }

    fn end_backlog(&mut self, now: Instant) {
        if self.earliest_end <= now {
            self.has_waited_long = false;
            self.history = History::default();
        }
    }

    /// One slow message, or one stall of all actors, must not make quick actors refuse calls.
    fn note_interval(&mut self, interval: Duration) {
        self.history.add(interval);
        let count: u32 = (self.intervals + 1).min(WINDOW * self.actors);
        self.recent = if self.has_estimate() {
            let clipped: Duration = interval.min(4 * self.service_time() + Duration::from_millis(1));
            (self.recent * (count - 1) + clipped) / count
        } else {
            self.history.total_without_longest() / (self.history.count - 1).max(1)
        };
        self.intervals = count;
    }

    fn interval(&self) -> Duration {
        self.recent.max(self.history.mean())
    }

    fn service_time(&self) -> Duration {
        self.interval() * self.actors
    }

    fn has_estimate(&self) -> bool {
        self.intervals >= FEWEST + self.actors - 1
    }

    fn is_overloaded(&self) -> bool {
        self.has_waited_long && self.has_estimate()
    }
}

impl History {
    fn add(&mut self, interval: Duration) {
        if self.total > MEMORY {
            *self = Self { total: self.total / 2, count: self.count / 2, longest: self.longest / 2 };
        }
        self.total += interval;
        self.count += 1;
        self.longest = self.longest.max(interval);
    }

    /// The longest interval may have been the only slow interval.
    fn total_without_longest(&self) -> Duration {
        self.total - self.longest
    }

    /// Counts the longest interval as zero.
    fn mean(&self) -> Duration {
        self.total_without_longest() / self.count.max(1)
    }
}
