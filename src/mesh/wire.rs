//! Frames. `docs/record.md` describes the format.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub(crate) const HELLO: u8 = 1;
pub(crate) const PROOF: u8 = 2;
pub(crate) const ACCEPT: u8 = 3;
pub(crate) const REFUSE: u8 = 4;
pub(crate) const HEARTBEAT: u8 = 5;
pub(crate) const FAREWELL: u8 = 6;
pub(crate) const REMOTE: u8 = 7;
pub(crate) const REQUEST: u8 = 8;
pub(crate) const RESPONSE: u8 = 9;
pub(crate) const CONTROL: u8 = 10;
pub(crate) const DISOWN: u8 = 11;
pub(crate) const PART: u8 = 12;
pub(crate) const WITHDRAW: u8 = 13;
pub(crate) const TOPIC: u8 = 14;
pub(crate) const KEY: u8 = 15;
/// A frame with a higher tag comes from a later release, and is skipped.
pub(crate) const LAST_TAG: u8 = KEY;

/// A length of four bytes, then a tag.
pub(super) const HEADER: usize = 5;
const FRAME_LIMIT: usize = 8 << 20;

pub(super) fn put_frame(into: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    into.reserve(HEADER + length);
    put_header(into, tag, length);
    parts.iter().for_each(|part| into.put_slice(part));
}

pub(super) fn put_header(into: &mut BytesMut, tag: u8, length: usize) {
    into.put_u32(length as u32);
    into.put_u8(tag);
}

/// The tag of the first frame and the length of its body, if its header has arrived.
pub(super) fn read_header(from: &[u8]) -> io::Result<Option<(u8, usize)>> {
    let Some(mut header) = from.get(..HEADER) else { return Ok(None) };
    let length = header.get_u32() as usize;
    if length > FRAME_LIMIT {
        return Err(invalid("the peer sent a frame that is too large"));
    }
    Ok(Some((header.get_u8(), length)))
}

/// Takes a frame's tag and body off the front, if the whole frame has arrived.
pub(super) fn take_frame(from: &mut BytesMut) -> io::Result<Option<(u8, Bytes)>> {
    let Some((tag, length)) = read_header(from)?.filter(|(_, length)| HEADER + length <= from.len()) else {
        return Ok(None);
    };
    from.advance(HEADER);
    Ok(Some((tag, from.split_to(length).freeze())))
}

/// Appends a text to a frame's body: first its length, then its bytes.
pub(crate) fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.put_u32(text.len() as u32);
    bytes.put_slice(text.as_bytes());
}

pub(crate) fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = bytes.try_get_u32().ok()? as usize;
    str::from_utf8(bytes.split_off(..length)?).ok()
}

pub(super) fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

#[cfg(test)]
mod tests;
