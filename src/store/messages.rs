//! Stored messages, as the library and a store exchange them.
//!
//! ```text
//!  sent with no delay ----------.
//!                                v
//!  sent with a delay --> Timed <--> Ready --> removed
//!                                |  ^
//!                                v  |
//!                               Parked
//! ```

use std::{ops::RangeInclusive, time::SystemTime};

use bytes::Bytes;

use super::Key;
use crate::message::MessageId;

/// What a stored message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// For its `not_before`. A [`Scan`] then makes the message ready.
    Timed = 0,
    /// For its receiver.
    Ready = 1,
    /// For an operator.
    Parked = 2,
}

/// Identifies a stored message, and never changes. A receiver gets its ready messages in the order of their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The receiver. For a durable entity, this is the key of the entity's row.
    pub receiver: Key,
    /// When the message was first due.
    pub due: SystemTime,
    /// Compared as a number, or byte by byte with the highest byte first.
    pub id: MessageId,
}

/// The part of a stored message that changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// What the message waits for.
    pub stage: Stage,
    /// The earliest time for the next attempt.
    pub not_before: SystemTime,
    /// How many attempts have counted.
    pub attempts: u32,
    /// Why the last attempt failed. The text has no zero byte.
    pub error: Option<String>,
}

/// A stored message. Only the library reads its `address` and its `body`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Which message this is.
    pub place: Place,
    /// The receiver's role, kind and identity.
    pub address: Bytes,
    /// The name of a reminder, which has up to 256 bytes and no zero byte.
    pub reminder: Option<String>,
    /// The encoded message, its headers and its schedule.
    pub body: Bytes,
    /// How far the message has got.
    pub progress: Progress,
}

/// Changes or removes the message at `place`, if the message is in the stage `from`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The message.
    pub place: Place,
    /// The stage that the message has to be in.
    pub from: Stage,
    /// `None` removes the message.
    pub to: Option<Progress>,
}

/// The first of one receiver's ready messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// In the order of their places.
    pub messages: Vec<Message>,
    /// The receiver may have further ready messages.
    pub has_more: bool,
}

/// The one request that an idle member makes each second. The store answers from the rows as they are before the scan.
/// The scan then makes up to `limit` timed messages ready whose `not_before` has come, the earliest first.
///
/// The scan's changes need not be durable, and a scan may skip a row that is locked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// The library's own row, and the fence that the member expects on that row.
    pub header: (Key, u64),
    /// Whether to add one to the sequence of the library's own row, if that row has the fence.
    pub beats: bool,
    /// Among which receivers to look for ready messages.
    pub sweep: Option<RangeInclusive<Key>>,
    /// The most entries in each list of the answer.
    pub limit: usize,
}

/// The answer to a [`Scan`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scanned {
    /// The sequence of the library's own row. `None` unless that row has the fence.
    pub sequence: Option<u64>,
    /// The timed messages whose `not_before` has come, the earliest first.
    pub timers: Vec<Sighting>,
    /// The earliest `not_before` of a timed message that is still to come.
    pub next_timer: Option<SystemTime>,
    /// The first ready message of each receiver in the sweep, in the order of the receivers. The cost must not depend on
    /// how many messages a receiver has.
    pub heads: Vec<Sighting>,
}

/// What a [`Scan`] says of one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// See [`Place::receiver`].
    pub receiver: Key,
    /// See [`Message::address`].
    pub address: Bytes,
    /// See [`Place::due`].
    pub due: SystemTime,
    /// See [`Progress::not_before`].
    pub not_before: SystemTime,
}

/// What operators are shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inspection {
    /// How many messages are ready. A store may stop counting at a million.
    pub ready: u64,
    /// The same for the parked messages.
    pub parked: u64,
    /// Messages that have an error, in the order of their places. Their bodies are left empty.
    pub failing: Vec<Message>,
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl Stage {
    /// A stage of a later release is read as parked, so that this release leaves the message alone.
    pub(super) fn from_number(number: i64) -> Self {
        match number {
            0 => Self::Timed,
            1 => Self::Ready,
            _ => Self::Parked,
        }
    }
}

impl Progress {
    /// A message that is ready, and has not been tried.
    pub(crate) const FRESH: Self =
        Self { stage: Stage::Ready, not_before: SystemTime::UNIX_EPOCH, attempts: 0, error: None };
}
