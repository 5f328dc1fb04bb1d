//! Works out the next wake-up from the deadlines that the machine has looked at.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::later;

pub(super) struct Timer {
    pub now: Instant,
    /// The earliest deadline that has not passed.
    pub wake_at: Option<Instant>,
}

impl Timer {
    pub fn new(now: Instant) -> Self {
        Self { now, wake_at: None }
    }

    /// Has the machine woken by this time, unless the time has passed.
    pub fn wake_by(&mut self, time: Instant) {
        if self.now < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
    }

    /// Whether the deadline has passed. If it has not, the machine is woken by then.
    pub fn has_passed(&mut self, deadline: Instant) -> bool {
        self.wake_by(deadline);
        deadline <= self.now
    }

    pub fn has_lasted(&mut self, since: Instant, duration: Duration) -> bool {
        self.has_passed(later(since, duration))
    }
}
