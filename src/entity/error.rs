//! Why a call or a cast failed.

/// A failed call or cast.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub(super) kind: CallErrorKind,
    pub(super) delivered: bool,
    pub(super) message: String,
}

/// What sort of failure a [`CallError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallErrorKind {
    /// No `up` member hosts the kind, or no member holds the singleton.
    NoHost,
    /// There is no link to the owner.
    Unreachable,
    /// A queue on the way is full.
    Overloaded,
    /// The message or the reply is larger than 4 MiB when encoded.
    TooLarge,
    /// The message or the reply could not be encoded, or not decoded as the type at the other end.
    Undecodable,
    /// The entity never got the message: it could not start, or the deadline passed while the message waited.
    NotDelivered,
    /// The entity may have got the message, but no reply came.
    OutcomeUnknown,
    /// The entity is itself waiting for the one that makes this call, so it could never answer.
    Cycle,
}

impl CallError {
    /// What sort of failure this is.
    pub fn kind(&self) -> CallErrorKind {
        self.kind
    }

    /// False if the entity certainly never saw the message, so that sending it again is safe.
    pub fn may_have_been_delivered(&self) -> bool {
        self.delivered
    }
}

impl CallErrorKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::NoHost => "no_host",
            Self::Unreachable => "unreachable",
            Self::Overloaded => "overloaded",
            Self::TooLarge => "too_large",
            Self::Undecodable => "undecodable",
            Self::NotDelivered => "not_delivered",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Cycle => "cycle",
        }
    }
}
