//! The error that every membership operation returns.

use std::{sync::Arc, time::Duration};

/// A failure, with a message that names what failed and says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    pub(crate) answer: Option<Answer>,
}

/// The parts of the API server's answer that the code needs in order to decide what to do next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Answer {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// Kubernetes itself says that the named object does not exist. A proxy's 404 does not count.
    pub absent: bool,
}

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is missing or cannot be used. Trying again will not help.
    Config,
    /// The API server refused a request: bad credentials, a missing permission or a missing object.
    Refused,
    /// The API server could not be reached, failed, or answered with something unusable.
    Unavailable,
    /// The time allowed for the operation ran out.
    Timeout,
    /// The member's pod is gone, or no longer belongs to this process.
    Evicted,
    /// The member has left, or its actors were stopped.
    Stopped,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { kind, message: message.into(), answer: None }
    }

    pub(crate) fn config(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "this member has left the cluster, or its actors were stopped")
    }

    pub(crate) fn is_absent(&self) -> bool {
        self.answer.is_some_and(|answer| answer.absent)
    }

    /// Whether another writer changed the object first. The status alone does not tell, because a webhook may deny a
    /// write with the same status.
    pub(crate) fn is_conflict(&self) -> bool {
        self.status() == Some(409) && self.kind == ErrorKind::Unavailable
    }

    /// Returns the same failure, with `what` in front of its message to say which step failed.
    pub(crate) fn during(self, what: &str) -> Self {
        Self { message: format!("{what}: {}", self.message).into(), ..self }
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The HTTP status that the API server gave, if it answered.
    pub fn status(&self) -> Option<u16> {
        self.answer.map(|answer| answer.status)
    }
}
