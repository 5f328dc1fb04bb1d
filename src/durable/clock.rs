//! A member's estimate of its store's clock.
//!
//! The estimate errs on the late side, by at most the time of a request. So a deadline that is worked out from the estimate
//! is never early, whatever the member's own wall clock says.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::SystemTime,
};

use tokio::time::Instant;

use crate::time::{from_micros, to_micros};

pub(super) struct StoreClock {
    base: Instant,
    /// The store's time at `base`, in microseconds since 1970.
    time_at_base: AtomicU64,
}

impl StoreClock {
    pub fn new(base: Instant) -> Self {
        Self { base, time_at_base: AtomicU64::new(0) }
    }

    pub fn at(&self, instant: Instant) -> SystemTime {
        from_micros(self.time_at_base.load(Relaxed) + self.micros_until(instant))
    }

    /// The store's clock has shown `time` between `sent` and `answered`. A slow answer does not spoil a good estimate.
    pub fn observe(&self, time: SystemTime, sent: Instant, answered: Instant) {
        let [earliest, latest] =
            [answered, sent].map(|instant| to_micros(time).saturating_sub(self.micros_until(instant)));
        if !(earliest..=latest).contains(&self.time_at_base.load(Relaxed)) {
            self.time_at_base.store(latest, Relaxed);
        }
    }

    fn micros_until(&self, instant: Instant) -> u64 {
        instant.duration_since(self.base).as_micros() as u64
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_estimate_keeps_its_best_answer_and_follows_a_jump_either_way() {
        let base = Instant::now();
        let clock = StoreClock::new(base);
        let observe = |time: u64, sent: u64, answered: u64| {
            let instant = |micros| base + Duration::from_micros(micros);
            clock.observe(from_micros(time), instant(sent), instant(answered));
            to_micros(clock.at(instant(answered)))
        };
        assert_eq!(observe(1005, 0, 10), 1015);
        assert_eq!(observe(1021, 20, 22), 1023);
        assert_eq!(observe(1500, 30, 900), 1901, "a slow answer");
        assert_eq!(observe(9000, 900, 901), 9001);
        assert_eq!(observe(5000, 901, 902), 5001);
    }
}
