//! The name of a kind together with the types of its messages.

use std::{fmt, marker::PhantomData, time::Duration};

/// A kind of entity or a singleton, whose messages are `M` and whose replies are `R`.
///
/// Define it once as a constant, for the members that host it and for those that call it. Between
/// members, `M` and `R` travel with their field names, so a field with `#[serde(default)]` can be
/// added during a rolling update.
pub struct Kind<M, R = ()> {
    name: &'static str,
    pub(crate) idle: Duration,
    types: PhantomData<fn(M) -> R>,
}

impl<M, R> Kind<M, R> {
    /// The name may be any non-empty text.
    pub const fn new(name: &'static str) -> Self {
        Self { name, idle: Duration::from_secs(120), types: PhantomData }
    }

    /// How long an entity runs on after its last call or cast. The default is 2 minutes, and
    /// `Duration::MAX` means for good. Singletons never go idle.
    pub const fn idle_timeout(self, idle: Duration) -> Self {
        Self { idle, ..self }
    }

    /// The name, as it appears in [`Member::kinds`](crate::Member::kinds).
    pub const fn name(&self) -> &'static str {
        self.name
    }
}

impl<M, R> Clone for Kind<M, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M, R> Copy for Kind<M, R> {}

impl<M, R> fmt::Debug for Kind<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name).finish()
    }
}
