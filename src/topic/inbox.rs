//! The messages that wait for one subscriber, within its bounds, and the gaps between them.

use std::{collections::VecDeque, fmt};

use bytes::Bytes;

use crate::text::Escaped;

const BYTE_LIMIT: usize = 16 << 20;
/// What a waiting message costs besides its bytes.
const OVERHEAD: usize = 64;
/// The size of a gap that cannot be counted. Additions saturate, so the size stays unknown.
pub(super) const UNKNOWN: u64 = u64::MAX;

/// Marks a gap in a [`Subscription`](super::Subscription), where messages are missing. The subscription continues
/// after the gap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missed {
    count: u64,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Cause {
    Slow,
    Link,
    Restart,
    Undecodable(String),
}

impl Missed {
    pub(super) fn undecodable(cause: String) -> Self {
        Self { count: 1, cause: Cause::Undecodable(cause) }
    }

    pub(super) fn between_activations() -> Self {
        Self { count: UNKNOWN, cause: Cause::Restart }
    }

    /// How many messages are missing. `None` if the number cannot be known, in which case it may be zero. That
    /// happens when a publishing member has gone without closing its link properly, or has heard of the
    /// subscription late. It also happens when a subscribing entity has moved or failed.
    pub fn count(&self) -> Option<u64> {
        Some(self.count).filter(|count| *count != UNKNOWN)
    }
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count() {
            Some(count) => write!(f, "missed {count} of a topic's messages: ")?,
            None => f.write_str("may have missed some of a topic's messages: ")?,
        }
        match &self.cause {
            Cause::Slow => f.write_str("the subscriber fell too far behind"),
            Cause::Link => f.write_str("the link from their publisher was broken or full"),
            Cause::Restart => {
                f.write_str("the subscribing entity has moved or failed, and was started again")
            }
            Cause::Undecodable(cause) => write!(f, "it cannot be decoded: {}", Escaped(cause)),
        }
    }
}

impl std::error::Error for Missed {}

pub(super) struct Inbox {
    capacity: usize,
    /// How many messages were dropped from the front because the inbox was full.
    dropped: u64,
    /// Each waiting message, with the number of messages that were lost on a link just before it.
    waiting: VecDeque<(u64, Bytes)>,
    /// How many messages were lost on a link after the last waiting message.
    lost: u64,
    bytes: usize,
    /// How many messages have ever been dropped or lost, leaving out the gaps of unknown size.
    missed: u64,
}

impl Inbox {
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(1), dropped: 0, waiting: VecDeque::new(), lost: 0, bytes: 0, missed: 0 }
    }

    pub fn backlog(&self) -> usize {
        self.waiting.len()
    }

    pub fn missed(&self) -> u64 {
        self.missed
    }

    pub fn lose(&mut self, count: u64) {
        self.lost = self.lost.saturating_add(count);
        if count != UNKNOWN {
            self.missed = self.missed.saturating_add(count);
        }
    }

    pub fn push(&mut self, message: Bytes) {
        self.bytes += message.len() + OVERHEAD;
        self.waiting.push_back((std::mem::take(&mut self.lost), message));
        while (self.waiting.len() > self.capacity || self.bytes > BYTE_LIMIT)
            && let Some((lost, _)) = self.pop_front()
        {
            self.dropped = self.dropped.saturating_add(lost).saturating_add(1);
            self.missed = self.missed.saturating_add(1);
        }
    }

    pub fn pop(&mut self) -> Option<Result<Bytes, Missed>> {
        let lost = self.waiting.front_mut().map_or(&mut self.lost, |(lost, _)| lost);
        for (count, cause) in [(&mut self.dropped, Cause::Slow), (lost, Cause::Link)] {
            if *count > 0 {
                return Some(Err(Missed { count: std::mem::take(count), cause }));
            }
        }
        self.pop_front().map(|(_, message)| Ok(message))
    }

    fn pop_front(&mut self) -> Option<(u64, Bytes)> {
        let (lost, message) = self.waiting.pop_front()?;
        self.bytes -= message.len() + OVERHEAD;
        if self.waiting.is_empty() {
            self.waiting.shrink_to(8);
        }
        Some((lost, message))
    }
}
