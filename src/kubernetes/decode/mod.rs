//! Bytes of a list or a watch in, objects out, one at a time and in bounded memory.
//!
//! Each object is decoded alone, so that a bad one hides no other.

mod list;
mod watch;

use std::sync::LazyLock;

pub use list::{Listing, PAGE_SIZE, Page};
use memchr::memmem::Finder;
use serde::{Deserialize, de::DeserializeOwned};
pub use watch::{Line, Lines};

/// The API server takes no request over 3 MiB, and etcd by default stores no object over 1.5 MiB.
/// This leaves room for such an object with every byte escaped.
pub const OBJECT_LIMIT: usize = 16 << 20;
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

/// Two fifths of a pod are its managed fields. Finding their ends is much quicker than skipping them,
/// and is safe because a quote inside a string is always escaped.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    static START: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#","managedFields":["#));
    static END: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#"]},"spec":{"#));
    let trimmed = START.find(bytes).and_then(|start| {
        let end = start + END.find(&bytes[start..])? + 1;
        serde_json::from_str(str::from_utf8(&[&bytes[..start], &bytes[end..]].concat()).ok()?).ok()
    });
    trimmed.map_or_else(|| serde_json::from_slice(bytes), Ok)
}

#[cfg(test)]
mod tests;
