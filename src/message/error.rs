//! Why a call or a cast failed.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A failed call or cast, or a failure to publish or subscribe.
///
/// A `CallError` can be serialized, so an actor can reply with the failure of its own call. A sort of failure that the
/// reader's release lacks is read as
/// [`OutcomeUnknown`](CallErrorKind::OutcomeUnknown).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    #[serde(serialize_with = "write_kind", deserialize_with = "read_kind")]
    pub(crate) kind: CallErrorKind,
    pub(crate) delivered: bool,
    pub(crate) message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) actor_kind: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) identity: Option<Box<str>>,
}

/// What sort of failure a [`CallError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallErrorKind {
    /// No member hosts the kind, or no member holds the singleton.
    NoHost,
    /// There is no link to the owner.
    Unreachable,
    /// A queue on the way is full.
    Overloaded,
    /// The message or the reply is larger than 4 MiB when encoded, or the identity, the headers or the delay
    /// are over their limit. Or the turn of a durable entity was undone, because its state was too large.
    TooLarge,
    /// The message or the reply could not be encoded, or not decoded as the type at the other end. Or the stored
    /// state of a durable entity cannot be loaded.
    Undecodable,
    /// The actor never got the message: the actor could not start, or the deadline passed while the message waited.
    NotDelivered,
    /// The actor may have got the message, but no reply came.
    OutcomeUnknown,
    /// The target is itself waiting for the actor that makes this call, so the target could never answer.
    Cycle,
    /// The host was built with a [`messages!`](crate::messages) that lacks this message.
    UnknownMessage,
    /// The host runs an earlier release of this library, which cannot do what was asked. Or an idempotency key was given
    /// where it cannot work: with a cast, or for a kind that is not durable.
    Unsupported,
    /// The [idempotency key](crate::EntityRef::idempotency_key) is empty, or has been used with another message.
    BadKey,
}

impl CallError {
    /// What sort of failure this is.
    pub fn kind(&self) -> CallErrorKind {
        self.kind
    }

    /// False if the actor certainly never saw the message.
    pub fn may_have_been_delivered(&self) -> bool {
        self.delivered
    }

    /// Whether the message can be sent again with no risk that the actor handles the message twice.
    ///
    /// A safe retry can still fail in the same way. [`kind`](Self::kind) says whether waiting can help.
    pub fn is_safe_to_retry(&self) -> bool {
        !self.delivered
    }

    /// The [name](crate::Kind::name) of the kind that was called. `None` for the failure of a topic.
    pub fn actor_kind(&self) -> Option<&str> {
        self.actor_kind.as_deref()
    }

    /// The identity of the entity that was called. `None` if the call was not to one entity, or if the identity is
    /// over its limit.
    pub fn identity(&self) -> Option<&str> {
        self.identity.as_deref()
    }
}

const NAMES: [(CallErrorKind, &str); 11] = [
    (CallErrorKind::NoHost, "no_host"),
    (CallErrorKind::Unreachable, "unreachable"),
    (CallErrorKind::Overloaded, "overloaded"),
    (CallErrorKind::TooLarge, "too_large"),
    (CallErrorKind::Undecodable, "undecodable"),
    (CallErrorKind::NotDelivered, "not_delivered"),
    (CallErrorKind::OutcomeUnknown, "outcome_unknown"),
    (CallErrorKind::Cycle, "cycle"),
    (CallErrorKind::UnknownMessage, "unknown_message"),
    (CallErrorKind::Unsupported, "unsupported"),
    (CallErrorKind::BadKey, "bad_key"),
];

impl CallErrorKind {
    pub(crate) fn name(self) -> &'static str {
        NAMES.iter().find(|(kind, _)| *kind == self).map_or("other", |(_, name)| name)
    }
}

fn write_kind<S: Serializer>(kind: &CallErrorKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}

fn read_kind<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CallErrorKind, D::Error> {
    let text = String::deserialize(deserializer)?;
    Ok(NAMES.iter().find(|(_, name)| *name == text).map_or(CallErrorKind::OutcomeUnknown, |(kind, _)| *kind))
}
