//! Holds the state that this member's calls share, and receives the requests of peers.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    MemberContext, Route,
    admission::Admission,
    balancer::Outstanding,
    letter::{Letter, Refused},
    protocol::{Addressee, Code, Head, brief},
    reply_to::{CallId, Path, ReplyTo},
};
use crate::{
    mesh::{Link, Service, fields::Unreadable, wire},
    time::LONGEST,
};

pub(crate) struct Router {
    pub member: Arc<MemberContext>,
    /// After a link is lost, calls wait this long for the link to come back or for their entity to move.
    pub(super) link_wait: Duration,
    pub(super) admission: Admission,
    pub(super) outstanding: Outstanding,
    /// Numbers the calls within this member.
    pub(super) local_calls: AtomicU64,
    routes: Vec<Route>,
}

impl Router {
    pub fn new(member: Arc<MemberContext>, routes: Vec<Route>, link_wait: Duration) -> Self {
        Self {
            member,
            link_wait,
            admission: Admission::default(),
            outstanding: Outstanding::default(),
            local_calls: AtomicU64::new(0),
            routes,
        }
    }

    pub(super) fn route(&self, head: &Head<'_>) -> Option<&Route> {
        let wanted = (head.to.role(), head.kind);
        self.routes.iter().find(|route| (route.context.role, route.context.settings.name) == wanted)
    }

    /// Lets this member's own calls finish, and refuses new calls.
    pub async fn finish_calls(&self) {
        self.admission.close().await;
    }

    /// Handles a peer's request, and makes sure that the request gets exactly one response.
    fn request(&self, link: &Arc<Link>, id: u64, body: &[u8]) {
        let respond = |code: Code, body: &[u8]| _ = link.respond(id, code as u8, body);
        let (head, bytes) = match Head::decode(body) {
            Ok(request) => request,
            Err(Unreadable::Malformed) => return respond(Code::BadMessage, b"the request is malformed"),
            Err(Unreadable::Unsupported) => return respond(Code::Unsupported, &[]),
        };
        let Some(route) = self.route(&head) else { return respond(Code::NoSuchKind, &[]) };
        let now = Instant::now();
        let deadline = head.time_left.map(|time| now + time.min(LONGEST));
        let reply_to = || ReplyTo::new(Path::Remote(link.clone()), id, deadline, head.chain.clone());
        if head.to == Addressee::Release {
            return route.answer_when_gone(head.identity, reply_to());
        } else if head.to == Addressee::ActiveEntities {
            return route.cast_to_active(&head, bytes, reply_to());
        }
        let letter = match route.context.codec.decode(bytes) {
            Ok(message) => Letter::new(message, bytes, head.wants_reply.then(reply_to), now),
            Err((code, cause)) => return respond(code, brief(&cause)),
        };
        match route.deliver(&head, letter.headed(&head), &link.peer) {
            Ok(()) if head.wants_reply => {}
            Ok(()) => respond(Code::Done, &[]),
            Err(Refused(code, letter)) if head.wants_reply => letter.refuse_with(code, &route.detail(code)),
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
