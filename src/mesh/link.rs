//! The sending side of one link: a bounded queue of frames, and the requests that await a response.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::wire;

/// Past this many queued bytes, requests are refused.
const BUSY: usize = 16 << 20;
/// Past this many, ractor_cluster has to wait.
const TUNNEL_BUSY: usize = 1 << 20;
/// Past this many, the peer is not reading its answers, and the link is cut.
const FULL: usize = 64 << 20;

pub(crate) struct Link {
    pub peer: String,
    /// The version of the protocol that both ends speak.
    pub version: u32,
    outbox: Mutex<Outbox>,
    queued: Notify,
    written: Notify,
    cut: Notify,
    replaced: AtomicBool,
}

#[derive(Default)]
struct Outbox {
    bytes: BytesMut,
    awaited: BTreeMap<u64, oneshot::Sender<Result<Bytes, Lost>>>,
    last_sent: u64,
    last_read: u64,
    farewell_due: bool,
    closed: bool,
}

/// Why a request was not queued.
pub(crate) enum Unsent {
    Closed,
    Busy,
}

/// Why a request got no response.
pub(crate) enum Lost {
    /// The peer said that it never read it.
    Unread,
    Unknown,
}

/// A request on its way. Dropping it forgets the response.
pub(crate) struct Awaited<'a> {
    link: &'a Link,
    id: u64,
    response: oneshot::Receiver<Result<Bytes, Lost>>,
}

impl Link {
    pub(super) fn new(peer: String, version: u32) -> Self {
        let (outbox, queued, written, cut, replaced) = Default::default();
        Self { peer, version, outbox, queued, written, cut, replaced }
    }

    pub fn request(&self, body: &[u8]) -> Result<Awaited<'_>, Unsent> {
        let mut outbox = self.outbox.lock();
        if outbox.closed {
            return Err(Unsent::Closed);
        } else if outbox.bytes.len() > BUSY {
            return Err(Unsent::Busy);
        }
        outbox.last_sent += 1;
        let (id, (sender, response)) = (outbox.last_sent, oneshot::channel());
        outbox.awaited.insert(id, sender);
        wire::put_frame(&mut outbox.bytes, wire::REQUEST, &[&id.to_be_bytes(), body]);
        drop(outbox);
        self.queued.notify_one();
        Ok(Awaited { link: self, id, response })
    }

    pub fn respond(&self, id: u64, status: u8, body: &[u8]) {
        self.send(wire::RESPONSE, &[&id.to_be_bytes(), &[status], body]);
    }

    /// Queues a frame whose body is `parts`, one after another.
    pub fn send(&self, tag: u8, parts: &[&[u8]]) {
        let mut outbox = self.outbox.lock();
        if outbox.bytes.len() > FULL {
            drop(outbox);
            self.cut();
        } else if !outbox.closed {
            wire::put_frame(&mut outbox.bytes, tag, parts);
            drop(outbox);
            self.queued.notify_one();
        }
    }

    /// Ends the link once all that is queued has been sent.
    pub(super) fn say_farewell(&self) {
        self.outbox.lock().farewell_due = true;
        self.queued.notify_one();
    }

    /// Ends the link now.
    pub fn cut(&self) {
        let unsent =
            std::mem::replace(&mut *self.outbox.lock(), Outbox { closed: true, ..Outbox::default() });
        drop(unsent);
        self.cut.notify_one();
    }

    /// Cuts a link because a newer one to the same peer has taken its place.
    pub(super) fn replace(&self) {
        self.replaced.store(true, SeqCst);
        self.cut();
    }

    /// If so, what it still delivers is older than what the new link has delivered.
    pub fn is_replaced(&self) -> bool {
        self.replaced.load(SeqCst)
    }

    pub(super) async fn until_cut(&self) {
        self.cut.notified().await;
    }

    /// Notes that the peer's request was read. Returns false if it came after our farewell.
    pub(super) fn admit(&self, id: u64) -> bool {
        let mut outbox = self.outbox.lock();
        outbox.last_read = id;
        !outbox.closed
    }

    /// Hands a response to the request that awaits it.
    pub(super) fn resolve(&self, id: u64, body: Bytes) {
        let awaited = self.outbox.lock().awaited.remove(&id);
        let _ = awaited.map(|awaited| awaited.send(Ok(body)));
    }

    /// Takes the peer's farewell, which says that it read no request after `last_read`.
    pub(super) fn hear_farewell(&self, last_read: u64) {
        let unread = {
            let mut outbox = self.outbox.lock();
            outbox.closed = true;
            outbox.awaited.split_off(&last_read.saturating_add(1))
        };
        unread.into_values().for_each(|awaited| drop(awaited.send(Err(Lost::Unread))));
    }

    /// Waits for bytes to write. Also returns whether they end with our farewell.
    pub(super) async fn next_bytes(&self) -> (BytesMut, bool) {
        self.written.notify_one();
        self.queued.notified().await;
        let outbox = &mut *self.outbox.lock();
        // The caller's task also reads, so no request is being admitted at this moment.
        if outbox.farewell_due {
            outbox.closed = true;
            wire::put_frame(&mut outbox.bytes, wire::FAREWELL, &[&outbox.last_read.to_be_bytes()]);
        }
        (outbox.bytes.split(), outbox.farewell_due)
    }

    /// Queues bytes of the ractor_cluster session, once there is room.
    pub(super) async fn tunnel(&self, bytes: &[u8]) {
        while self.outbox.lock().bytes.len() > TUNNEL_BUSY {
            self.written.notified().await;
        }
        self.send(wire::TUNNEL, &[bytes]);
    }
}

impl Awaited<'_> {
    pub async fn response(&mut self) -> Result<Bytes, Lost> {
        (&mut self.response).await.unwrap_or(Err(Lost::Unknown))
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if !self.response.is_terminated() {
            self.link.outbox.lock().awaited.remove(&self.id);
        }
    }
}
