//! Regular beats that follow the wall clock. Members whose wall clocks agree ping at the same moments, so a member
//! wakes once to serve many links.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Metronome {
    pub started: Instant,
    /// The wall clock's time at `started`.
    pub time_of_day: Duration,
}

impl Metronome {
    /// The first beat after `now`.
    pub fn next(self, period: Duration, now: Instant) -> Instant {
        let past = (self.time_of_day + (now - self.started)).as_nanos() % period.as_nanos();
        now + period - Duration::from_nanos(past as u64)
    }

    pub fn shifted(self, by: Duration) -> Self {
        Self { time_of_day: self.time_of_day + by, ..self }
    }
}
