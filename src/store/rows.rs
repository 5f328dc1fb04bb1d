//! What the library and a store exchange. Every number is below 2^63, so it fits in a signed column.

use std::{fmt, sync::Arc, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;

/// How long a row with content stays in the store after it has expired, so that a write that began just before the
/// expiry still finds the row.
pub const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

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
    /// `None` for an *empty* row, which only holds a fence.
    pub content: Option<Content>,
    /// The time until the row expires, by the store's clock. Zero if it has expired, and `None` if it never does.
    pub expires_in: Option<Duration>,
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
/// A claim that takes effect also empties a row that has expired. If the row is then empty, it expires after
/// `empty_lifetime`.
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
    /// How long an empty row is kept.
    pub empty_lifetime: Duration,
}

/// Replaces a row's content, summary and lifetime, and sets its sequence to `sequence`.
///
/// The write takes effect only if the row has this `fence`, and its sequence is `sequence - 1` or `sequence`. In the
/// second case the write is a repeat. The store has to write the row again even then, because the first write may be
/// visible and yet not durable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Write {
    /// The row.
    pub key: Key,
    /// The fence that the activation has read after its claim.
    pub fence: u64,
    /// The row's sequence after this write.
    pub sequence: u64,
    /// `None` empties the row.
    pub content: Option<Content>,
    /// JSON for people who query the table. It has no zero byte, and the library never reads it.
    pub summary: Option<Arc<str>>,
    /// The row expires this long after the write. `None` means never.
    pub lifetime: Option<Duration>,
}

impl Name {
    /// `identity` is `None` for a singleton, whose row differs from that of an entity with an empty identity.
    pub(crate) fn new(kind: &str, identity: Option<&str>) -> Self {
        let mut hash = Context::new(&SHA256);
        hash.update(&(kind.len() as u64).to_be_bytes());
        hash.update(kind.as_bytes());
        hash.update(&[u8::from(identity.is_some())]);
        hash.update(identity.unwrap_or_default().as_bytes());
        let key = Key(hash.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes"));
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
