//! The bodies of the frames with the tag `REMOTE`. `docs/record.md` describes the format.
//!
//! Every body is a verb, an actor's pid, a number, optional fields, and then bytes up to the end.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::message::{Head, Purpose, Stream};
use crate::mesh::{fields, wire};

const HELLO: u8 = 0;
const SUBSCRIBE: u8 = 1;
const JOINED: u8 = 2;
const LEFT: u8 = 3;
const STOPPED: u8 = 4;
const CAST: u8 = 5;
const CALL: u8 = 6;
const REPLY: u8 = 7;
const DRAIN: u8 = 8;
const MORE_OF_MESSAGE: u8 = 9;
const MORE_OF_REPLY: u8 = 10;
const NO_REPLY: u8 = 11;
const RECEIVED: u8 = 12;
const CREDIT: u8 = 13;
const STOP: u8 = 14;
const KILL: u8 = 15;

// The fields of a message's first piece. Each value is a number in 8 bytes.
const LENGTH: u8 = 1;
const VARIANT_LENGTH: u8 = 2;
const METADATA_LENGTH: u8 = 3;
const TIMEOUT: u8 = 4;

/// A process group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    pub scope: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Frame<'a> {
    /// The first frame on a link. It names the sender's process.
    Hello {
        process: u64,
    },
    /// Asks for the members of the receiver's groups, and for every later change.
    Subscribe,
    Joined {
        actor: u64,
        group: Group,
    },
    Left {
        actor: u64,
        group: Group,
    },
    Stopped {
        actor: u64,
    },
    /// The first piece of a message or a reply.
    First {
        head: Head,
        bytes: &'a [u8],
    },
    /// The next piece of the message that is under way in `stream`.
    More {
        stream: Stream,
        bytes: &'a [u8],
    },
    /// The call will get no reply.
    NoReply {
        call: u64,
    },
    /// So many more pieces have been read from the link.
    Received {
        pieces: u64,
    },
    /// The actor has worked through more messages, which cost so much in all.
    Credit {
        actor: u64,
        cost: u64,
    },
    Stop {
        actor: u64,
        reason: Option<&'a str>,
    },
    Kill {
        actor: u64,
    },
}

impl<'a> Frame<'a> {
    /// The body in two parts, so that a piece is not copied here.
    pub fn encode(&self) -> (Vec<u8>, &[u8]) {
        let (verb, actor, number, bytes): (u8, u64, u64, &[u8]) = match *self {
            Self::Hello { process } => (HELLO, 0, process, &[]),
            Self::Subscribe => (SUBSCRIBE, 0, 0, &[]),
            Self::Joined { actor, ref group } => (JOINED, actor, 0, group.name.as_bytes()),
            Self::Left { actor, ref group } => (LEFT, actor, 0, group.name.as_bytes()),
            Self::Stopped { actor } => (STOPPED, actor, 0, &[]),
            Self::First { head, bytes } => match head.purpose {
                Purpose::Cast => (CAST, head.actor, 0, bytes),
                Purpose::Call { call, .. } => (CALL, head.actor, call, bytes),
                Purpose::Reply { call } => (REPLY, head.actor, call, bytes),
                Purpose::Drain => (DRAIN, head.actor, 0, bytes),
            },
            Self::More { stream: Stream::To(actor), bytes } => (MORE_OF_MESSAGE, actor, 0, bytes),
            Self::More { stream: Stream::RepliesOf(actor), bytes } => (MORE_OF_REPLY, actor, 0, bytes),
            Self::NoReply { call } => (NO_REPLY, 0, call, &[]),
            Self::Received { pieces } => (RECEIVED, 0, pieces, &[]),
            Self::Credit { actor, cost } => (CREDIT, actor, cost, &[]),
            Self::Stop { actor, reason: None } => (STOP, actor, 0, &[]),
            Self::Stop { actor, reason: Some(reason) } => (STOP, actor, 1, reason.as_bytes()),
            Self::Kill { actor } => (KILL, actor, 0, &[]),
        };
        let mut start: Vec<u8> = Vec::with_capacity(72);
        start.put_u8(verb);
        start.put_u64(actor);
        start.put_u64(number);
        if let Self::First { head, bytes } = self {
            HeadFields::of(head, bytes).put(&mut start);
        }
        start.put_u8(fields::END);
        if let Self::Joined { group, .. } | Self::Left { group, .. } = self {
            wire::put_text(&mut start, &group.scope);
        }
        (start, bytes)
    }

