//! Puts a request into the mailbox of its actor, whether it came typed or encoded.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use ractor::{ActorStatus, Message};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Code, Request,
    envelope::{Head, brief},
    request::ReplyTo,
};
use crate::{
    mesh::{Link, wire},
    runtime::Mailbox,
};

/// Messages that may wait for one actor.
const MAILBOX_LIMIT: usize = 1024;

/// Finds the mailbox of an identity, and starts its actor if need be.
type Find = dyn Fn(&str) -> Result<Arc<Mailbox>, Code> + Send + Sync;

/// The way into the actors of one kind.
pub(crate) struct Dispatcher<M, R> {
    find: Box<Find>,
    /// Converts a request into the actor's own type of message, and sends it. Returns whether it did.
    send: fn(&Mailbox, Request<M, R>) -> bool,
}

/// A [`Dispatcher`] whose types are hidden. A local caller downcasts it.
pub(crate) trait AnyDispatcher: Any + Send + Sync {
    /// Delivers a peer's request, and sees that it gets exactly one response.
    fn dispatch_encoded(&self, head: &Head<'_>, message: &[u8], link: &Arc<Link>, id: u64);
}

impl<M, R> Dispatcher<M, R> {
    /// `T` is the actor's own type of message.
    pub fn new<T: Message + From<Request<M, R>>>(
        find: impl Fn(&str) -> Result<Arc<Mailbox>, Code> + Send + Sync + 'static,
    ) -> Self {
        Self {
            find: Box::new(find),
            send: |mailbox, request| mailbox.actor.send_message(T::from(request)).is_ok(),
        }
    }

    /// Takes the request if it can be delivered to the identity, and otherwise leaves it.
    pub(super) fn dispatch(&self, identity: &str, request: &mut Option<Request<M, R>>) -> Result<(), Code> {
        let mailbox = (self.find)(identity)?;
        if mailbox.actor.get_status() >= ActorStatus::Draining {
            return Err(Code::NotHere);
        }
        let one_more = |waiting: usize| (waiting < MAILBOX_LIMIT).then_some(waiting + 1);
        mailbox.waiting.fetch_update(Relaxed, Relaxed, one_more).map_err(|_| Code::Overloaded)?;
        let send = || request.take().is_some_and(|request| (self.send)(&mailbox, request));
        // The conversion is the application's, and its panic must not end a link.
        let code = match catch_unwind(AssertUnwindSafe(send)) {
            Ok(true) => return Ok(()),
            Ok(false) => Code::Dropped,
            Err(_) => Code::NoReply,
        };
        let _ = mailbox.waiting.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_sub(1));
        Err(code)
    }
}

impl<M: DeserializeOwned + 'static, R: Serialize + 'static> AnyDispatcher for Dispatcher<M, R> {
    fn dispatch_encoded(&self, head: &Head<'_>, message: &[u8], link: &Arc<Link>, id: u64) {
        let message: M = match wire::decode(message) {
            Ok(message) => message,
            Err(cause) => return link.respond(id, Code::BadMessage as u8, brief(&cause)),
        };
        let to =
            if head.wants_reply { ReplyTo::Remote(link.clone(), id, wire::encode) } else { ReplyTo::Nowhere };
        let mut request = Some(Request::new(message, to));
        let code = self.dispatch(head.identity, &mut request).err().unwrap_or(Code::Done);
        // A call that was taken is answered through its `Reply`.
        if request.map(Request::withdraw).is_some() || !head.wants_reply {
            link.respond(id, code as u8, &[]);
        }
    }
}
