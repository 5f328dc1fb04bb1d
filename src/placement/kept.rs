//! What a host says in its record about the placement of one kind.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Group;

/// The most keys that one record lists, for all its kinds together. They take 24 KiB.
#[cfg(feature = "cluster")]
pub(crate) const MOST_KEPT: usize = 2048;
/// A listed key has its first 48 bits, as hex digits.
const DIGITS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KindPlacement {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    #[serde(default, skip_serializing_if = "KeptKeys::is_empty")]
    pub kept: KeptKeys,
}

/// The short keys of the identities that a host was given to keep running, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct KeptKeys(Arc<[u64]>);

/// The part of a key that records and pins have.
pub(super) fn shorten(key: u64) -> u64 {
    key >> (64 - 4 * DIGITS)
}

impl KeptKeys {
    #[cfg(any(test, feature = "cluster"))]
    pub fn new(keys: impl IntoIterator<Item = u64>) -> Self {
        Self::sorted(keys.into_iter().map(shorten).collect())
    }

    fn sorted(mut short_keys: Vec<u64>) -> Self {
        short_keys.sort_unstable();
        short_keys.dedup();
        Self(short_keys.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn short_keys(&self) -> &[u64] {
        &self.0
    }
}

impl From<KeptKeys> for String {
    fn from(keys: KeptKeys) -> Self {
        keys.0.iter().map(|key| format!("{key:0DIGITS$x}")).collect()
    }
}

impl TryFrom<String> for KeptKeys {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = |digits: &[u8]| {
            let digits: &str = str::from_utf8(digits).ok().filter(|digits| digits.len() == DIGITS)?;
            u64::from_str_radix(digits, 16).ok()
        };
        let short_keys: Option<Vec<u64>> = text.as_bytes().chunks(DIGITS).map(parse).collect();
        short_keys.map(Self::sorted).ok_or("`kept` is not a row of keys with 12 hex digits each")
    }
}
