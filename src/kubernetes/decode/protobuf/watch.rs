//! Cuts a watch into frames. Each frame is a length in 4 bytes, followed by one event.

use bytes::{Buf, Bytes};
use prost::Message;

use super::{
    super::{Decode, Line, OBJECT_LIMIT},
    Pieces, decode, unwrap,
};

#[derive(Message)]
struct Event {
    #[prost(bytes = "bytes", tag = 1)]
    r#type: Bytes,
    #[prost(message, required, tag = 2)]
    object: Embedded,
}

#[derive(Message)]
struct Embedded {
    #[prost(bytes = "bytes", tag = 1)]
    raw: Bytes,
}

#[derive(Message)]
struct Bookmark {
    #[prost(message, required, tag = 1)]
    metadata: Version,
}

#[derive(Message)]
struct Version {
    #[prost(string, tag = 6)]
    resource_version: String,
}

#[derive(Default)]
pub struct Frames {
    pieces: Pieces,
    /// The length of the frame that is being read.
    length: Option<usize>,
}

impl Frames {
    pub fn feed(&mut self, chunk: Bytes) {
        self.pieces.chunk = chunk;
    }

    pub fn next<T: Decode>(&mut self) -> Option<Line<T>> {
        if self.length.is_none() {
            self.length = Some(self.pieces.take(4)?.get_u32() as usize);
            // Such a length is probably damage, and then the frame would never end. So report it at once.
            if self.length >= Some(OBJECT_LIMIT) {
                return Some(Line::too_long());
            }
        }
        let frame = self.pieces.take(self.length?)?;
        if self.length.take() >= Some(OBJECT_LIMIT) {
            self.next()
        } else {
            Some(line(frame).unwrap_or_else(Line::Unreadable))
        }
    }
}

fn line<T: Decode>(frame: Bytes) -> Result<Line<T>, String> {
    let Event { r#type, object: Embedded { raw } } = decode(frame)?;
    match &r#type[..] {
        b"ADDED" | b"MODIFIED" => T::from_protobuf(unwrap(raw, T::KIND)?).map(Line::Put),
        b"DELETED" => T::from_protobuf(unwrap(raw, T::KIND)?).map(Line::Removed),
        b"ERROR" => decode(unwrap(raw, "Status")?).map(Line::error),
        b"BOOKMARK" => match decode::<Bookmark>(unwrap(raw, T::KIND)?)?.metadata.resource_version {
            version if version.is_empty() => Err("the bookmark has no resourceVersion".into()),
            version => Ok(Line::Bookmark(version)),
        },
        _ => Err("the event is of no known type".into()),
    }
}
