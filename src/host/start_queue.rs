//! Decides when a kind refuses first calls, because their entities could not start in time.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::pace::Pace;
use crate::message::Envelope;

/// The pace of more starts at once than this is estimated as if there were this many.
const MOST_PLACES: usize = 65_536;
/// About how many of the last handlers the mean covers.
const HANDLERS: u32 = 8;

/// Follows the actors of one kind that wait for a slot.
pub(crate) struct StartQueue(Mutex<State>);

struct State {
    waiting: usize,
    pace: Pace,
    /// The mean time that a new actor's handler takes for its first call. A call has to have that much time left after the start.
    first_handler: Duration,
}

/// Counts one actor as waiting, until it is dropped.
pub(super) struct Waiter<'a> {
    queue: &'a StartQueue,
    since: Instant,
}

impl StartQueue {
    /// `places` is how many actors can be starting at once.
    pub(super) fn new(places: usize) -> Self {
        Self(Mutex::new(State {
            waiting: 0,
            pace: Pace::new(places.min(MOST_PLACES) as u32, Instant::now()),
            first_handler: Duration::ZERO,
        }))
    }

    /// Whether to accept a message for which an actor has to start.
    pub fn admits(&self, envelope: &Envelope) -> bool {
        let timeout: Option<Duration> = envelope.timeout_of_new_work();
        let state = self.0.lock();
        state.waiting == 0
            || timeout.is_none_or(|timeout| state.pace.admits(state.waiting, state.time_for_start(timeout)))
    }

    pub(super) fn note_first_handler(&self, took: Duration) {
        let mean: &mut Duration = &mut self.0.lock().first_handler;
        *mean = (*mean * (HANDLERS - 1) + took) / HANDLERS;
    }

    pub(super) fn join(&self) -> Waiter<'_> {
        let now = Instant::now();
        let mut state = self.0.lock();
        if state.waiting == 0 {
            state.pace.note_first_arrival(now);
        }
        state.waiting += 1;
        Waiter { queue: self, since: now }
    }
}

impl State {
    /// A quarter of the timeout always remains, so that a few very slow handlers cannot keep every other entity from starting.
    fn time_for_start(&self, timeout: Duration) -> Duration {
        timeout - self.first_handler.min(timeout * 3 / 4)
    }
}

impl Waiter<'_> {
    /// The actor has a slot of its own. Returns whether the actor is likely to answer before the `deadline` of its calls.
    pub fn start(self, deadline: Option<Instant>) -> bool {
        let state = &mut *self.queue.0.lock();
        let start_by = |deadline: Instant| self.since + state.time_for_start(deadline - self.since);
        let deadline: Option<Instant> = deadline.map(start_by);
        state.pace.start(self.since, deadline, Instant::now())
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.queue.0.lock().waiting -= 1;
    }
}
