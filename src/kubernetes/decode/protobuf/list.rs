//! Cuts a page of a list into its items.
//!
//! The page is an envelope, whose field 1 names the kind and whose field 2 is the list. In the list, field 1 is the
//! metadata, and each field 2 is an item. prost would need the whole page in memory, so this file reads these two
//! levels itself.

use bytes::{Buf, Bytes};
use prost::decode_length_delimiter as varint;

use super::{
    super::{Decode, ENVELOPE_LIMIT, ListMeta, Listing, TOO_LARGE},
    MAGIC, Pieces, TypeMeta, decode,
};

/// In protobuf, a key holds a field's number and its wire type. `FIRST` and `SECOND` are the keys of the
/// length-delimited fields 1 and 2.
const FIRST: usize = 1 << 3 | WITH_LENGTH;
const SECOND: usize = 2 << 3 | WITH_LENGTH;
const WITH_LENGTH: usize = 2;
const NUMBER: usize = 0;
const LONGEST_VARINT: usize = 10;
const DAMAGED: &str = "the list has a damaged field";

#[derive(Default)]
pub struct Page {
    pieces: Pieces,
    has_magic: bool,
    has_kind: bool,
    /// The bytes that have arrived so far of the next field's head, which is its key and its length.
    head: Vec<u8>,
    /// The field that is being read, and its length.
    field: Option<(Field, usize)>,
    /// How many bytes of the list come after that field. `None` until the list has begun.
    left: Option<usize>,
    /// How many bytes of the page so far were not part of an item.
    overhead: usize,
    meta: ListMeta,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Kind,
    Meta,
    Item,
    Other,
}

impl Page {
    pub fn feed<T: Decode>(&mut self, chunk: Bytes, into: &mut Listing<T>) -> Result<(), String> {
        self.pieces.chunk = chunk;
        if !self.has_magic {
            let Some(magic) = self.pieces.take(MAGIC.len()) else { return Ok(()) };
            self.has_magic = (magic == MAGIC).then_some(true).ok_or("the answer is not protobuf")?;
        }
        loop {
            while self.field.is_none() && !self.pieces.chunk.is_empty() {
                self.head.push(self.pieces.chunk.get_u8());
                self.read_head()?;
            }
            let Some((field, length)) = self.field else { return Ok(()) };
            let Some(body) = self.pieces.take(length) else { return Ok(()) };
            self.field = None;
            match field {
                Field::Kind => {
                    self.has_kind =
                        decode::<TypeMeta>(body)?.kind.strip_suffix(b"List") == Some(T::KIND.as_bytes());
                }
                Field::Meta => self.meta = decode(body)?,
                Field::Item => into.add(&body, || T::from_protobuf(body.clone()), name_of)?,
                Field::Other => {}
            }
        }
    }

    /// Begins the next field, if its head is whole.
    fn read_head(&mut self) -> Result<(), String> {
        if self.head.iter().filter(|byte| **byte < 0x80).count() < 2 && self.head.len() < 2 * LONGEST_VARINT {
            return Ok(());
        }
        let mut head = &self.head[..];
        let (key, value) = varint(&mut head).ok().zip(varint(&mut head).ok()).ok_or(DAMAGED)?;
        let head_length = self.head.drain(..).len();
        let (field, length) = match (self.left, key) {
            (None, FIRST) => (Field::Kind, value),
            (None, SECOND) => {
                self.left = Some(value);
                return Ok(());
            }
            (Some(1..), FIRST) => (Field::Meta, value),
            (Some(1..), SECOND) => (Field::Item, value),
            _ if key & 7 == WITH_LENGTH => (Field::Other, value),
            _ if key & 7 == NUMBER => (Field::Other, 0),
            _ => return Err(DAMAGED.into()),
        };
        let size = length.saturating_add(head_length);
        if let Some(left @ 1..) = self.left {
            self.left = Some(left.checked_sub(size).ok_or(DAMAGED)?);
        }
        self.overhead = self.overhead.saturating_add(if field == Field::Item { 0 } else { size });
        self.field = Some((field, length));
        if self.overhead > ENVELOPE_LIMIT { Err(TOO_LARGE.into()) } else { Ok(()) }
    }

    pub fn finish(self) -> Result<ListMeta, String> {
        let is_whole = self.left == Some(0) && self.field.is_none() && self.head.is_empty();
        if !self.has_kind {
            Err("it is of another kind".into())
        } else if is_whole {
            Ok(self.meta)
        } else {
            Err("it is cut short".into())
        }
    }
}

/// The name of a damaged object. The name is the first field of the metadata, which is the object's first field. So
/// even an object that is cut short has its name.
fn name_of(mut item: &[u8]) -> Option<String> {
    let mut enter =
        || varint(&mut item).ok().filter(|key| *key == FIRST).and_then(|_| varint(&mut item).ok());
    let length = enter().and_then(|_| enter())?;
    str::from_utf8(item.get(..length)?).ok().filter(|name| !name.is_empty()).map(String::from)
}
