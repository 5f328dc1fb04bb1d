//! A message as an entity receives it, and the way to answer it.

use std::{fmt, time::Duration};

use serde::Serialize;
use tokio::time::Instant;

use super::{
    letter::{Envelope, Letter},
    mailbox::Ticket,
    reply_to::{ReplyTo, Value},
};

/// A call or a cast, as an entity receives it.
///
/// Use it as the actor's message type, or implement `From<Request<M, R>>` for that type. A `From` that
/// leaves the request whole is faster than one that takes it apart.
pub struct Request<M, R = ()> {
    /// `None` once it is opened.
    sealed: Option<(Box<M>, Box<Envelope>, Ticket)>,
    hide: fn(Box<M>) -> Value,
    reply: fn(ReplyTo, R) -> usize,
}

/// Answers one call. It may be moved to another task. If it is dropped unused, the call fails at
/// once; for a cast it does nothing.
pub struct Reply<R> {
    /// `None` for a cast.
    call: Option<(ReplyTo, Ticket)>,
    reply: fn(ReplyTo, R) -> usize,
}

/// Never serializable, so ractor_cluster does not announce entities to every peer.
impl<M: Send + 'static, R: Send + 'static> ractor::Message for Request<M, R> {}

impl<M: Send + 'static, R: Serialize + Send + 'static> Request<M, R> {
    /// `None` if the message is of another type.
    pub(super) fn new(Letter { message, envelope }: Letter, ticket: Ticket) -> Option<Self> {
        let sealed = Some((message.downcast().ok()?, envelope, ticket));
        Some(Self { sealed, hide: |message| message, reply: ReplyTo::reply })
    }
}

impl<M, R> Request<M, R> {
    /// The message, and the way to answer it. From here on the message counts as delivered.
    pub fn into_parts(mut self) -> (M, Reply<R>) {
        let (message, envelope, ticket) = self.sealed.take().expect("only this and `drop` open a request");
        ticket.opened();
        (*message, Reply { call: envelope.reply_to.zip(Some(ticket)), reply: self.reply })
    }
}

impl<M, R> Drop for Request<M, R> {
    fn drop(&mut self) {
        if let Some((message, envelope, ticket)) = self.sealed.take() {
            ticket.give_back(Letter { message: (self.hide)(message), envelope });
        }
    }
}

impl<R> Reply<R> {
    /// Sends the answer. A caller that has given up never sees it.
    pub fn send(self, value: R) {
        if let Some((reply_to, ticket)) = self.call {
            ticket.replied((self.reply)(reply_to, value));
        }
    }

    /// The time until the call's deadline. `None` for a cast, and for a caller of release 1.
    pub fn time_left(&self) -> Option<Duration> {
        Some(self.call.as_ref()?.0.deadline?.saturating_duration_since(Instant::now()))
    }

    /// Whether the caller has gone: its deadline has passed, it has dropped the call, or its link has
    /// broken. Never true for a cast.
    pub fn is_abandoned(&self) -> bool {
        self.call.as_ref().is_some_and(|(reply_to, _)| reply_to.is_abandoned())
    }
}

impl<M, R> fmt::Debug for Request<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
