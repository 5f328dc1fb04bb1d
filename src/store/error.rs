//! Why a request to a store failed.

use std::fmt::Display;

use crate::text::Escaped;

/// A failed request to a [`Store`](super::Store). The message reaches logs, callers and the pod's record, so it must
/// hold no password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: String,
    is_rejection: bool,
}

impl StoreError {
    /// The store cannot be used now, and the request may or may not have taken effect. The library sends the request
    /// again until it gets an answer.
    pub fn unavailable(cause: impl Display) -> Self {
        Self { message: Escaped(&cause.to_string()).to_string(), is_rejection: false }
    }

    /// The store will never take some row of the batch, for example because of a user's constraint, and no row has
    /// taken effect. The library splits the batch, so that only the entity of that row fails.
    pub fn rejected(cause: impl Display) -> Self {
        Self { is_rejection: true, ..Self::unavailable(cause) }
    }

    /// Whether this error was made by [`rejected`](Self::rejected).
    pub fn is_rejection(&self) -> bool {
        self.is_rejection
    }
}

/// Why a store rejects a write whose move finds no message. `postgres/schema.sql` has the same text.
#[cfg(any(test, feature = "local", feature = "sqlite"))]
pub(super) const MESSAGE_GONE: &str = "a message that the turn has handled is no longer in the store";
