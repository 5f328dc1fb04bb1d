//! A message that waits for its actor. Its type is hidden, so that one queue serves every kind.

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    Headers,
    protocol::{Code, Head, Stamp},
    reply_to::{ReplyTo, Value},
};

/// A letter holds an application's value, so it must not be dropped while we hold a lock.
pub(super) struct Letter {
    pub message: Value,
    pub envelope: Box<Envelope>,
}

pub(super) struct Envelope {
    /// `None` for a cast.
    pub reply_to: Option<ReplyTo>,
    pub stamp: Option<Stamp>,
    pub headers: Headers,
    pub arrived: Instant,
    /// Roughly what the letter takes in memory.
    pub size: usize,
    /// The cast was forwarded to a new owner, which may have received it.
    pub in_doubt: bool,
    /// For a cast to a singleton: the singleton is waiting for the cast's sender.
    pub is_awaited: bool,
    /// The encoded message of a cast, kept for forwarding, because the kind's messages need not implement
    /// `Serialize` on a host.
    pub encoded: Bytes,
    /// The cast is only for the present activation, and is never forwarded.
    is_fleeting: bool,
}

/// A letter that was not queued, and why. `Done` means that the queue already has the same letter.
pub(super) struct Refused(pub Code, pub Letter);

impl Letter {
    /// `message` was decoded from `bytes`.
    pub fn new(message: Value, bytes: &[u8], reply_to: Option<ReplyTo>, arrived: Instant) -> Self {
        // A copy, because the original keeps the link's whole buffer alive.
        let encoded = if reply_to.is_none() { Bytes::copy_from_slice(bytes) } else { Bytes::new() };
        let envelope = Envelope {
            reply_to,
            stamp: None,
            headers: Headers::default(),
            arrived,
            size: bytes.len() + encoded.len(),
            in_doubt: false,
            is_awaited: false,
            encoded,
            is_fleeting: false,
        };
        Self { message, envelope: Box::new(envelope) }
    }

    /// A cast that is dropped if the present activation ends before handling it.
    pub fn fleeting(message: Value, size: usize) -> Self {
        let mut letter = Self::new(message, &[], None, Instant::now());
        letter.envelope.size = size;
        letter.envelope.is_fleeting = true;
        letter
    }

    pub fn call(&self) -> Option<&ReplyTo> {
        self.envelope.reply_to.as_ref()
    }

    pub fn is_fleeting(&self) -> bool {
        self.envelope.is_fleeting
    }

    /// Copies the stamp and the headers from the request's head, and notes whether the head has a chain.
    pub fn headed(mut self, head: &Head<'_>) -> Self {
        let envelope = &mut *self.envelope;
        envelope.stamp = head.stamp;
        envelope.headers = head.headers.clone();
        envelope.is_awaited = !head.chain.is_empty();
        self
    }

    /// Tells the caller that its call was not begun. A cast is just dropped.
    pub fn refuse(self, code: Code) {
        self.refuse_with(code, &[]);
    }

    pub fn refuse_with(self, code: Code, detail: &[u8]) {
        let Envelope { reply_to, stamp, .. } = *self.envelope;
        if let Some(reply_to) = reply_to {
            let stamp = stamp.filter(|_| code == Code::NotHere).map(Stamp::encode);
            reply_to.respond(code, stamp.as_ref().map_or(detail, |bytes| bytes).to_vec());
        }
    }
}
