//! How the other parts send the ownership actor their news.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::control::Control;
use crate::{
    codec,
    mesh::{Link, LinkEvent, Service, wire},
    runtime::LocalLease,
};

/// The bytes of control messages that may wait for the actor. Past it, the sender's link is cut.
const INBOX_LIMIT: usize = 64 << 20;
/// What a waiting message costs besides its bytes.
const OVERHEAD: usize = 128;

pub(super) enum Message {
    Link(LinkEvent),
    Frame(Arc<Link>, Control, OwnedSemaphorePermit),
    Released(&'static str, u64),
}

#[derive(Clone)]
pub(crate) struct OwnershipHandle {
    inbox: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
    lease: SharedLease,
}

/// The lease of the present run, once there has been one.
pub(super) type SharedLease = Arc<Mutex<Option<LocalLease>>>;

/// The actor's end of an [`OwnershipHandle`].
pub(crate) struct Inbox(pub(super) mpsc::UnboundedReceiver<Message>, pub(super) SharedLease);

impl OwnershipHandle {
    pub fn new() -> (Self, Inbox) {
        let (inbox, receiver) = mpsc::unbounded_channel();
        let (room, lease) = (Arc::new(Semaphore::new(INBOX_LIMIT)), SharedLease::default());
        (Self { inbox, room, lease: lease.clone() }, Inbox(receiver, lease))
    }

    /// Once this member is leaving or evicted, keeps all its actors from taking another step.
    pub fn fence(&self) {
        self.lease.lock().iter().for_each(LocalLease::revoke);
    }

    /// Says that the last activation of an ended epoch has stopped.
    pub fn release(&self, kind: &'static str, epoch: u64) {
        let _ = self.inbox.send(Message::Released(kind, epoch));
    }
}

impl Service for OwnershipHandle {
    fn tags(&self) -> &'static [u8] {
        &[wire::CONTROL]
    }

    fn receive(&self, link: &Arc<Link>, _: u8, body: Bytes) {
        // A message that cannot be read is of a later version.
        let Ok(message) = codec::decode(&body) else { return };
        match self.room.clone().try_acquire_many_owned((body.len() + OVERHEAD) as u32) {
            Ok(room) => drop(self.inbox.send(Message::Frame(link.clone(), message, room))),
            Err(_) => link.cut(),
        }
    }

    fn notify(&self, event: &LinkEvent) {
        let _ = self.inbox.send(Message::Link(event.clone()));
    }
}
