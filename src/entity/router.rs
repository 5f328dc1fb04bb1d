//! What calls need of this member: the view, the links, and the dispatcher of each local kind.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{AnyDispatcher, Code, envelope::Head};
use crate::{
    mesh::{Link, Links, Service, wire},
    provider::TopologyHandle,
    runtime::Lifecycle,
};

/// Calls and casts of one member that may be under way at once.
const CALL_LIMIT: u32 = 8192;

/// A kind of entity, or a singleton, that this member can run.
pub(crate) struct Route {
    pub singleton: bool,
    pub kind: &'static str,
    pub dispatcher: Box<dyn AnyDispatcher>,
}

pub(crate) struct Router {
    pub(super) cluster: Arc<str>,
    pub(super) me: String,
    pub(super) topology: TopologyHandle,
    pub(super) links: Links,
    pub(super) lifecycle: Lifecycle,
    /// Calls wait this long after a link is lost, for it to mend or their entity to move.
    pub(super) link_wait: Duration,
    pub(super) calls: Semaphore,
    routes: Vec<Route>,
}

impl Router {
    pub fn new(
        cluster: Arc<str>,
        me: String,
        routes: Vec<Route>,
        topology: TopologyHandle,
        links: Links,
        lifecycle: Lifecycle,
        link_wait: Duration,
    ) -> Self {
        Self {
            cluster,
            me,
            topology,
            links,
            lifecycle,
            link_wait,
            calls: Semaphore::new(CALL_LIMIT as usize),
            routes,
        }
    }

    pub(super) fn dispatcher(&self, head: &Head<'_>) -> Option<&dyn AnyDispatcher> {
        let route =
            self.routes.iter().find(|route| (route.singleton, route.kind) == (head.singleton, head.kind));
        route.map(|route| &*route.dispatcher)
    }

    /// Lets this member's own calls finish, and refuses new ones.
    pub async fn finish_calls(&self) {
        let all = self.calls.acquire_many(CALL_LIMIT).await;
        self.calls.close();
        drop(all);
    }
}

impl Service for Router {
    fn tags(&self) -> &'static [u8] {
        &[wire::REQUEST]
    }

    fn receive(&self, link: &Arc<Link>, _: u8, body: Bytes) {
        let Some((id, rest)) = body.split_first_chunk() else { return };
        let id = u64::from_be_bytes(*id);
        let Some((head, message)) = Head::decode(rest) else {
            return link.respond(id, Code::BadMessage as u8, b"the request is malformed");
        };
        match self.dispatcher(&head) {
            Some(dispatcher) => dispatcher.dispatch_encoded(&head, message, link, id),
            None => link.respond(id, Code::NoSuchKind as u8, &[]),
        }
    }
}
