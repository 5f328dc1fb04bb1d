//! The clock of the store in memory, which a test can move forward.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep};

use super::Memory;
use crate::{
    store::Place,
    time::{after, time_after},
};

/// A little longer than the time between a member's scans.
const SCAN_WAIT: Duration = Duration::from_millis(1100);
/// How long a skip waits for the messages that are due, before it goes on without them.
const PATIENCE: Duration = Duration::from_secs(300);
/// A skip stops at this many due times. It then covers the rest in at most as many equal steps.
const EXACT_STOPS: u32 = 400;

/// Follows tokio's clock, and so works in paused time.
pub(super) struct Clock {
    set_to: SystemTime,
    /// `None` while the clock stands still.
    set_at: Option<Instant>,
}

/// Lets the clock run again when a skip ends, or is cancelled.
struct Standstill<'a>(&'a Memory);

impl Clock {
    pub fn showing(time: SystemTime) -> Self {
        Self { set_to: time, set_at: Some(Instant::now()) }
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::showing(SystemTime::now())
    }
}

impl Standstill<'_> {
    fn set(&self, time: SystemTime) {
        *self.0.clock.lock() = Clock { set_to: time, set_at: None };
    }
}

impl Drop for Standstill<'_> {
    fn drop(&mut self) {
        self.0.clock.lock().set_at = Some(Instant::now());
    }
}

impl Memory {
    /// The store's time, which decides what is due, and which [`Turn::now`](crate::Turn::now) follows.
    pub fn now(&self) -> SystemTime {
        let clock = self.clock.lock();
        time_after(clock.set_to, clock.set_at.map_or(Duration::ZERO, |instant| instant.elapsed()))
    }

    /// Moves the store's clock forward by `duration`. The clock stops at each time at which a reminder or a message is due,
    /// and stands still until the members have handled what is due. So in paused time, a month passes in milliseconds.
    ///
    /// Each stop takes about a second of tokio's time, and up to 5 minutes if a handler is slow or a receiver is down.
    /// Tokio's timers and idle timeouts see only that time. After 400 stops, the clock covers the rest in up to 400 equal
    /// steps, and the ticks within a step arrive as one.
    pub async fn skip(&self, duration: Duration) {
        let mut now: SystemTime = self.now();
        let end: SystemTime = time_after(now, duration);
        let clock = Standstill(self);
        let mut stuck: BTreeSet<Place> = BTreeSet::new();
        for stop in 0.. {
            clock.set(now);
            let deadline: Instant = after(PATIENCE);
            sleep(SCAN_WAIT).await;
            while !self.unfinished().is_subset(&stuck) && Instant::now() < deadline {
                sleep(SCAN_WAIT).await;
            }
            stuck = self.unfinished();
            if now >= end {
                break;
            }
            let earliest: SystemTime =
                if stop < EXACT_STOPS { now } else { time_after(now, duration / EXACT_STOPS) };
            now = self.table.lock().messages.next_wake(now).unwrap_or(end).max(earliest).min(end);
        }
    }

    /// The messages that are due, or are being delivered.
    pub(crate) fn unfinished(&self) -> BTreeSet<Place> {
        let now: SystemTime = self.now();
        self.table.lock().messages.unfinished(now).collect()
    }
}
