//! The local lease: the right to run an actor until a deadline on this process's own clock.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

/// The right to run an actor. The lease runs out unless it is extended in time.
///
/// An actor checks the lease each time that the actor is about to run. So when a process wakes from a freeze that
/// outlasted the lease, its actors do nothing, whichever of its tasks runs first.
#[derive(Clone)]
pub(crate) struct LocalLease(Arc<Shared>);

struct Shared {
    /// When the lease runs out. `None` once the lease is revoked.
    until: watch::Sender<Option<Instant>>,
    revoked: CancellationToken,
    /// How long an actor waits for the lease to come back after it has run out. Zero if the lease cannot come back.
    suspension: Duration,
    /// An outer lease that has to be held as well.
    within: Option<LocalLease>,
}

impl LocalLease {
    /// A lease that is over for good once it has run out.
    pub fn until(end: Instant, within: Option<Self>) -> Self {
        let revoked =
            within.as_ref().map_or_else(CancellationToken::new, |outer| outer.0.revoked.child_token());
        Self(Arc::new(Shared {
            until: watch::Sender::new(Some(end)),
            revoked,
            suspension: Duration::ZERO,
            within,
        }))
    }

    /// A lease that can come back after it has run out. It is not held until it is [`set`](Self::set).
    #[cfg(feature = "cluster")]
    pub fn suspendable(suspension: Duration) -> Self {
        let until = watch::Sender::new(Some(Instant::now()));
        let revoked = CancellationToken::new();
        Self(Arc::new(Shared { until, revoked, suspension, within: None }))
    }

    pub fn is_held(&self) -> bool {
        is_ahead(&self.0.until.borrow()) && self.0.within.as_ref().is_none_or(Self::is_held)
    }

    /// Like `is_held`, but uses a time that the caller read a moment ago. Only for a lease that has no outer lease.
    #[cfg(feature = "cluster")]
    pub fn was_held(&self, at: Instant) -> bool {
        self.0.until.borrow().is_some_and(|end| at < end)
    }

    /// Extends the lease to `to`. A lease that has already run out, or was revoked, is not extended.
    pub fn extend(&self, to: Instant) {
        self.0.until.send_if_modified(|end| {
            *end = end.filter(|end| Instant::now() < *end).map(|end| end.max(to));
            end.is_some()
        });
    }

    /// Moves the end of a suspendable lease, to an earlier or a later time.
    #[cfg(feature = "cluster")]
    pub fn set(&self, to: Instant) {
        self.0.until.send_if_modified(|end| end.as_mut().is_some_and(|end| std::mem::replace(end, to) < to));
    }

    pub fn revoke(&self) {
        self.0.until.send_replace(None);
        self.0.revoked.cancel();
    }

    #[cfg(feature = "cluster")]
    pub fn is_revoked(&self) -> bool {
        self.0.revoked.is_cancelled()
    }

    /// Whether both are clones of one lease.
    #[cfg(feature = "cluster")]
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub async fn revoked(&self) {
        self.0.revoked.cancelled().await;
    }

    /// Waits for a lease that has run out to come back. Returns whether the lease is held again.
    pub async fn resumed(&self) -> bool {
        let Shared { until, suspension, .. } = &*self.0.within.as_ref().unwrap_or(self).0;
        let mut until = until.subscribe();
        if !suspension.is_zero() {
            let _ = timeout(*suspension, until.wait_for(|end| end.is_none() || is_ahead(end))).await;
        }
        self.is_held()
    }
}

fn is_ahead(end: &Option<Instant>) -> bool {
    end.is_some_and(|end| Instant::now() < end)
}
