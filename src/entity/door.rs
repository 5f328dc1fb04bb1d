//! The way into the actors of one kind, for typed messages and for encoded ones.

use std::{
    any::Any,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use ractor::{ActorCell, ActorStatus, Message};
use serde::{Serialize, de::DeserializeOwned};

use super::{Request, envelope::Status, request::Back};
use crate::{
    mesh::{Link, wire},
    provider::guard::Load,
};

/// Messages that may wait for one actor.
const MAILBOX_LIMIT: usize = 1024;

/// Takes the request if it can be delivered to the identity, and otherwise leaves it.
type Deliver<M, R> = dyn Fn(&str, &mut Option<Request<M, R>>) -> Result<(), Status> + Send + Sync;

pub(crate) struct Inlet<M, R>(pub Box<Deliver<M, R>>);

/// An [`Inlet`] whose types are hidden. A local caller downcasts it.
pub(crate) trait Door: Any + Send + Sync {
    /// Delivers a peer's request, and sees that it gets exactly one response.
    fn enter(&self, identity: &str, message: &[u8], wants_reply: bool, link: &Arc<Link>, id: u64);
}

impl<M: DeserializeOwned + 'static, R: Serialize + 'static> Door for Inlet<M, R> {
    fn enter(&self, identity: &str, message: &[u8], wants_reply: bool, link: &Arc<Link>, id: u64) {
        let message: M = match wire::decode(message) {
            Ok(message) => message,
            Err(cause) => return link.respond(id, Status::BadMessage as u8, brief(&cause)),
        };
        let back = if wants_reply { Back::Remote(link.clone(), id, wire::encode) } else { Back::Nowhere };
        let mut request = Some(Request::new(message, back));
        let status = (self.0)(identity, &mut request).err().unwrap_or(Status::Done);
        if request.map(Request::withdraw).is_some() || !wants_reply {
            link.respond(id, status as u8, &[]);
        }
    }
}

/// A cause can quote the whole message.
pub(super) fn brief(cause: &str) -> &[u8] {
    &cause.as_bytes()[..cause.len().min(1024)]
}

/// A running actor, and a bound on what waits for it.
pub(crate) struct Mailbox {
    pub actor: ActorCell,
    pub load: Arc<Load>,
}

impl Mailbox {
    /// `T` is the actor's own message type.
    pub fn put<T: Message + From<Request<M, R>>, M, R>(
        &self,
        request: &mut Option<Request<M, R>>,
    ) -> Result<(), Status> {
        if self.actor.get_status() >= ActorStatus::Draining {
            return Err(Status::NotHere);
        } else if self.load.load(Relaxed) >= MAILBOX_LIMIT {
            return Err(Status::Overloaded);
        }
        let request = request.take().ok_or(Status::Dropped)?;
        self.load.fetch_add(1, Relaxed);
        self.actor.send_message(T::from(request)).map_err(|_| Status::Dropped)
    }
}
