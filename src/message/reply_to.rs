//! The way back to a caller, on this member or over a link.

use std::{any::Any, sync::Arc};

use bytes::{Buf, Bytes};
use serde::Serialize;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Gate, Once,
    chain::Chain,
    protocol::{Code, MESSAGE_LIMIT, brief},
};
use crate::{
    codec,
    mesh::{Link, fields},
};

/// A message whose type is hidden.
pub(crate) type Value = Box<dyn Any + Send>;

/// What a caller gets.
pub(crate) struct Response {
    pub code: Code,
    pub body: Bytes,
}

impl Response {
    /// A response that cannot be read becomes `NoReply`, because the message's fate is not known.
    pub fn decode(frame: Bytes) -> Self {
        let mut rest: &[u8] = &frame;
        match (rest.try_get_u8(), fields::skip_all(&mut rest)) {
            (Ok(code), Ok(())) => Self { code: Code::from_byte(code), body: frame.slice_ref(rest) },
            _ => Self::none(),
        }
    }

    pub fn none() -> Self {
        Self { code: Code::NoReply, body: Bytes::new() }
    }
}

/// Identifies a call among all the calls that wait on one member.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct CallId {
    /// The memory address of the call's link, or 0 for a local call.
    link: usize,
    number: u64,
}

impl CallId {
    pub fn new(link: Option<&Arc<Link>>, number: u64) -> Self {
        Self { link: link.map_or(0, |link| Arc::as_ptr(link).addr()), number }
    }
}

/// Gives the caller exactly one response. Dropping a `ReplyTo` says that the call was cut short.
pub(crate) struct ReplyTo {
    path: Option<Path>,
    pub id: CallId,
    /// `None` if the caller has given no deadline.
    pub deadline: Option<Instant>,
    pub chain: Chain,
    /// Set once a durable actor has the call.
    pub gate: Option<Arc<dyn Gate>>,
    pub once: Option<Box<Once>>,
    /// The call delivers a stored message. Its caller needs no reply, but keeps the handler's error for an operator.
    pub is_from_store: bool,
}

pub(crate) enum Path {
    Local(oneshot::Sender<Response>),
    Remote(Arc<Link>),
}

impl ReplyTo {
    pub fn new(path: Path, number: u64, deadline: Option<Instant>, chain: Chain) -> Self {
        let id = CallId::new(if let Path::Remote(link) = &path { Some(link) } else { None }, number);
        Self { path: Some(path), id, deadline, chain, gate: None, once: None, is_from_store: false }
    }

    pub fn link(&self) -> Option<&Arc<Link>> {
        if let Some(Path::Remote(link)) = &self.path { Some(link) } else { None }
    }

    pub fn is_abandoned(&self) -> bool {
        let is_gone = match &self.path {
            Some(Path::Local(caller)) => caller.is_closed(),
            Some(Path::Remote(link)) => link.is_abandoned(self.id.number),
            None => true,
        };
        is_gone || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Returns the length of the encoded reply.
    pub fn reply<R: Serialize>(self, reply: R) -> usize {
        let (code, body) = match codec::encode_within(&reply, MESSAGE_LIMIT) {
            Ok(bytes) => (Code::Done, bytes),
            Err(codec::Error::TooLarge) => (Code::ReplyTooLarge, Vec::new()),
            Err(cause) => (Code::BadReply, brief(&cause.to_string()).to_vec()),
        };
        let length: usize = body.len();
        self.respond(code, body);
        length
    }

    /// Tells the caller why no reply will come. `what_happened` continues the words "its handler".
    pub fn fail(self, what_happened: &str) {
        self.respond(Code::NoReply, brief(what_happened).to_vec());
    }

    /// Like [`fail`](Self::fail), if the handler is not at fault. A call to a durable actor is then sent again.
    pub fn interrupt(self, what_happened: &str) {
        let code: Code = self.code_of_interruption();
        self.respond(code, brief(what_happened).to_vec());
    }

    fn code_of_interruption(&self) -> Code {
        if self.once.is_some() { Code::Interrupted } else { Code::NoReply }
    }

    pub fn respond(mut self, code: Code, body: Vec<u8>) {
        match self.gate.take() {
            Some(gate) => gate.pass(self, code, body),
            None => self.send(code, body),
        }
    }

    fn send(&mut self, code: Code, body: Vec<u8>) {
        match self.path.take() {
            Some(Path::Local(caller)) => {
                let _ = caller.send(Response { code, body: body.into() });
            }
            Some(Path::Remote(link)) => {
                let was_sent: bool = link.respond(self.id.number, code as u8, body);
                if !was_sent {
                    link.respond(self.id.number, Code::ReplyRefused as u8, Vec::new());
                }
            }
            None => {}
        }
    }
}

impl Drop for ReplyTo {
    fn drop(&mut self) {
        self.send(self.code_of_interruption(), Vec::new());
    }
}
