//! Finds the route for each request, and receives the requests of peers.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::Route;
use crate::{
    mesh::{Link, Service, fields::Unreadable, wire},
    message::{
        CallId, Envelope, Path, Refused, ReplyTo,
        protocol::{Code, Head, brief},
    },
    time::later,
};

pub(crate) struct Router {
    routes: Vec<Box<dyn Route>>,
}

impl Router {
    pub fn new(routes: Vec<Box<dyn Route>>) -> Self {
        Self { routes }
    }

    pub fn route(&self, head: &Head<'_>) -> Option<&dyn Route> {
        let wanted = (head.to.role(), head.kind);
        let mut routes = self.routes.iter().map(Box::as_ref);
        routes.find(|route| (route.context().role, route.context().settings.name) == wanted)
    }

    /// Handles a peer's request, and makes sure that the request gets exactly one response.
    fn request(&self, link: &Arc<Link>, id: u64, body: &[u8]) {
        let respond = |code: Code, body: &[u8]| _ = link.respond(id, code as u8, body.to_vec());
        let (head, bytes) = match Head::decode(body) {
            Ok(request) => request,
            Err(Unreadable::Malformed) => return respond(Code::BadMessage, b"the request is malformed"),
            Err(Unreadable::Unsupported) => return respond(Code::Unsupported, &[]),
        };
        let Some(route) = self.route(&head) else { return respond(Code::NoSuchKind, &[]) };
        let now = Instant::now();
        let deadline = head.time_left.map(|time| later(now, time));
        let reply_to = || ReplyTo::new(Path::Remote(link.clone()), id, deadline, head.chain.clone());
        if !head.to.is_for_queue() {
            return route.serve(&head, bytes, reply_to());
        }
        let envelope = match route.context().decode(&head, bytes) {
            Ok(message) => Envelope::new(message, bytes, head.wants_reply.then(reply_to), now),
            Err((code, cause)) => return respond(code, brief(&cause)),
        };
        match route.admit(&head, envelope.with_head(&head), &link.peer) {
            Ok(()) if head.wants_reply => {}
            Ok(()) => respond(Code::Done, &[]),
            Err(Refused(code, envelope)) if head.wants_reply => {
                envelope.refuse_with(code, &route.detail(code))
            }
            Err(Refused(code, _)) => respond(code, &route.detail(code)),
        }
    }

    /// Withdraws a peer's call. `wants_reply` in the head says whether the caller still waits for a response.
    fn withdraw(&self, link: &Arc<Link>, id: u64, body: &[u8]) {
        let Ok((head, _)) = Head::decode(body) else { return };
        if !head.wants_reply {
            link.abandon(id);
        }
        if let Some(route) = self.route(&head) {
            route.withdraw(head.identity, CallId::new(Some(link), id), !head.wants_reply);
        }
    }
}

impl Service for Router {
    fn tags(&self) -> &'static [u8] {
        &[wire::REQUEST, wire::WITHDRAW]
    }

    fn receive(&self, link: &Arc<Link>, tag: u8, body: Bytes) {
        let Some((id, rest)) = body.split_first_chunk() else { return };
        let handle = if tag == wire::REQUEST { Self::request } else { Self::withdraw };
        handle(self, link, u64::from_be_bytes(*id), rest);
    }
}
