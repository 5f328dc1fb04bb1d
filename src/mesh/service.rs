//! How the upper layers get their frames.

use std::sync::Arc;

use bytes::Bytes;

use super::Link;

/// A layer that uses the links. The methods run in a link's task, and must not block.
pub(crate) trait Service: Send + Sync {
    /// The tags of the frames that the service wants.
    fn tags(&self) -> &'static [u8];

    /// The frames of one link come in order, after the link's `Linked` event and before its `Unlinked` event.
    fn receive(&self, link: &Arc<Link>, tag: u8, body: Bytes);

    fn notify(&self, _event: &LinkEvent) {}
}

#[derive(Clone)]
pub(crate) enum LinkEvent {
    /// The new link replaces any earlier link to that peer. No `Unlinked` comes for the earlier link.
    Linked(Arc<Link>),
    /// After a farewell, the peer is known to run nothing more.
    Unlinked { peer: String, farewell: bool },
    /// A peer says that this member has left its view.
    Disowned,
}

pub(super) struct Services(pub Vec<Arc<dyn Service>>);

impl Services {
    /// Frames that no service wants are heartbeats, or belong to a later version.
    pub fn receive(&self, link: &Arc<Link>, tag: u8, body: Bytes) {
        if let Some(service) = self.0.iter().find(|service| service.tags().contains(&tag)) {
            service.receive(link, tag, body);
        }
    }

    pub fn notify(&self, event: &LinkEvent) {
        self.0.iter().for_each(|service| service.notify(event));
    }
}
