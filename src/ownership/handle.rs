//! The handle through which the mesh and the entities send messages to the ownership actor.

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

/// How many bytes of control messages may wait for the actor. If a message does not fit, the link that it came on is
/// cut.
const INBOX_LIMIT: usize = 64 << 20;
/// The bytes that each waiting message counts for, on top of its encoded size.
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

/// The lease of the latest run that became active. `None` before the first such run.
pub(super) type SharedLease = Arc<Mutex<Option<LocalLease>>>;

/// The actor's end of an [`OwnershipHandle`].
pub(crate) struct Inbox(pub(super) mpsc::UnboundedReceiver<Message>, pub(super) SharedLease);

impl OwnershipHandle {
    pub fn new() -> (Self, Inbox) {
        let (inbox, receiver) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(INBOX_LIMIT));
        let lease = SharedLease::default();
        (Self { inbox, room, lease: lease.clone() }, Inbox(receiver, lease))
    }

    /// Revokes the lease, so that none of this member's actors takes another step. This is for a member that is
    /// already leaving or evicted.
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
        // A message that cannot be decoded comes from a later release, and is skipped.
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
