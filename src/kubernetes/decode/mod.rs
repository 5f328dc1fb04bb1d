//! Decodes the bytes of a list or a watch into objects, one object at a time and in bounded memory.
//!
//! Each object is decoded alone, so that a damaged object does not hide the other objects. We ask for protobuf, and
//! read JSON if a server or a proxy answers with JSON.

mod json;
mod listing;
mod protobuf;

use bytes::Bytes;
pub use listing::{Listing, PAGE_SIZE};
use prost::Message;
use serde::{Deserialize, de::DeserializeOwned};

/// The size limit for one object. The API server takes no request over 3 MiB, and etcd by default stores no object
/// over 1.5 MiB. This limit leaves room for such an object with every byte escaped.
pub const OBJECT_LIMIT: usize = 16 << 20;
/// The size limit for one page, which is enough for a full page of objects of 4 MiB each. A page is never held in
/// memory as a whole.
const PAGE_LIMIT: u64 = 2 << 30;
/// The size limit for everything in a page other than its items.
const ENVELOPE_LIMIT: usize = 64 << 10;

const TOO_LARGE: &str = "a page of the list is larger than any that Kubernetes sends";

/// An object that can be read from either format.
pub trait Decode: DeserializeOwned {
    const KIND: &str;

    fn from_protobuf(bytes: Bytes) -> Result<Self, String>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Protobuf,
}

impl Format {
    /// The `Accept` header that allows both.
    pub const EITHER: &str = "application/vnd.kubernetes.protobuf, application/json";

    pub fn of(content_type: &str) -> Self {
        if content_type.starts_with("application/vnd.kubernetes.protobuf") {
            Self::Protobuf
        } else {
            Self::Json
        }
    }
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    #[prost(string, tag = 2)]
    pub resource_version: String,
    #[prost(string, optional, tag = 3)]
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

/// What the server sends in place of an object when a request fails.
#[derive(Deserialize, Message)]
#[serde(default)]
pub struct Status {
    #[prost(string, tag = 3)]
    pub message: String,
    #[prost(message, optional, tag = 5)]
    pub details: Option<Details>,
    #[prost(int32, tag = 6)]
    pub code: i32,
}

#[derive(Deserialize, Message)]
pub struct Details {
    #[prost(string, optional, tag = 1)]
    pub name: Option<String>,
}

impl Status {
    /// Decodes a `Status` from either format. Returns an empty `Status` if the body is something else.
    pub fn of(body: &[u8]) -> Self {
        let unwrapped = protobuf::unwrap(Bytes::copy_from_slice(body), "Status").ok();
        unwrapped
            .map_or_else(|| serde_json::from_slice(body).ok(), |raw| Self::decode(raw).ok())
            .unwrap_or_default()
    }
}

/// One event of a watch.
#[derive(Debug, PartialEq)]
pub enum Line<T> {
    Put(T),
    Removed(T),
    Bookmark(String),
    /// The code and the message of a `Status`.
    Error(u16, String),
    Unreadable(String),
}

impl<T> Line<T> {
    fn error(status: Status) -> Self {
        Self::Error(u16::try_from(status.code).unwrap_or(0), status.message)
    }

    fn too_long() -> Self {
        Self::Unreadable(format!("it is longer than {OBJECT_LIMIT} bytes"))
    }
}

/// Cuts a watch into its events.
pub enum Lines {
    Json(json::Lines),
    Protobuf(protobuf::Frames),
}

impl Lines {
    pub fn new(format: Format) -> Self {
        match format {
            Format::Json => Self::Json(json::Lines::default()),
            Format::Protobuf => Self::Protobuf(protobuf::Frames::default()),
        }
    }

    /// Call only when `next` has returned `None`.
    pub fn feed(&mut self, chunk: Bytes) {
        match self {
            Self::Json(lines) => lines.feed(chunk),
            Self::Protobuf(frames) => frames.feed(chunk),
        }
    }

    pub fn next<T: Decode>(&mut self) -> Option<Line<T>> {
        match self {
            Self::Json(lines) => lines.next(),
            Self::Protobuf(frames) => frames.next(),
        }
    }
}

/// Cuts one page of a list into its items.
pub struct Page {
    items: Items,
    length: u64,
}

enum Items {
    Json(json::Page),
    Protobuf(protobuf::Page),
}

impl Page {
    pub fn new(format: Format) -> Self {
        let items = match format {
            Format::Json => Items::Json(json::Page::default()),
            Format::Protobuf => Items::Protobuf(protobuf::Page::default()),
        };
        Self { items, length: 0 }
    }

    pub fn feed<T: Decode>(&mut self, chunk: Bytes, into: &mut Listing<T>) -> Result<(), String> {
        self.length += chunk.len() as u64;
        match &mut self.items {
            _ if self.length > PAGE_LIMIT => Err(TOO_LARGE.into()),
            Items::Json(page) => page.feed(&chunk, into),
            Items::Protobuf(page) => page.feed(chunk, into),
        }
    }

    pub fn finish(self) -> Result<ListMeta, String> {
        let meta = match self.items {
            Items::Json(page) => page.finish(),
            Items::Protobuf(page) => page.finish(),
        };
        match meta.map_err(|fault| format!("the answer is not a whole list: {fault}"))? {
            meta if meta.resource_version.is_empty() => Err("the list has no resourceVersion".into()),
            meta => Ok(ListMeta { next: meta.next.filter(|token| !token.is_empty()), ..meta }),
        }
    }
}
