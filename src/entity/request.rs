//! A message as an entity receives it, and the way back to the caller.

use std::{fmt, sync::Arc};

use tokio::sync::oneshot;

use super::envelope::{Code, MESSAGE_LIMIT, brief};
use crate::mesh::Link;

/// A call or a cast, as an entity receives it.
///
/// Use it as the actor's message type, or implement `From<Request<M, R>>` for that type.
pub struct Request<M, R = ()> {
    message: M,
    reply: Reply<R>,
}

/// Answers one call. It may be moved to another task. If it is dropped unused, the call fails at
/// once; for a cast it does nothing.
pub struct Reply<R> {
    to: ReplyTo<R>,
    opened: bool,
}

pub(super) enum ReplyTo<R> {
    Nowhere,
    Local(oneshot::Sender<Result<R, Code>>),
    Remote(Arc<Link>, u64, fn(&R) -> Result<Vec<u8>, String>),
}

/// Never serializable, so ractor_cluster does not announce entities to every peer.
impl<M: Send + 'static, R: Send + 'static> ractor::Message for Request<M, R> {}

impl<M, R> Request<M, R> {
    pub(super) fn new(message: M, to: ReplyTo<R>) -> Self {
        Self { message, reply: Reply { to, opened: false } }
    }

    /// Takes the message back from a request that was never sent.
    pub(super) fn withdraw(mut self) -> M {
        self.reply.to = ReplyTo::Nowhere;
        self.message
    }

    /// The message, and the way to answer it. From here on the message counts as delivered.
    pub fn into_parts(mut self) -> (M, Reply<R>) {
        self.reply.opened = true;
        (self.message, self.reply)
    }
}

impl<R> Reply<R> {
    /// Sends the answer. A caller that has given up never sees it.
    pub fn send(mut self, value: R) {
        self.finish(Ok(value));
    }

    fn finish(&mut self, outcome: Result<R, Code>) {
        match std::mem::replace(&mut self.to, ReplyTo::Nowhere) {
            ReplyTo::Nowhere => {}
            ReplyTo::Local(caller) => drop(caller.send(outcome)),
            ReplyTo::Remote(link, id, encode) => match outcome.map(|value| encode(&value)) {
                Ok(Ok(bytes)) if bytes.len() > MESSAGE_LIMIT => {
                    link.respond(id, Code::ReplyTooLarge as u8, &[])
                }
                Ok(Ok(bytes)) => link.respond(id, Code::Done as u8, &bytes),
                Ok(Err(cause)) => link.respond(id, Code::BadReply as u8, brief(&cause)),
                Err(code) => link.respond(id, code as u8, &[]),
            },
        }
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        self.finish(Err(if self.opened { Code::NoReply } else { Code::Dropped }));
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
