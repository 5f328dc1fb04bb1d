//! A message that waits for its actor. Its type is hidden, so that one queue serves every kind.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    Headers, Origin,
    protocol::{Addressee, Code, Head, Stamp},
    reply_to::{ReplyTo, Value},
};
use crate::time::later;

/// An envelope holds an application's value, so it must not be dropped while we hold a lock.
pub(crate) struct Envelope {
    pub message: Value,
    pub metadata: Box<Metadata>,
}

/// All of an envelope but its message.
pub(crate) struct Metadata {
    /// `None` for a cast.
    pub reply_to: Option<ReplyTo>,
    pub stamp: Option<Stamp>,
    pub headers: Headers,
    pub arrived: Instant,
    /// Roughly what the envelope takes in memory.
    pub size: usize,
    /// For a delayed cast, the time before which the actor may not get the cast.
    pub due: Option<Instant>,
    /// The cast may have been delivered: a new owner may have received it, or its handler was killed.
    pub in_doubt: bool,
    /// An actor's hook has sent the message, and may not be able to finish unless the message is accepted.
    pub is_from_actor: bool,
    /// The encoded message of a cast, kept for forwarding, because the kind's messages need not implement
    /// `Serialize` on a host.
    pub encoded: Bytes,
    /// The cast is only for the present activation, and is never forwarded.
    pub is_broadcast: bool,
    /// The message is a job that any host may do.
    pub is_movable: bool,
    /// The call has waited in an overloaded queue, and has too little time left to be begun.
    pub is_too_late: bool,
    pub origin: Option<Box<Origin>>,
}

/// An envelope that was not queued, and why. `Done` means that the queue already has the same envelope.
pub(crate) struct Refused(pub Code, pub Envelope);

impl Envelope {
    /// `message` was decoded from `bytes`.
    pub fn new(message: Value, bytes: &[u8], reply_to: Option<ReplyTo>, arrived: Instant) -> Self {
        // A copy, because the original keeps the link's whole buffer alive.
        let encoded = if reply_to.is_none() { Bytes::copy_from_slice(bytes) } else { Bytes::new() };
        let metadata = Metadata {
            reply_to,
            stamp: None,
            headers: Headers::default(),
            arrived,
            size: bytes.len() + encoded.len(),
            due: None,
            in_doubt: false,
            is_from_actor: false,
            encoded,
            is_broadcast: false,
            is_movable: false,
            is_too_late: false,
            origin: None,
        };
        Self { message, metadata: Box::new(metadata) }
    }

    /// A cast that is dropped if the present activation ends before handling it.
    pub fn broadcast(message: Value, size: usize) -> Self {
        let mut envelope = Self::new(message, &[], None, Instant::now());
        envelope.metadata.size = size;
        envelope.metadata.is_broadcast = true;
        envelope
    }

    pub fn call(&self) -> Option<&ReplyTo> {
        self.metadata.reply_to.as_ref()
    }

    /// The deadline of a call that may be refused for lack of time. `None` for a cast, a stored message, and a call that
    /// an earlier owner has accepted or may have handled.
    pub fn sheddable_until(&self) -> Option<Instant> {
        let is_new = |call: &&ReplyTo| {
            self.metadata.stamp.is_none()
                && self.metadata.origin.is_none()
                && call.once.as_ref().is_none_or(|once| !once.is_resent)
        };
        self.call().filter(is_new)?.deadline
    }

    /// The timeout of a call that a busy member may refuse as it arrives. An actor's own calls are exempt, because they finish
    /// work that has been accepted.
    pub fn timeout_of_new_work(&self) -> Option<Duration> {
        let deadline: Instant = self.sheddable_until().filter(|_| !self.metadata.is_from_actor)?;
        Some(deadline - self.metadata.arrived)
    }

    pub fn is_broadcast(&self) -> bool {
        self.metadata.is_broadcast
    }

    /// Whether a durable actor's session has read this message from the store.
    pub fn is_from_inbox(&self) -> bool {
        matches!(self.metadata.origin.as_deref(), Some(Origin::Stored { ticket: Some(_), .. }))
    }

    pub fn is_notice(&self) -> bool {
        matches!(self.metadata.origin.as_deref(), Some(Origin::Notice(_)))
    }

    /// Whether an earlier owner has sent this cast on.
    pub fn is_forwarded(&self) -> bool {
        self.metadata.stamp.is_some() && self.call().is_none()
    }

    /// Copies what the request's head says about the message.
    pub fn with_head(mut self, head: &Head<'_>) -> Self {
        let metadata = &mut *self.metadata;
        metadata.stamp = head.stamp;
        metadata.due = head.delay.filter(|_| !head.wants_reply).map(|delay| later(metadata.arrived, delay));
        metadata.headers = head.headers.clone();
        metadata.is_from_actor = head.is_from_actor;
        metadata.is_movable = matches!(head.to, Addressee::FreeWorker | Addressee::AnyWorker);
        let stored: Option<Origin> = head.message_id.map(|id| Origin::Stored { id, ticket: None });
        metadata.origin = head.notice.map(Origin::Notice).or(stored).map(Box::new);
        if let Some(reply_to) = &mut metadata.reply_to {
            reply_to.once.clone_from(&head.once);
            reply_to.is_from_store = head.message_id.is_some();
        }
        self
    }

    /// Tells the caller that its call was not begun. A cast is just dropped.
    pub fn refuse(self, code: Code) {
        self.refuse_with(code, &[]);
    }

    pub fn refuse_with(self, code: Code, detail: &[u8]) {
        let Metadata { reply_to, stamp, .. } = *self.metadata;
        if let Some(reply_to) = reply_to {
            let stamp = stamp.filter(|_| code == Code::NotHere).map(Stamp::encode);
            reply_to.respond(code, stamp.as_ref().map_or(detail, |bytes| bytes).to_vec());
        }
    }
}
