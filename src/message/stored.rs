//! What senders, hosts and stores all need to know of a stored message.

use std::{any::Any, fmt, time::Duration};

use bytes::Bytes;
use prost::Message as _;
use serde::{Deserialize, Serialize};

use super::{Kind, Role};

/// The library's own durable entities, which store the messages that are sent from outside a turn. Every member with a
/// store hosts this kind.
pub(crate) const OUTBOX: Kind<Post, ()> = Kind::new("ractor-kube/outbox");

/// The id of a stored message, which is the same each time that the message is delivered. It is shown as 32 hexadecimal
/// digits.
///
/// Give the id to another system as that system's idempotency key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub u128);

/// Whom a stored message is for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Receiver {
    pub role: Role,
    pub kind: String,
    /// Empty unless the receiver is an entity.
    pub identity: String,
}

/// A [`Receiver`] in a store.
#[derive(prost::Message)]
struct Address {
    #[prost(uint32, tag = "1")]
    role: u32,
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(string, tag = "3")]
    identity: String,
}

/// Asks an outbox to store a message.
#[derive(Serialize, Deserialize)]
pub(crate) struct Post {
    pub address: Bytes,
    pub message: Bytes,
    pub delay: Duration,
    /// The idempotency key as the receiver knows it from calls, or no bytes.
    pub key: Bytes,
}

/// Tells a durable actor to look for its stored messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Notice {
    /// Very many actors get a notice now, so an actor that starts only for this notice should not stay.
    pub is_crowd: bool,
}

/// How an envelope has to do with stored messages.
pub(crate) enum Origin {
    /// The envelope has no message for the actor.
    Notice(Notice),
    /// If a durable actor's session has read the message, the session takes its `ticket` back when the turn begins.
    Stored { id: MessageId, ticket: Option<Box<dyn Any + Send + Sync>> },
}

impl Origin {
    pub fn message_id(&self) -> Option<MessageId> {
        if let Self::Stored { id, .. } = self { Some(*id) } else { None }
    }

    pub fn take_ticket(&mut self) -> Option<Box<dyn Any + Send + Sync>> {
        if let Self::Stored { ticket, .. } = self { ticket.take() } else { None }
    }
}

impl Receiver {
    pub fn address(role: Role, kind: &str, identity: &str) -> Bytes {
        Address { role: role.number().into(), kind: kind.into(), identity: identity.into() }
            .encode_to_vec()
            .into()
    }

    /// `None` for an address that only a later release can read.
    pub fn decode(address: &[u8]) -> Option<Self> {
        let Address { role, kind, identity } = Address::decode(address).ok()?;
        Some(Self { role: Role::from_number(role)?, kind, identity })
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
