//! The rows of entities, as the library and a store exchange them.
//!
//! Every number is below 2^63, so it fits in a signed column. Every time is a whole number of microseconds since 1970.

use std::{
    fmt,
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;

use super::{Message, Move};
use crate::message::Role;

/// How long a store keeps an *empty* row, which has a fence and receipts, but no content.
pub const EMPTY_LIFETIME: Duration = Duration::from_secs(3600);

/// The primary key of a row: the SHA-256 of the entity's kind and identity. So any identity fits in an index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 32]);

/// Whose row a row is. The texts are for people who query the table, and only the key tells rows apart.
#[derive(Debug)]
#[non_exhaustive]
pub struct Name {
    /// The row's key.
    pub key: Key,
    /// The kind's name, with U+FFFD in place of each zero byte. Empty for the library's own row.
    pub kind: String,
    /// The identity, with U+FFFD in place of each zero byte. Empty for a singleton.
    pub identity: String,
}

/// An entity's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    /// [`Durable::VERSION`](crate::Durable::VERSION) of the build that wrote the state.
    pub version: u32,
    /// The encoded state.
    pub state: Bytes,
}

/// A row, as a read gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The token of the last claim.
    pub token: u64,
    /// The fence that a write has to name.
    pub fence: u64,
    /// How many writes the row has had.
    pub sequence: u64,
    /// `None` for an empty row.
    pub content: Option<Content>,
    /// The receipts of the last write. A new row has no bytes here.
    pub receipts: Bytes,
    /// When the row expires, by the store's clock. `None` if it never does.
    pub expires_at: Option<SystemTime>,
}

/// An answer, and the time of the store's clock at some moment between the request and the answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dated<T> {
    /// The store's time.
    pub now: SystemTime,
    /// The answer.
    pub value: T,
}

/// Gives a row to an activation.
///
/// | The row | The claim |
/// |---|---|
/// | Does not exist | Inserts an empty row with `token`, `fence` and sequence 0 |
/// | Has a lower token, or the token `replaces` | Sets `token` and `fence` |
/// | Has the same token | Keeps the fence, because this claim is a repeat |
/// | Has any other token | Has no effect |
///
/// A claim that takes effect also empties a row that has expired, and keeps its receipts. If the row is then empty, it
/// expires after [`EMPTY_LIFETIME`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// The row.
    pub name: Arc<Name>,
    /// The activation's token.
    pub token: u64,
    /// A random number, which is new for each activation.
    pub fence: u64,
    /// A higher token that is known to belong to no running activation.
    pub replaces: Option<u64>,
}

/// Stores some turns of one activation, and sets the row's sequence to `sequence`.
///
/// The write takes effect only if the row has this `fence`, and its sequence is `sequence - 1` or `sequence`. In the
/// second case the write is a *repeat*. The store then leaves out the `effects`. It still has to write the row again,
/// because the first write may be visible and yet not durable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Write {
    /// The row.
    pub key: Key,
    /// The fence that the activation has read after its claim.
    pub fence: u64,
    /// The row's sequence after this write.
    pub sequence: u64,
    /// `None` leaves the content and the summary as they are. An empty row then expires after [`EMPTY_LIFETIME`], and any
    /// other row keeps its expiry.
    pub state: Option<NewState>,
    /// Replaces the row's receipts, by which the library recognizes a call that is sent again.
    pub receipts: Bytes,
    /// What the turns do beside the row.
    pub effects: Option<Arc<Effects>>,
}

/// Replaces a row's content, summary and expiry.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewState {
    /// `None` empties the row.
    pub content: Option<Content>,
    /// JSON for people who query the table. It has no zero byte, and the library never reads it.
    pub summary: Option<Arc<str>>,
    /// The row expires this long after the write. `None` means never.
    pub lifetime: Option<Duration>,
}

/// What a [`Write`] does beside its row, in the same commit and in the order of these fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Effects {
    /// The messages that the turns have handled, or have failed to handle. If a move finds no message, the store
    /// [rejects](super::StoreError::rejected) the batch.
    pub moves: Vec<Move>,
    /// Removes all reminders whose receiver is the row's key, in any stage.
    pub cancels_all: bool,
    /// Removes the row's reminders that have these names, in any stage.
    pub cancelled: Vec<String>,
    /// The messages and reminders to insert.
    pub messages: Vec<Message>,
    /// Each record replaces any record with the same key. No key comes twice.
    pub keys: Vec<KeyRecord>,
}

