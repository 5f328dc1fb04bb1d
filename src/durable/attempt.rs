//! What becomes of a stored message after an attempt that did not succeed.

use std::time::{Duration, SystemTime};

use crate::{
    message::protocol::brief,
    store::{Move, Place, Progress, Stage, displayable},
    text::Escaped,
    time::{Backoff, time_after},
};

/// With this many attempts, a message is parked about 4 minutes after its first failure.
pub(crate) const DEFAULT_ATTEMPTS: u32 = 10;
const DELAYS: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
/// The delay after an attempt that does not count, because no handler has seen the message.
const POSTPONEMENT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub place: Place,
    /// How many earlier attempts have counted.
    pub earlier: u32,
    /// The receiver's other messages wait while this message does.
    pub blocks: bool,
}

impl Attempt {
    /// A move of the message while it is ready.
    pub fn move_to(&self, to: Option<Progress>) -> Move {
        Move { place: self.place, from: Stage::Ready, to }
    }

    /// The message is parked if it has now had `limit` attempts.
    pub fn failed(&self, cause: &str, limit: u32, now: SystemTime) -> Progress {
        let attempts: u32 = self.earlier.saturating_add(1);
        let progress = Progress { attempts, ..self.wait(cause, DELAYS.delay(attempts), now) };
        if attempts < limit {
            return progress;
        }
        tracing::error!(
            id = %self.place.id,
            cause = %Escaped(cause),
            "a stored message is parked after {attempts} attempts; `kubectl ractor messages` can retry or delete it"
        );
        Progress { stage: Stage::Parked, ..progress }
    }

    pub fn postponed(&self, cause: &str, now: SystemTime) -> Progress {
        self.wait(cause, POSTPONEMENT, now)
    }

    fn wait(&self, cause: &str, delay: Duration, now: SystemTime) -> Progress {
        Progress {
            stage: if self.blocks { Stage::Ready } else { Stage::Timed },
            not_before: time_after(now, delay),
            attempts: self.earlier,
            error: Some(displayable(&String::from_utf8_lossy(brief(cause)))),
        }
    }
}
