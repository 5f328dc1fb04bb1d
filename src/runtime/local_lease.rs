//! The right to run an actor, by this process's own clock.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A right that runs out unless it is extended in time. Once it has run out, it is over for good.
///
/// An actor checks it before each message. So a process that wakes from a freeze handles nothing,
/// whichever of its tasks runs first.
#[derive(Clone)]
pub(crate) struct LocalLease(Arc<Mutex<Option<Instant>>>);

impl LocalLease {
    pub fn until(end: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(end))))
    }

    pub fn is_held(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() < end)
    }

    /// Returns false if it is too late.
    pub fn extend(&self, to: Instant) -> bool {
        let mut end = self.0.lock();
        *end = end.filter(|end| Instant::now() < *end).map(|end| end.max(to));
        end.is_some()
    }

    pub fn revoke(&self) {
        *self.0.lock() = None;
    }
}
