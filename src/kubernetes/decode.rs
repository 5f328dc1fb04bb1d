//! Bytes of a list or a watch in, objects out, one at a time and in bounded memory.
//!
//! Each object is decoded alone, so that a bad one hides no other.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, de::DeserializeOwned};

/// The API server takes no request over 3 MiB, and etcd by default stores no object over 1.5 MiB.
/// This leaves room for such an object with every byte escaped.
pub const OBJECT_LIMIT: usize = 16 << 20;
/// The number of objects asked for in one page.
pub const PAGE_SIZE: usize = 500;
/// A full page of objects of 4 MiB each. A page is never held whole.
const PAGE_LIMIT: u64 = 2 << 30;
/// What a page may hold besides its items.
const ENVELOPE_LIMIT: usize = 64 << 10;
/// How far to look for the start of the next item.
const LOOKAHEAD: usize = 64 << 10;
/// Kubernetes supports 150,000 pods in a cluster.
const LIST_LIMIT: usize = 200_000;

const TOO_LARGE: &str = "a page of the list is larger than any that Kubernetes sends";

/// One line of a watch.
#[derive(Debug, PartialEq)]
pub enum Line<T> {
    Put(T),
    Removed(T),
    Bookmark(String),
    /// The code and the message of a `Status`.
    Error(u16, String),
    Unreadable(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

/// Cuts a watch into lines.
#[derive(Default)]
pub struct Lines {
    chunk: bytes::Bytes,
    partial: Vec<u8>,
    /// Inside a line that was too long.
    skipping: bool,
}

impl Lines {
    /// Call only when `next` has returned `None`.
    pub fn feed(&mut self, chunk: bytes::Bytes) {
        self.chunk = chunk;
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Option<Line<T>> {
        while !self.chunk.is_empty() {
            let end = memchr::memchr(b'\n', &self.chunk);
            let piece = self.chunk.split_to(end.map_or(self.chunk.len(), |end| end + 1));
            if self.skipping {
                self.skipping = end.is_none();
            } else if self.partial.len() + piece.len() > OBJECT_LIMIT {
                (self.partial, self.skipping) = (Vec::new(), end.is_none());
                return Some(Line::Unreadable(format!("it is longer than {OBJECT_LIMIT} bytes")));
            } else if end.is_none() {
                self.partial.extend_from_slice(&piece);
            } else if !self.partial.is_empty() {
                self.partial.extend_from_slice(&piece);
                return Some(line(&std::mem::take(&mut self.partial)));
            } else if !piece.trim_ascii().is_empty() {
                return Some(line(&piece));
            }
        }
        None
    }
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

fn line<T: DeserializeOwned>(bytes: &[u8]) -> Line<T> {
    #[derive(Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    enum Type {
        Added,
        Modified,
        Deleted,
        Bookmark,
        Error,
    }
    #[derive(Deserialize)]
    struct Event<O> {
        r#type: Type,
        object: O,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Other {
        metadata: ListMeta,
        code: u16,
        message: String,
    }

    let fault = match parse(bytes) {
        Ok(Event { r#type: Type::Added | Type::Modified, object }) => return Line::Put(object),
        Ok(Event { r#type: Type::Deleted, object }) => return Line::Removed(object),
        Ok(_) => "its object is not what its type says".into(),
        Err(error) => error.to_string(),
    };
    match serde_json::from_slice::<Event<Other>>(bytes) {
        Ok(Event { r#type: Type::Error, object }) => Line::Error(object.code, object.message),
        Ok(Event { r#type: Type::Bookmark, object }) if !object.metadata.resource_version.is_empty() => {
            Line::Bookmark(object.metadata.resource_version)
        }
        _ => Line::Unreadable(fault),
    }
}

/// The objects of a list, from all its pages.
pub struct Listing<T> {
    pub objects: Vec<T>,
    /// The names of the objects that could not be read.
    pub unreadable: Vec<String>,
    /// How many could not even be named.
    pub nameless: usize,
    /// Why the first of either could not be read.
    pub fault: Option<String>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { objects: Vec::new(), unreadable: Vec::new(), nameless: 0, fault: None }
    }
}

impl<T: DeserializeOwned> Listing<T> {
    fn is_full(&self) -> bool {
        self.objects.len() + self.unreadable.len() + self.nameless >= LIST_LIMIT
    }

    fn add(&mut self, item: &[u8]) -> Result<(), String> {
        let fault = match parse(item) {
            _ if self.is_full() => {
                return Err(format!("the list has more than {LIST_LIMIT} objects"));
            }
            _ if item.trim_ascii().is_empty() => return Ok(()),
            _ if item.len() >= OBJECT_LIMIT => format!("it is longer than {OBJECT_LIMIT} bytes"),
            Ok(object) => {
                self.objects.push(object);
                return Ok(());
            }
            Err(error) => error.to_string(),
        };
        self.fault.get_or_insert(fault);
        match name_of(item) {
            Some(name) => self.unreadable.push(name),
            None => self.nameless += 1,
        }
        Ok(())
    }
}

/// The name of a damaged object. The server writes it first, so it survives in one that is cut short.
fn name_of(item: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        metadata: Name,
    }
    #[derive(Deserialize)]
    struct Name {
        name: String,
    }
    const START: &[u8] = br#""metadata":{"name":"#;

    serde_json::from_slice(item).ok().map(|named: Named| named.metadata.name).or_else(|| {
        let rest = &item[memchr::memmem::find(item, START)? + START.len()..];
        serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok()
    })
}

/// Cuts one page of a list into its items.
///
/// It first guesses where an item ends, which is right if what comes before is a whole object.
/// Where that fails, it counts the brackets outside strings.
#[derive(Default)]
pub struct Page {
    unread: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
    in_items: bool,
    /// The present item, up to the limit.
    item: Vec<u8>,
    /// The page without its items.
    envelope: Vec<u8>,
    length: u64,
}

impl Page {
    pub fn feed<T: DeserializeOwned>(&mut self, chunk: &[u8], into: &mut Listing<T>) -> Result<(), String> {
        self.length += chunk.len() as u64;
        self.unread.extend_from_slice(chunk);
        self.read(LOOKAHEAD, into)
    }

    /// Leaves up to `patience` bytes unread, if more of them could allow a guess.
    fn read<T: DeserializeOwned>(&mut self, patience: usize, into: &mut Listing<T>) -> Result<(), String> {
        static NEXT: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#"},{"metadata":{"#));
        let (mut unread, mut done) = (std::mem::take(&mut self.unread), 0);
        while let rest @ [_, ..] = &unread[done..] {
            if self.in_items && self.item.is_empty() && !into.is_full() {
                let end = NEXT.find(&rest[..rest.len().min(LOOKAHEAD)]).map(|end| end + 1);
                if let Some((end, Ok(object))) = end.map(|end| (end, parse(&rest[..end]))) {
                    into.objects.push(object);
                    done += end + 1;
                    continue;
                } else if end.is_none() && rest.len() < patience {
                    break;
                }
            }
            done += self.count(rest, into)?;
        }
        unread.drain(..done);
        self.unread = unread;
        if self.length > PAGE_LIMIT { Err(TOO_LARGE.into()) } else { Ok(()) }
    }

    /// Reads up to the next end of an item, or start of the items. Returns how many bytes that was.
    fn count<T: DeserializeOwned>(&mut self, bytes: &[u8], into: &mut Listing<T>) -> Result<usize, String> {
        let (piece, rest) = bytes.split_at(self.scan(bytes).unwrap_or(bytes.len()));
        if self.in_items {
            self.item.extend_from_slice(&piece[..piece.len().min(OBJECT_LIMIT - self.item.len())]);
        } else if self.envelope.len() + piece.len() <= ENVELOPE_LIMIT {
            self.envelope.extend_from_slice(piece);
        } else {
            return Err(TOO_LARGE.into());
        }
        let Some(&mark) = rest.first() else { return Ok(piece.len()) };
        if self.in_items {
            into.add(&std::mem::take(&mut self.item))?;
            self.in_items = mark == b',';
            self.envelope.extend((!self.in_items).then_some(mark));
        } else {
            let key = self.envelope.trim_ascii_end().strip_suffix(b":").unwrap_or_default();
            self.in_items = mark == b'[' && key.trim_ascii_end().ends_with(br#""items""#);
            self.envelope.push(mark);
        }
        Ok(piece.len() + 1)
    }

    /// Advances to the next bracket or comma that belongs to a list directly in the page.
    fn scan(&mut self, chunk: &[u8]) -> Option<usize> {
        for (index, &byte) in chunk.iter().enumerate() {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            let level = match byte {
                b'"' => {
                    self.in_string = true;
                    continue;
                }
                b'{' | b'[' => {
                    self.depth += 1;
                    self.depth
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.depth + 1
                }
                b',' => self.depth,
                _ => continue,
            };
            if level == 2 {
                return Some(index);
            }
        }
        None
    }

    pub fn finish<T: DeserializeOwned>(mut self, into: &mut Listing<T>) -> Result<ListMeta, String> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
            /// Demanded, so that no other object passes for an empty list.
            #[serde(rename = "items", deserialize_with = "Option::deserialize")]
            _items: Option<[(); 0]>,
        }

        self.read(0, into)?;
        match serde_json::from_slice::<Envelope>(&self.envelope) {
            Ok(Envelope { metadata, .. }) if !metadata.resource_version.is_empty() => Ok(metadata),
            Ok(_) => Err("the list has no resourceVersion".into()),
            Err(error) => Err(format!("the answer is not a whole list: {error}")),
        }
    }
}

#[cfg(test)]
mod tests;
