//! A message as an entity receives it, and the way back to the caller.

use std::{fmt, sync::Arc};

use tokio::sync::oneshot;

use super::envelope::{MESSAGE_LIMIT, Status};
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
    back: Back<R>,
    opened: bool,
}

pub(super) enum Back<R> {
    Nowhere,
    Local(oneshot::Sender<Result<R, Status>>),
    Remote(Arc<Link>, u64, fn(&R) -> Result<Vec<u8>, String>),
}

/// Never serializable, so ractor_cluster does not announce entities to every peer.
impl<M: Send + 'static, R: Send + 'static> ractor::Message for Request<M, R> {}

impl<M, R> Request<M, R> {
    pub(super) fn new(message: M, back: Back<R>) -> Self {
        Self { message, reply: Reply { back, opened: false } }
    }

    /// Takes the message back from a request that was never sent.
    pub(super) fn withdraw(mut self) -> M {
        self.reply.back = Back::Nowhere;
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

    fn finish(&mut self, outcome: Result<R, Status>) {
        match std::mem::replace(&mut self.back, Back::Nowhere) {
            Back::Nowhere => {}
            Back::Local(caller) => drop(caller.send(outcome)),
            Back::Remote(link, id, encode) => match outcome.map(|value| encode(&value)) {
                Ok(Ok(bytes)) if bytes.len() > MESSAGE_LIMIT => {
                    link.respond(id, Status::ReplyTooLarge as u8, &[])
                }
                Ok(Ok(bytes)) => link.respond(id, Status::Done as u8, &bytes),
                Ok(Err(cause)) => link.respond(id, Status::BadReply as u8, super::door::brief(&cause)),
                Err(status) => link.respond(id, status as u8, &[]),
            },
        }
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        self.finish(Err(if self.opened { Status::NoReply } else { Status::Dropped }));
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
