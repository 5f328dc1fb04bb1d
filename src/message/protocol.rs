//! The requests and responses of calls. `docs/record.md` describes the format.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::{
    CallKey, CallNumber, Headers, MessageId, Notice, Once, Role,
    chain::{Chain, Hop},
};
use crate::mesh::{
    fields::{self, Unreadable},
    wire::{put_text, take_text},
};

/// The most bytes of an encoded message or reply.
pub(crate) const MESSAGE_LIMIT: usize = 4 << 20;
/// The most bytes of an identity, and of the name of a kind.
pub(crate) const IDENTITY_LIMIT: usize = 64 << 10;

// The numbers of a request's fields.
const TIME_LEFT: u8 = 1;
const STAMP: u8 = 2;
const CHAIN: u8 = 3;
const HEADERS: u8 = 4;
const FROM_ACTOR: u8 = 6;
const LAST_TERM: u8 = 7;
const CALL_NUMBER: u8 = 8;
const MESSAGE_ID: u8 = 11;
/// A reader that skipped one of these fields would deliver a cast early, a call twice, or a message that is none.
const DELAY: u8 = 5 | fields::MUST_UNDERSTAND;
const RESENT: u8 = 9 | fields::MUST_UNDERSTAND;
const KEY: u8 = 10 | fields::MUST_UNDERSTAND;
const NOTICE: u8 = 12 | fields::MUST_UNDERSTAND;

/// What comes before the encoded message in a request.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Head<'a> {
    pub wants_reply: bool,
    pub to: Addressee,
    pub kind: &'a str,
    pub identity: &'a str,
    pub time_left: Option<Duration>,
    pub stamp: Option<Stamp>,
    pub chain: Chain,
    pub headers: Headers,
    /// An actor's hook has sent the message.
    pub is_from_actor: bool,
    /// How long the receiver holds a cast before the actor may get it.
    pub delay: Option<Duration>,
    /// With a singleton's forwarded cast: the token of the sender's last term.
    pub last_term: Option<u64>,
    /// Only with a call to a durable actor.
    pub once: Option<Box<Once>>,
    /// The call delivers a stored message to an actor that is not durable.
    pub message_id: Option<MessageId>,
    /// The call has no message.
    pub notice: Option<Notice>,
}

/// Which of the kind's actors a request is for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Addressee {
    #[default]
    Entity = 0,
    Singleton = 1,
    /// One of the receiver's own workers.
    Worker = 2,
    /// A worker that is free now. The job is refused if it would have to wait.
    FreeWorker = 3,
    ActiveEntities = 4,
    /// No actor, and there is no message. The response is due when the receiver no longer has the identity.
    Release = 5,
    /// The entity, with no message. The entity should start again, because its last activation had a subscription.
    Restart = 6,
    /// No actor, and there is no message. The sender has begun the singleton's term whose token is the stamp's time.
    /// The response is due when the receiver has forwarded the casts that it has from earlier terms.
    NextTerm = 7,
    /// A worker on any host. While the job waits, the receiver may pass the job to another host.
    AnyWorker = 8,
    /// No actor, and there is no message. The response is due when a worker is free, or when the time is up. It has the
    /// workers' load.
    Vacancy = 9,
}

impl Addressee {
    fn from_byte(byte: u8) -> Option<Self> {
        use Addressee::*;
        [
            Entity,
            Singleton,
            Worker,
            FreeWorker,
            ActiveEntities,
            Release,
            Restart,
            NextTerm,
            AnyWorker,
            Vacancy,
        ]
        .get(usize::from(byte))
        .copied()
    }

    /// Whether the request is a call or a cast for one actor's queue.
    pub fn is_for_queue(self) -> bool {
        matches!(self, Self::Entity | Self::Singleton | Self::Worker | Self::FreeWorker | Self::AnyWorker)
    }

    pub fn role(self) -> Role {
        match self {
            Self::Entity | Self::ActiveEntities | Self::Release | Self::Restart => Role::Entity,
            Self::Singleton | Self::NextTerm => Role::Singleton,
            Self::Worker | Self::FreeWorker | Self::AnyWorker | Self::Vacancy => Role::Worker,
        }
    }
}

/// The place of a message among those that have waited on the earlier owners of its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    /// When the member that accepted the message gave the identity up, by the members' logical clock.
    pub time: u64,
    pub place: u64,
}

