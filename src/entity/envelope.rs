//! The requests and responses of calls. `docs/record.md` describes the format.

use bytes::{Buf, BufMut};

/// For a reply, and for a message together with its kind and identity.
pub(super) const MESSAGE_LIMIT: usize = 4 << 20;

const WANTS_REPLY: u8 = 1;
const SINGLETON: u8 = 2;

/// What comes before the encoded message in a request.
#[derive(Debug, PartialEq)]
pub(crate) struct Head<'a> {
    pub wants_reply: bool,
    pub singleton: bool,
    pub kind: &'a str,
    pub identity: &'a str,
}

impl<'a> Head<'a> {
    pub fn encode(&self, message: &[u8]) -> Vec<u8> {
        let mut bytes: Vec<u8> =
            Vec::with_capacity(9 + self.kind.len() + self.identity.len() + message.len());
        bytes.put_u8(u8::from(self.wants_reply) * WANTS_REPLY + u8::from(self.singleton) * SINGLETON);
        for text in [self.kind, self.identity] {
            bytes.put_u32(text.len() as u32);
            bytes.put_slice(text.as_bytes());
        }
        bytes.put_slice(message);
        bytes
    }

    /// Also returns the encoded message.
    pub fn decode(mut bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let flags = bytes.try_get_u8().ok()?;
        let mut text = || {
            let length = bytes.try_get_u32().ok()? as usize;
            str::from_utf8(bytes.split_off(..length)?).ok()
        };
        let (kind, identity) = (text()?, text()?);
        Some((
            Self { wants_reply: flags & WANTS_REPLY != 0, singleton: flags & SINGLETON != 0, kind, identity },
            bytes,
        ))
    }
}

/// The first byte of a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Code {
    /// The reply follows; for a cast, the message is in the mailbox.
    Done = 0,
    /// The entity cannot run here now. Look up its owner again.
    NotHere = 1,
    NoSuchKind = 2,
    Overloaded = 3,
    BadMessage = 4,
    /// The entity could not start, or stopped before it came to the message.
    Dropped = 5,
    NoReply = 6,
    ReplyTooLarge = 7,
    BadReply = 8,
}

impl Code {
    /// A code of a later version says nothing sure about the message.
    pub(super) fn from_byte(byte: u8) -> Self {
        use Code::*;
        let known =
            [Done, NotHere, NoSuchKind, Overloaded, BadMessage, Dropped, NoReply, ReplyTooLarge, BadReply];
        known.get(usize::from(byte)).copied().unwrap_or(NoReply)
    }
}

/// The start of a cause, for a response. The whole of it can quote the whole message.
pub(super) fn brief(cause: &str) -> &[u8] {
    &cause.as_bytes()[..cause.len().min(1024)]
}

#[cfg(test)]
mod tests;
