//! A message that is on its way or waits for its actor. Dropping a `Pending` withdraws its call.

use tokio::sync::oneshot;

use crate::{
    host::Route,
    mesh::{Awaited, Lost, wire},
    message::{CallId, Response, protocol::Head},
};

pub(super) struct Pending<'a> {
    pub head: Head<'a>,
    pub place: Place<'a>,
}

pub(super) enum Place<'a> {
    Local(&'a dyn Route, CallId, oneshot::Receiver<Response>),
    Remote(Awaited),
}

impl Pending<'_> {
    /// Safe to cancel.
    pub async fn response(&mut self) -> Result<Response, Lost> {
        match &mut self.place {
            Place::Local(.., response) => Ok(response.await.unwrap_or_else(|_| Response::none())),
            Place::Remote(awaited) => awaited.response().await.map(Response::decode),
        }
    }

    /// Withdraws a call unless the actor has begun it. The response then says `Withdrawn`.
    pub fn withdraw(&self, is_abandoned: bool) {
        match &self.place {
            _ if !self.head.wants_reply => {}
            Place::Local(route, id, response) if !response.is_terminated() => {
                route.withdraw(self.head.identity, *id, is_abandoned);
            }
            Place::Remote(awaited) if !awaited.is_over() => {
                let head = Head { wants_reply: !is_abandoned, ..self.head.basic() };
                awaited.link.send_in_turn(wire::WITHDRAW, &[&awaited.id.to_be_bytes(), &head.encode()]);
            }
            _ => {}
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.withdraw(true);
    }
}