impl Stamp {
    pub fn encode(self) -> [u8; 16] {
        (u128::from(self.time) << 64 | u128::from(self.place)).to_be_bytes()
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self { time: bytes.try_get_u64().ok()?, place: bytes.try_get_u64().ok()? })
    }
}

/// The reply to a cast to all active entities: how many entities have the message, and how many had no room for it.
pub(crate) type Tally = (usize, usize);

/// How busy a host's workers are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    /// The jobs that wait, plus the jobs that have begun.
    pub jobs: u32,
    /// The workers that take jobs. A host whose jobs keep failing reports no workers.
    pub workers: u32,
}

impl Load {
    pub fn free_workers(self) -> u32 {
        self.workers.saturating_sub(self.jobs)
    }

    pub fn encode(self) -> Vec<u8> {
        [self.jobs.to_be_bytes(), self.workers.to_be_bytes()].concat()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        Some(Self { jobs: bytes.try_get_u32().ok()?, workers: bytes.try_get_u32().ok()? })
    }
}

impl<'a> Head<'a> {
    /// The same head without its optional fields, which is enough to withdraw the call.
    pub fn basic(&self) -> Self {
        let Self { wants_reply, to, kind, identity, .. } = *self;
        Self { wants_reply, to, kind, identity, ..Self::default() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes: Vec<u8> = Vec::with_capacity(32 + self.kind.len() + self.identity.len());
        bytes.put_u8(self.wants_reply.into());
        bytes.put_u8(self.to as u8);
        put_text(&mut bytes, self.kind);
        put_text(&mut bytes, self.identity);
        if let Some(time) = self.time_left {
            fields::put(&mut bytes, TIME_LEFT, |value| put_micros(value, time.as_micros()));
        }
        if let Some(stamp) = self.stamp {
            fields::put(&mut bytes, STAMP, |value| value.put_slice(&stamp.encode()));
        }
        if !self.chain.is_empty() {
            fields::put(&mut bytes, CHAIN, |value| {
                for hop in &self.chain.0 {
                    value.put_u64(hop.key);
                    put_text(value, &hop.name);
                }
            });
        }
        if self.headers.size() > 0 {
            fields::put(&mut bytes, HEADERS, |value| {
                self.headers.iter().flat_map(<[&str; 2]>::from).for_each(|text| put_text(value, text));
            });
        }
        if self.is_from_actor {
            fields::put(&mut bytes, FROM_ACTOR, |_| ());
        }
        if let Some(token) = self.last_term {
            fields::put(&mut bytes, LAST_TERM, |value| value.put_u64(token));
        }
        if let Some(delay) = self.delay {
            fields::put(&mut bytes, DELAY, |value| put_micros(value, delay.as_nanos().div_ceil(1000)));
        }
        self.put_durable_fields(&mut bytes);
        bytes.put_u8(fields::END);
        bytes
    }

    fn put_durable_fields(&self, bytes: &mut Vec<u8>) {
        if let Some(Once { number, is_resent, key }) = self.once.as_deref() {
            number.inspect(|number| fields::put(bytes, CALL_NUMBER, |value| number.encode(value)));
            key.inspect(|key| fields::put(bytes, KEY, |value| key.encode(value)));
            if *is_resent {
                fields::put(bytes, RESENT, |_| ());
            }
        }
        if let Some(MessageId(id)) = self.message_id {
            fields::put(bytes, MESSAGE_ID, |value| value.put_u128(id));
        }
        if let Some(Notice { is_crowd }) = self.notice {
            fields::put(bytes, NOTICE, |value| value.put_u8(is_crowd.into()));
        }
    }

    /// Also returns the encoded message.
    pub fn decode(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Unreadable> {
        let (&[wants_reply, to], mut rest) = bytes.split_first_chunk().ok_or(Unreadable::Malformed)?;
        let to = Addressee::from_byte(to).ok_or(Unreadable::Unsupported)?;
        let mut take_name =
            || take_text(&mut rest).filter(|name| name.len() <= IDENTITY_LIMIT).ok_or(Unreadable::Malformed);
        let kind: &str = take_name()?;
        let identity: &str = take_name()?;
        let mut head = Self { wants_reply: wants_reply != 0, to, kind, identity, ..Self::default() };
        while let Some((number, value)) = fields::take(&mut rest)? {
            match number {
                TIME_LEFT..=HEADERS | DELAY | LAST_TERM | CALL_NUMBER | KEY | MESSAGE_ID | NOTICE => {
                    head.read_field(number, value).ok_or(Unreadable::Malformed)?
                }
                FROM_ACTOR => head.is_from_actor = true,
                RESENT => head.once.get_or_insert_default().is_resent = true,
                unknown => fields::skip(unknown)?,
            }
        }
        Ok((head, rest))
    }

    /// `None` if the value is malformed.
    fn read_field(&mut self, number: u8, mut value: &[u8]) -> Option<()> {
        match number {
            TIME_LEFT => self.time_left = Some(Duration::from_micros(value.try_get_u64().ok()?)),
            DELAY => self.delay = Some(Duration::from_micros(value.try_get_u64().ok()?)),
            LAST_TERM => self.last_term = Some(value.try_get_u64().ok()?),
            STAMP => self.stamp = Some(Stamp::decode(&mut value)?),
            CALL_NUMBER => self.once.get_or_insert_default().number = Some(CallNumber::decode(value)?),
            KEY => self.once.get_or_insert_default().key = Some(CallKey::decode(value)?),
            MESSAGE_ID => self.message_id = Some(MessageId(value.try_get_u128().ok()?)),
            NOTICE => self.notice = Some(Notice { is_crowd: value.try_get_u8().ok()? != 0 }),
            CHAIN => {
                while !value.is_empty() {
                    let key: u64 = value.try_get_u64().ok()?;
                    self.chain.0.push(Hop { key, name: take_text(&mut value)?.into() });
                }
            }
            _ => {
                while !value.is_empty() {
                    let name: &str = take_text(&mut value)?;
                    self.headers = std::mem::take(&mut self.headers).with(name, take_text(&mut value)?);
                }
            }
        }
        Some(())
    }
}

fn put_micros(bytes: &mut Vec<u8>, micros: u128) {
    bytes.put_u64(u64::try_from(micros).unwrap_or(u64::MAX));
}

/// The first byte of a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Code {
    /// The reply follows; for a cast, the message is queued.
    Done = 0,
    /// The entity cannot run here now. Look up its owner again. A stamp follows if the call has waited here.
    NotHere = 1,
    NoSuchKind = 2,
    Overloaded = 3,
    BadMessage = 4,
    /// The entity could not start, or dropped the request unopened.
    Dropped = 5,
    /// The actor got the call, and gave no reply. What became of its handler follows, if that is known.
    NoReply = 6,
    ReplyTooLarge = 7,
    BadReply = 8,
    /// The call was not begun, because its caller withdrew it or its deadline passed.
    Withdrawn = 9,
    /// The call was answered, but too much is queued for the link.
    ReplyRefused = 10,
    /// The entity is waiting for one of the actors that wait for this call.
    Cycle = 11,
    /// The kind has no message of the name that follows.
    UnknownMessage = 12,
    /// No worker is free. The workers' load follows.
    Busy = 13,
    /// The request has an addressee or a required field that only a later release knows.
    Unsupported = 14,
    /// The call was not begun, because the actor's stored state cannot be loaded. The cause follows.
    BadState = 15,
    /// The call's turn was undone, because its state is too large. What became of its handler follows.
    StateTooLarge = 16,
    /// The request is only for a durable actor, and the kind is not durable here.
    NotDurable = 17,
    /// As `NoReply`, but a durable actor was cut short through no fault of the call, so the call may be sent again.
    Interrupted = 18,
    /// The call's idempotency key has been used with another message.
    KeyReused = 19,
    /// The job was not begun. The id of a host that has a free worker follows.
    Redirected = 20,
}

impl Code {
    /// An unknown code comes from a later release. It is read as `NoReply`, because the message's fate is not
    /// known.
    pub fn from_byte(byte: u8) -> Self {
        use Code::*;
        let first =
            [Done, NotHere, NoSuchKind, Overloaded, BadMessage, Dropped, NoReply, ReplyTooLarge, BadReply];
        let later =
            [Withdrawn, ReplyRefused, Cycle, UnknownMessage, Busy, Unsupported, BadState, StateTooLarge];
        first
            .into_iter()
            .chain(later)
            .chain([NotDurable, Interrupted, KeyReused, Redirected])
            .nth(byte.into())
            .unwrap_or(NoReply)
    }
}

/// The first KiB of an error's text, for a response. The full text could quote the whole message.
pub(crate) fn brief(cause: &str) -> &[u8] {
    &cause.as_bytes()[..cause.len().min(1024)]
}

#[cfg(test)]
mod tests;
