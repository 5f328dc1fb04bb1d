//! When one link needs a heartbeat, and when it has been silent for too long.

use std::time::Duration;

use tokio::time::Instant;

/// A link ends after this long without a byte from the peer. That is long enough for `IDLE` plus a stall of 2 s.
const SILENCE: Duration = Duration::from_millis(2800);
/// A link gets a heartbeat when nothing has been sent for this long. Pings usually make heartbeats unnecessary.
const IDLE: Duration = Duration::from_millis(800);
/// A timer that is late by no more than this only shows a busy process, and the delay is not excused. Excusing each
/// such delay would add up to much more than `SILENCE`.
const BUSY: Duration = Duration::from_millis(200);

pub(crate) struct Pulse {
    pub heard: Instant,
    pub sent: Instant,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Need {
    Nothing,
    Heartbeat,
    Cut,
}

impl Pulse {
    pub fn new(now: Instant) -> Self {
        Self { heard: now, sent: now }
    }

    /// `late` is how long this process has been held up, which is no fault of the peer.
    pub fn review(&mut self, late: Duration, now: Instant) -> Need {
        if late > BUSY {
            self.heard = now.min(self.heard + late);
        }
        if self.heard + SILENCE <= now {
            // The link stays in the table until its task has ended, so reset the times to avoid a review that is
            // always due.
            self.heard = now;
            self.sent = now;
            Need::Cut
        } else if self.sent + IDLE <= now {
            self.sent = now;
            Need::Heartbeat
        } else {
            Need::Nothing
        }
    }

    /// When the next review is due.
    pub fn due(&self) -> Instant {
        (self.heard + SILENCE).min(self.sent + IDLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_link_gets_heartbeats_and_a_silent_one_is_cut_within_three_seconds() {
        let start = Instant::now();
        let mut pulse = Pulse::new(start);
        let reviews =
            [(); 4].map(|()| ((pulse.due() - start).as_millis(), pulse.review(Duration::ZERO, pulse.due())));
        assert_eq!(
            reviews,
            [(800, Need::Heartbeat), (1600, Need::Heartbeat), (2400, Need::Heartbeat), (2800, Need::Cut)]
        );
    }

    #[test]
    fn timers_that_are_always_a_little_late_still_cut_within_three_seconds() {
        let (start, late) = (Instant::now(), Duration::from_millis(150));
        let mut pulse = Pulse::new(start);
        let mut reviews = (1..100).map(|count| start + late * count);
        let cut = reviews.find(|now| pulse.review(late, *now) == Need::Cut);
        assert_eq!(cut, Some(start + Duration::from_millis(2850)));
    }

    #[test]
    fn a_pause_of_this_process_is_no_silence_of_the_peer() {
        let (start, pause) = (Instant::now(), Duration::from_secs(60));
        assert_eq!(Pulse::new(start).review(pause, start + IDLE + pause), Need::Heartbeat);
    }
}
