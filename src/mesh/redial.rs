//! When to dial one member, and which end decides if both ends dial at once.

use std::{mem, time::Duration};

use crate::{Retry, kubernetes::Delays};

/// The member with the larger id waits this long before it dials. The member with the smaller id dials at once, if
/// its view shows the other member.
const DEFERENCE: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(50);
/// Short, so that a healed partition is noticed soon.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// A link that lasts this long resets the backoff.
const STABLE: Duration = Duration::from_secs(2);

/// Whether the member `me` decides which connection to `peer` is kept. The deciding end keeps the link that it has.
pub(crate) fn is_deciding(me: &str, peer: &str) -> bool {
    me < peer
}

pub(crate) struct Redial {
    delays: Delays,
    is_deciding: bool,
    has_deferred: bool,
}

/// What to do while there is no link.
pub(crate) enum Attempt {
    /// Give the peer this long to dial first.
    Defer(Duration),
    /// Dial now. If that fails, the next attempt comes this long after the beginning of this attempt.
    Dial(Duration),
}

impl Redial {
    pub fn new(me: &str, peer: &str) -> Self {
        let delays: Delays = Retry::exponential(FIRST_DELAY, LONGEST_DELAY).delays();
        Self { delays, is_deciding: is_deciding(me, peer), has_deferred: false }
    }

    pub fn next_attempt(&mut self) -> Attempt {
        if self.is_deciding || mem::replace(&mut self.has_deferred, true) {
            Attempt::Dial(self.delays.next())
        } else {
            Attempt::Defer(DEFERENCE)
        }
    }

    /// A link has ended after it `lasted` this long. Returns the delay before the next attempt.
    pub fn link_ended(&mut self, lasted: Duration) -> Duration {
        if lasted > STABLE {
            self.delays.reset();
        }
        self.has_deferred = false;
        self.delays.next()
    }
}
