//! Decides when a kind refuses first calls, because their entities could not start in time.

use parking_lot::Mutex;
use tokio::time::Instant;

use super::pace::Pace;
use crate::message::Envelope;

/// The pace of more starts at once than this is estimated as if there were this many.
const MOST_PLACES: usize = 65_536;

/// Follows the actors of one kind that wait for a slot.
pub(crate) struct StartQueue(Mutex<State>);

struct State {
    waiting: usize,
    pace: Pace,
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
        }))
    }

    /// Whether to accept a message for which an actor has to start. An actor's own calls finish work that has been accepted,
    /// so they are never refused.
    pub fn admits(&self, envelope: &Envelope) -> bool {
        let deadline: Option<Instant> =
            envelope.sheddable_until().filter(|_| !envelope.metadata.is_from_actor);
        let state = self.0.lock();
        state.waiting == 0
            || deadline
                .is_none_or(|deadline| state.pace.admits(state.waiting, deadline - envelope.metadata.arrived))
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

impl Waiter<'_> {
    /// The actor has its slot. Returns whether the start is likely to end before the `deadline` of the actor's calls.
    pub fn start(self, deadline: Option<Instant>) -> bool {
        self.queue.0.lock().pace.start(self.since, deadline, Instant::now())
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.queue.0.lock().waiting -= 1;
    }
}
