//! Puts the pieces from a link together again. It reads no clock and does no I/O.

use std::collections::HashMap;

use super::{
    budget::Reservation,
    loss::Loss,
    message::{Content, Head, Stream},
};

/// The messages of which only some pieces have come. Each stream has at most one.
#[derive(Default)]
pub(super) struct Assembler(HashMap<Stream, Partial>);

struct Partial {
    head: Head,
    missing: usize,
    /// The pieces of a message that was refused are counted, and not kept.
    payload: Result<(Vec<u8>, Reservation), Loss>,
}

/// A message whose last piece has come.
pub(super) struct Arrived {
    pub head: Head,
    pub content: Result<(Content, Reservation), Loss>,
}

impl Assembler {
    /// `room` is the room for the whole message, or the reason to refuse the message.
    pub fn first(&mut self, head: Head, bytes: &[u8], room: Result<Reservation, Loss>) -> Option<Arrived> {
        let payload = room.map(|room| (Vec::with_capacity(head.length), room));
        self.add(Partial { head, missing: head.length, payload }, bytes)
    }

    pub fn more(&mut self, stream: Stream, bytes: &[u8]) -> Option<Arrived> {
        let partial: Partial = self.0.remove(&stream)?;
        self.add(partial, bytes)
    }

    /// A message with more bytes than its head gives is malformed, and is forgotten.
    fn add(&mut self, mut partial: Partial, bytes: &[u8]) -> Option<Arrived> {
        partial.missing = partial.missing.checked_sub(bytes.len())?;
        if let Ok((payload, _)) = &mut partial.payload {
            payload.extend_from_slice(bytes);
        }
        if partial.missing > 0 {
            self.0.insert(partial.head.stream(), partial);
            return None;
        }
        let Partial { head, payload, .. } = partial;
        Some(Arrived {
            head,
            content: payload.map(|(payload, room)| (Content::from_payload(&head, payload), room)),
        })
    }
}