/// What is kept for an idempotency key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyRecord {
    /// A hash of the idempotency key. The keys of one entity begin with the same 8 bytes, and form a *group*.
    pub key: Key,
    /// The reply, and a hash of the message.
    pub value: Bytes,
    /// The record expires this long after the write.
    pub lifetime: Duration,
}

/// Asks for a [`KeyRecord`], and for other keys of its group.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KeyQuery {
    /// The record's key.
    pub key: Key,
    /// How many of the group's keys to list. If the list is shorter, the library takes it for the whole group.
    pub limit: usize,
}

/// The answer to a [`KeyQuery`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyAnswer {
    /// `None` if there is no record, or the record has expired.
    pub value: Option<Bytes>,
    /// The group's keys, in any order. Keys that have expired may be among them.
    pub group: Vec<Key>,
}

impl KeyQuery {
    /// All keys that begin with the same 8 bytes as this query's key.
    pub fn group(&self) -> RangeInclusive<Key> {
        let [mut first, mut last] = [self.key; 2];
        first.0[8..].fill(0);
        last.0[8..].fill(u8::MAX);
        first..=last
    }
}

impl Write {
    /// A write with no receipts and no effects.
    pub(crate) fn of_state(key: Key, fence: u64, sequence: u64, state: NewState) -> Self {
        Self { key, fence, sequence, state: Some(state), receipts: Bytes::new(), effects: None }
    }

    /// Roughly how many bytes the write sends.
    pub(crate) fn size(&self) -> usize {
        let state: usize = self.state.as_ref().map_or(0, |NewState { content, summary, .. }| {
            content.as_ref().map_or(0, |content| content.state.len()) + summary.as_deref().map_or(0, str::len)
        });
        state + self.receipts.len() + self.effects.as_deref().map_or(0, Effects::size)
    }
}

impl Effects {
    /// What each part costs besides its bytes.
    const OVERHEAD: usize = 256;

    pub(crate) fn is_empty(&self) -> bool {
        !self.cancels_all && self.count() == 0
    }

    pub(crate) fn size(&self) -> usize {
        let messages: usize =
            self.messages.iter().map(|message| message.address.len() + message.body.len()).sum();
        let keys: usize = self.keys.iter().map(|record| record.value.len()).sum();
        messages + keys + self.count() * Self::OVERHEAD
    }

    fn count(&self) -> usize {
        self.moves.len() + self.cancelled.len() + self.messages.len() + self.keys.len()
    }
}

impl Key {
    /// The key of an actor. Only an entity has an identity. A singleton's key differs from that of an entity with an empty
    /// identity.
    pub(crate) fn of(role: Role, kind: &str, identity: &str) -> Self {
        let mut hash = Context::new(&SHA256);
        hash.update(&(kind.len() as u64).to_be_bytes());
        hash.update(kind.as_bytes());
        hash.update(&[role.number()]);
        hash.update(identity.as_bytes());
        Self(hash.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}

impl Name {
    /// `identity` is `None` for a singleton.
    pub(crate) fn new(kind: &str, identity: Option<&str>) -> Self {
        let role: Role = if identity.is_some() { Role::Entity } else { Role::Singleton };
        let key = Key::of(role, kind, identity.unwrap_or_default());
        Self { key, kind: displayable(kind), identity: displayable(identity.unwrap_or_default()) }
    }

    /// The library's own row, which says whose store this is. No kind has an empty name.
    pub(crate) fn of_header() -> Self {
        Self::new("", Some("header"))
    }
}

/// PostgreSQL's `text` and `jsonb` cannot hold a zero byte.
pub(crate) fn displayable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Shows the key in hexadecimal.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' databases hold these keys. The values are from `sha256sum`.
    #[test]
    fn keys_match_their_version_1_vectors() {
        let key = |kind, identity| format!("{:?}", Name::new(kind, identity).key);
        assert_eq!(
            key("account", Some("ann")),
            "e17770c6cec878527b1c9e573888c3eb1213e846582d52ae507c6a7e096c2f71"
        );
        assert_eq!(
            key("account", Some("")),
            "0d7a2720ef14f79dbbaa73fa80dc65c4fb61eec338252ce7a22d74a96e1b9a9d"
        );
        assert_eq!(key("account", None), "bcc69fb1e940d16f171c83e9067fec02aa23208664d8b7301a95a03c5e799500");
    }
}