    /// `None` if the body is malformed, or is one that only a later release can read.
    pub fn decode(mut body: &'a [u8]) -> Option<Self> {
        let verb: u8 = body.try_get_u8().ok()?;
        let actor: u64 = body.try_get_u64().ok()?;
        let number: u64 = body.try_get_u64().ok()?;
        let fields = HeadFields::take(&mut body)?;
        let first =
            |purpose: Purpose| Some(Self::First { head: fields.head(actor, purpose, body)?, bytes: body });
        let timeout: Option<Duration> = fields.timeout.map(Duration::from_micros);
        match verb {
            HELLO => Some(Self::Hello { process: number }),
            SUBSCRIBE => Some(Self::Subscribe),
            JOINED => Some(Self::Joined { actor, group: decode_group(body)? }),
            LEFT => Some(Self::Left { actor, group: decode_group(body)? }),
            STOPPED => Some(Self::Stopped { actor }),
            CAST => first(Purpose::Cast),
            CALL => first(Purpose::Call { call: number, timeout }),
            REPLY => first(Purpose::Reply { call: number }),
            DRAIN => first(Purpose::Drain),
            MORE_OF_MESSAGE => Some(Self::More { stream: Stream::To(actor), bytes: body }),
            MORE_OF_REPLY => Some(Self::More { stream: Stream::RepliesOf(actor), bytes: body }),
            NO_REPLY => Some(Self::NoReply { call: number }),
            RECEIVED => Some(Self::Received { pieces: number }),
            CREDIT => Some(Self::Credit { actor, cost: number }),
            STOP if number == 0 => Some(Self::Stop { actor, reason: None }),
            STOP => Some(Self::Stop { actor, reason: Some(str::from_utf8(body).ok()?) }),
            KILL => Some(Self::Kill { actor }),
            _ => None,
        }
    }
}

fn decode_group(mut bytes: &[u8]) -> Option<Group> {
    let scope: &str = wire::take_text(&mut bytes)?;
    Some(Group { scope: scope.into(), name: str::from_utf8(bytes).ok()?.into() })
}

#[derive(Default)]
struct HeadFields {
    /// Left out if the first piece is the whole payload.
    length: Option<u64>,
    /// Left out if it is 0.
    variant_length: Option<u64>,
    metadata_length: Option<u64>,
    /// In microseconds.
    timeout: Option<u64>,
}

impl HeadFields {
    fn of(head: &Head, first_piece: &[u8]) -> Self {
        let timeout: Option<Duration> = match head.purpose {
            Purpose::Call { timeout, .. } => timeout,
            _ => None,
        };
        Self {
            length: (head.length != first_piece.len()).then_some(head.length as u64),
            variant_length: (head.variant_length != 0).then_some(head.variant_length as u64),
            metadata_length: head.metadata_length.map(|length| length as u64),
            timeout: timeout.map(|timeout| u64::try_from(timeout.as_micros()).unwrap_or(u64::MAX)),
        }
    }

    fn head(&self, actor: u64, purpose: Purpose, first_piece: &[u8]) -> Option<Head> {
        let size = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        let head = Head {
            actor,
            purpose,
            length: self.length.map_or(first_piece.len(), size),
            variant_length: self.variant_length.map_or(0, size),
            metadata_length: self.metadata_length.map(size),
        };
        (head.is_consistent() && first_piece.len() <= head.length).then_some(head)
    }

    fn put(&self, into: &mut Vec<u8>) {
        for (field, value) in [
            (LENGTH, self.length),
            (VARIANT_LENGTH, self.variant_length),
            (METADATA_LENGTH, self.metadata_length),
            (TIMEOUT, self.timeout),
        ] {
            if let Some(value) = value {
                fields::put(into, field, |bytes| bytes.put_u64(value));
            }
        }
    }

    fn take(body: &mut &[u8]) -> Option<Self> {
        let mut found = Self::default();
        while let Some((field, mut value)) = fields::take(body).ok()? {
            let place: &mut Option<u64> = match field {
                LENGTH => &mut found.length,
                VARIANT_LENGTH => &mut found.variant_length,
                METADATA_LENGTH => &mut found.metadata_length,
                TIMEOUT => &mut found.timeout,
                unknown => {
                    fields::skip(unknown).ok()?;
                    continue;
                }
            };
            *place = Some(value.try_get_u64().ok()?);
        }
        Some(found)
    }
}

#[cfg(test)]
pub(super) mod tests;
