//! Decides when a member refuses calls because its threads cannot keep up.
//!
//! Calls to many entities wait in no queue of ours. They wait for a thread, after each entity has been given its message.
//! That *delay* shows the congestion. It does not grow with a handler that merely waits, so a slow entity makes the member
//! refuse nothing. While the member is congested, each call that begins makes room for about one new call: for less
//! than one if its delay was above the target, and otherwise for a little more.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// The target for a call's delay is this part of its timeout, because a call may wait for a thread several times.
const TARGET_DIVISOR: u32 = 8;
/// Delays have to stay above the target for this long. After a pause of the process, the late calls all begin at once.
const ONSET: Duration = Duration::from_millis(500);
/// Congestion is over when no delay has been near its target for this long.
const CALM: Duration = Duration::from_secs(1);
/// Room is counted in quarters of a call.
const CALL: u64 = 4;

#[derive(Default)]
pub(crate) struct Congestion {
    /// Spares calls the lock while all is well.
    is_congested: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
enum State {
    #[default]
    Clear,
    /// When the first and the last of the late calls began.
    Suspected {
        since: Instant,
        last: Instant,
    },
    Congested {
        until: Instant,
        room: u64,
        delay: Duration,
    },
}

impl Congestion {
    /// A handler has begun a call that has this `timeout`, after this `delay`.
    pub fn note_begin(&self, delay: Duration, timeout: Duration, now: Instant) {
        let target: Duration = timeout / TARGET_DIVISOR;
        if delay > target || self.is_congested.load(Relaxed) {
            self.change(|state| state.note_begin(delay, target, now));
        }
    }

    /// Whether to take a new call that has this `timeout`.
    pub fn admits(&self, timeout: Duration, now: Instant) -> bool {
        !self.is_congested.load(Relaxed) || self.change(|state| state.admits(timeout / TARGET_DIVISOR, now))
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let outcome: T = change(state);
        self.is_congested.store(matches!(state, State::Congested { .. }), Relaxed);
        outcome
    }
}

impl State {
    fn note_begin(&mut self, delay: Duration, target: Duration, now: Instant) {
        match self {
            Self::Congested { until, room, delay: last_long_delay } if now < *until => {
                *room += if delay > 4 * target {
                    CALL / 2
                } else if delay > target {
                    CALL - 1
                } else {
                    CALL + 1
                };
                if delay > target / 4 {
                    *until = now + CALM;
                    *last_long_delay = delay;
                }
            }
            _ if delay <= target => *self = Self::Clear,
            Self::Suspected { since, last } if now < *last + delay / 4 => {
                *last = now;
                if *since + ONSET <= now {
                    *self = Self::Congested { until: now + CALM, room: 0, delay };
                }
            }
            _ => *self = Self::Suspected { since: now, last: now },
        }
    }

    fn admits(&mut self, target: Duration, now: Instant) -> bool {
        match self {
            Self::Congested { until, .. } if *until <= now => *self = Self::Clear,
            // A call with a much longer timeout than the late calls can afford the delay.
            Self::Congested { room, delay, .. } if *delay > target / 8 => {
                let Some(left) = room.checked_sub(CALL) else { return false };
                *room = left;
            }
            _ => {}
        }
        true
    }
}

#[cfg(test)]
mod tests;
