//! The bytes of a stored message, and a message that a turn has yet to store.

use std::{collections::BTreeMap, time::SystemTime};

use bytes::Bytes;
use prost::Message as _;

use super::schedule::Repeat;
use crate::{
    Headers,
    message::MessageId,
    store::{Key, Message, Place, Progress, Stage},
};

/// Protocol Buffers, so that a later release can add fields.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Body {
    /// The application's message, in the codec's bytes.
    #[prost(bytes = "bytes", tag = "1")]
    pub message: Bytes,
    #[prost(btree_map = "string, string", tag = "2")]
    headers: BTreeMap<String, String>,
    /// The message was sent with a delay, or is a reminder. So it has no place in its sender's order.
    #[prost(bool, tag = "3")]
    pub is_timed: bool,
    #[prost(message, optional, tag = "4")]
    pub repeat: Option<Repeat>,
    /// The idempotency key of a message from outside a turn, or no bytes.
    #[prost(bytes = "bytes", tag = "5")]
    pub key: Bytes,
}

/// A message that gets its id when its turn ends.
pub(super) struct Draft {
    pub receiver: Key,
    pub address: Bytes,
    pub body: Body,
    /// `None` for a message with no delay.
    pub due: Option<SystemTime>,
}

impl Body {
    pub fn new(message: Bytes, headers: &Headers) -> Self {
        let headers = headers.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { message, headers, ..Self::default() }
    }

    /// The error says why the message cannot be used.
    pub fn read(bytes: Bytes) -> Result<Self, String> {
        Self::decode(bytes).map_err(|error| format!("its row is damaged: {error}"))
    }

    pub fn headers(&self) -> Headers {
        self.headers.iter().fold(Headers::default(), |all, (name, value)| all.with(name, value))
    }
}

impl Draft {
    /// Makes this reminder take over the firing of `due`, which it replaces. Returns false if `due` should stay as it is,
    /// because it is the same reminder, or because its attempts are being counted.
    pub fn take_over(&mut self, due: &Message) -> bool {
        let is_same = |old: Body| old.message == self.body.message && old.repeat == self.body.repeat;
        self.due = Some(due.place.due);
        due.progress.attempts == 0 && !Body::read(due.body.clone()).is_ok_and(is_same)
    }

    /// `next_due` gives the due time of a message with no delay. A firing that has been taken over is ready at once.
    pub fn finish(
        self,
        id: MessageId,
        reminder: Option<String>,
        now: SystemTime,
        next_due: impl FnOnce() -> SystemTime,
    ) -> Message {
        let Self { receiver, address, body, due } = self;
        Message {
            place: Place { receiver, due: due.unwrap_or_else(next_due), id },
            address,
            reminder,
            body: Body { is_timed: due.is_some(), ..body }.encode_to_vec().into(),
            progress: due.filter(|due| *due >= now).map_or(Progress::FRESH, |not_before| Progress {
                stage: Stage::Timed,
                not_before,
                ..Progress::FRESH
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Schedule,
        message::{CallKey, Receiver, Role},
    };

    #[test]
    fn a_body_an_address_and_a_key_match_their_version_1_vectors() {
        let repeat = Schedule::cron("@daily", "UTC").unwrap().begin(SystemTime::UNIX_EPOCH).1;
        let body = Body {
            is_timed: true,
            repeat,
            key: "k".into(),
            ..Body::new("m".into(), &Headers::default().with("a", "b"))
        };
        let vector = b"\x0a\x01m\x12\x06\x0a\x01a\x12\x01b\x18\x01\x22\x0d\x12\x06@daily\x1a\x03UTC\x2a\x01k";
        assert_eq!((body.encode_to_vec(), Body::read(vector[..].into())), (vector.into(), Ok(body)));
        assert_eq!(Receiver::address(Role::Entity, "k", "i"), b"\x08\x01\x12\x01k\x1a\x01i"[..]);
        assert_eq!(Receiver::address(Role::Worker, "k", ""), b"\x08\x02\x12\x01k"[..]);
        // These hashes were worked out by another implementation of SHA-256.
        let CallKey { key, message } = CallKey::new(b"r", "k", &[b"m", b""]);
        assert_eq!(
            format!("{:?}", Key(key)),
            "71adc5a7cea6716f823315c7920bc3b3e330be58ba0a04d88934d8dd329b629e"
        );
        assert_eq!(MessageId(u128::from_be_bytes(message)).to_string(), "57a80473d0c4699770813f53578d8a6f");
    }
}
