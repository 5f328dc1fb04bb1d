//! The way back to a caller, on this member or over a link.

use std::{any::Any, sync::Arc};

use bytes::{Buf, Bytes};
use serde::Serialize;
use tokio::{sync::oneshot, time::Instant};

use super::{
    chain::Chain,
    protocol::{Code, MESSAGE_LIMIT, brief},
};
use crate::mesh::{Link, encoding};

/// A message or a reply whose type is hidden.
pub(super) type Value = Box<dyn Any + Send>;

/// What a caller gets.
pub(super) struct Response {
    pub code: Code,
    pub body: Bytes,
    /// For a caller on this member: the reply, or else its own message back.
    pub value: Option<Value>,
}

impl Response {
    pub fn decode(mut body: Bytes) -> Self {
        Self { code: body.try_get_u8().map_or(Code::NoReply, Code::from_byte), body, value: None }
    }
}

/// Tells the calls that wait on one member apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct CallId {
    /// The address of its link, or 0.
    link: usize,
    number: u64,
}

impl CallId {
    pub fn new(link: Option<&Arc<Link>>, number: u64) -> Self {
        Self { link: link.map_or(0, |link| Arc::as_ptr(link).addr()), number }
    }
}

/// Gives its caller exactly one response. If it is dropped, that is `NoReply`.
pub(super) struct ReplyTo {
    path: Option<Path>,
    pub id: CallId,
    /// Callers of release 1 give none.
    pub deadline: Option<Instant>,
    pub chain: Chain,
}

pub(super) enum Path {
    Local(oneshot::Sender<Response>),
    /// A caller on this member whose reply is encoded all the same.
    Loopback(oneshot::Sender<Response>),
    Remote(Arc<Link>),
}

impl ReplyTo {
    pub fn new(path: Path, number: u64, deadline: Option<Instant>, chain: Chain) -> Self {
        let id = CallId::new(if let Path::Remote(link) = &path { Some(link) } else { None }, number);
        Self { path: Some(path), id, deadline, chain }
    }

    pub fn link(&self) -> Option<&Arc<Link>> {
        if let Some(Path::Remote(link)) = &self.path { Some(link) } else { None }
    }

    pub fn is_abandoned(&self) -> bool {
        let is_gone = match &self.path {
            Some(Path::Local(caller) | Path::Loopback(caller)) => caller.is_closed(),
            Some(Path::Remote(link)) => link.is_abandoned(self.id.number),
            None => true,
        };
        is_gone || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Returns the length of the reply, if it had to be encoded.
    pub fn reply<R: Serialize + Send + 'static>(self, reply: R) -> usize {
        if matches!(self.path, Some(Path::Local(_))) {
            self.respond(Code::Done, &[], Some(Box::new(reply)));
            return 0;
        }
        let encoded = encoding::encode_within(&reply, MESSAGE_LIMIT);
        match &encoded {
            Ok(bytes) if bytes.len() > MESSAGE_LIMIT => self.respond(Code::ReplyTooLarge, &[], None),
            Ok(bytes) => self.respond(Code::Done, bytes, None),
            Err(cause) => self.respond(Code::BadReply, brief(cause), None),
        }
        encoded.map_or(0, |bytes| bytes.len())
    }

    pub fn respond(mut self, code: Code, body: &[u8], value: Option<Value>) {
        self.send(code, body, value);
    }

    fn send(&mut self, code: Code, body: &[u8], value: Option<Value>) {
        match self.path.take() {
            Some(Path::Local(caller) | Path::Loopback(caller)) => {
                let _ = caller.send(Response { code, body: Bytes::copy_from_slice(body), value });
            }
            Some(Path::Remote(link)) if !link.respond(self.id.number, code as u8, body) => {
                link.respond(self.id.number, Code::ReplyRefused as u8, &[]);
            }
            _ => {}
        }
    }
}

impl Drop for ReplyTo {
    fn drop(&mut self) {
        self.send(Code::NoReply, &[], None);
    }
}
