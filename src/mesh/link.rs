//! The sending side of one link: its flow control, and the requests that await a response.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, oneshot},
    task::yield_now,
    time::Instant,
};

use super::{
    fields,
    lanes::{Lane, Lanes, PART_SIZE, Write},
    pulse::Pulse,
    wire,
};

/// Past this many bytes in all lanes, calls whose replies are likely to be large have to wait.
const CONGESTED: usize = 16 << 20;
/// Past this many bytes in its lane, a request has to wait.
const BUSY: usize = 32 << 20;
/// Past this many bytes in all lanes, only short responses are queued.
const FULL: usize = 512 << 20;
const SHORT: usize = 1024;
/// Past this many bytes, the peer is not reading, and the link is cut.
const OVERFULL: usize = FULL + (64 << 20);
/// How many of the requests that the peer has abandoned are remembered.
const ABANDONED_LIMIT: usize = 4096;

pub(crate) struct Link {
    pub peer: String,
    /// The version of the protocol that both ends speak.
    pub version: u32,
    pub(super) pulse: Mutex<Pulse>,
    outbox: Mutex<Outbox>,
    /// Once this is set, nothing more is queued. It changes only while the outbox is locked.
    closed: AtomicBool,
    /// The id of the last request that was read from the small lane, and from the large lane.
    last_read: [AtomicU64; 2],
    abandoned: Mutex<BTreeSet<u64>>,
    /// The highest id in `abandoned`. A request with a higher id needs no lookup in that set.
    last_abandoned: AtomicU64,
    queued: Notify,
    written: Notify,
    cut: Notify,
    replaced: AtomicBool,
}

#[derive(Default)]
struct Outbox {
    lanes: Lanes,
    awaited: BTreeMap<u64, (Lane, oneshot::Sender<Result<Bytes, Lost>>)>,
    last_sent: u64,
    /// How many frames have been queued since the last write, and how many were queued for that write.
    batch: usize,
    last_batch: usize,
    farewell_due: bool,
}

/// Why a request got no response.
pub(crate) enum Lost {
    /// The request was never sent, or the peer said that it never read the request.
    Unread,
    Unknown,
}

/// A request that awaits its response. If this is dropped, the response is ignored.
pub(crate) struct Awaited {
    pub link: Arc<Link>,
    pub id: u64,
    response: oneshot::Receiver<Result<Bytes, Lost>>,
}

impl Link {
    pub(super) fn new(peer: String, version: u32) -> Self {
        Self {
            peer,
            version,
            pulse: Mutex::new(Pulse::new(Instant::now())),
            outbox: Mutex::default(),
            closed: AtomicBool::new(false),
            last_read: Default::default(),
            abandoned: Mutex::default(),
            last_abandoned: AtomicU64::new(0),
            queued: Notify::new(),
            written: Notify::new(),
            cut: Notify::new(),
            replaced: AtomicBool::new(false),
        }
    }

    /// The bytes that wait to be sent.
    pub fn queued(&self) -> usize {
        self.outbox.lock().lanes.total()
    }

    /// Queues a request, once there is room. If this is cancelled, nothing was sent.
    pub async fn request(self: &Arc<Self>, head: &[u8], message: &Bytes) -> Result<Awaited, Lost> {
        let lane = Lane::for_length(head.len() + message.len());
        loop {
            match self.try_request(head, message)? {
                Some(awaited) => return Ok(awaited),
                None => self.until(|lanes| lanes.queued(lane) <= BUSY).await,
            }
        }
    }

    /// `None` if there is no room now.
    pub fn try_request(self: &Arc<Self>, head: &[u8], message: &Bytes) -> Result<Option<Awaited>, Lost> {
        let lane = Lane::for_length(head.len() + message.len());
        let mut outbox = self.outbox.lock();
        if self.closed.load(SeqCst) {
            return Err(Lost::Unread);
        } else if outbox.lanes.queued(lane) > BUSY {
            return Ok(None);
        }
        outbox.last_sent += 1;
        let id = outbox.last_sent;
        let (sender, response) = oneshot::channel();
        outbox.awaited.insert(id, (lane, sender));
        self.queue(outbox, |lanes| match lane {
            Lane::Large => lanes.push_large(wire::REQUEST, &[&id.to_be_bytes(), head], message.clone()),
            lane => lanes.push(lane, wire::REQUEST, &[&id.to_be_bytes(), head, message]),
        });
        Ok(Some(Awaited { link: self.clone(), id, response }))
    }

    /// Returns false, and sends nothing, if the body is not short and too much is queued.
    pub fn respond(&self, id: u64, status: u8, body: Vec<u8>) -> bool {
        let fits = body.len() <= SHORT || self.outbox.lock().lanes.total() <= FULL;
        if fits {
            let id: [u8; 8] = id.to_be_bytes();
            let head: [u8; 2] = [status, fields::END];
            self.push(|lanes| match Lane::for_length(body.len()) {
                Lane::Large => lanes.push_large(wire::RESPONSE, &[&id, &head], body.into()),
                lane => lanes.push(lane, wire::RESPONSE, &[&id, &head, &body]),
            });
        }
        fits
    }

    /// Queues a frame ahead of all requests and responses. Its body is `parts`, one after another.
    pub fn send(&self, tag: u8, parts: &[&[u8]]) {
        self.push(|lanes| lanes.push(Lane::Urgent, tag, parts));
    }

    /// Queues a frame behind the small requests.
    pub fn send_in_turn(&self, tag: u8, parts: &[&[u8]]) {
        self.push(|lanes| lanes.push(Lane::Small, tag, parts));
    }

    /// Queues a frame of any size behind the large requests. Frames that are queued by this method stay in order.
    pub fn stream(&self, tag: u8, parts: &[&[u8]]) {
        self.push(|lanes| lanes.push(Lane::Large, tag, parts));
    }

    fn push(&self, add_frame: impl FnOnce(&mut Lanes)) {
        let outbox = self.outbox.lock();
        if outbox.lanes.total() > OVERFULL {
            drop(outbox);
            self.cut();
        } else if !self.closed.load(SeqCst) {
            self.queue(outbox, add_frame);
        }
    }

    fn queue(&self, mut outbox: MutexGuard<'_, Outbox>, add_frame: impl FnOnce(&mut Lanes)) {
        // Only the first frame has to wake the writer.
        let is_first = outbox.lanes.total() == 0;
        add_frame(&mut outbox.lanes);
        outbox.batch += 1;
        drop(outbox);
        if is_first {
            self.queued.notify_one();
        }
    }

    pub fn is_congested(&self) -> bool {
        self.outbox.lock().lanes.total() > CONGESTED
    }

    pub async fn until_uncongested(&self) {
        self.until(|lanes| lanes.total() <= CONGESTED).await;
    }

    /// A link that is cut has empty lanes, so the wait ends at the latest when the link ends.
    async fn until(&self, condition: impl Fn(&Lanes) -> bool) {
        loop {
            let written = self.written.notified();
            if condition(&self.outbox.lock().lanes) {
                return;
            }
            written.await;
        }
    }

    /// Notes that the peer no longer waits for the response to a request.
    pub fn abandon(&self, id: u64) {
        let mut abandoned = self.abandoned.lock();
        abandoned.insert(id);
        self.last_abandoned.fetch_max(id, SeqCst);
        if abandoned.len() > ABANDONED_LIMIT {
            abandoned.pop_first();
        }
    }

    /// Whether a response to the peer's request would reach nobody.
    pub fn is_abandoned(&self, id: u64) -> bool {
        self.closed.load(SeqCst)
            || (id <= self.last_abandoned.load(SeqCst) && self.abandoned.lock().contains(&id))
    }

    /// Ends the link once all that is queued has been sent.
    pub(super) fn say_farewell(&self) {
        self.outbox.lock().farewell_due = true;
        self.queued.notify_one();
    }

    /// Ends the link now.
    pub fn cut(&self) {
        let unsent = {
            let mut outbox = self.outbox.lock();
            self.closed.store(true, SeqCst);
            std::mem::take(&mut *outbox)
        };
        drop(unsent);
        self.written.notify_waiters();
        self.cut.notify_one();
    }

    /// Cuts a link because a newer link to the same peer has taken its place.
    pub(super) fn replace(&self) {
        self.replaced.store(true, SeqCst);
        self.cut();
    }

    /// Frames that a replaced link still delivers are older than the frames that the new link has delivered.
    pub fn is_replaced(&self) -> bool {
        self.replaced.load(SeqCst)
    }

    pub(super) async fn until_cut(&self) {
        self.cut.notified().await;
    }

    /// Notes that the peer's request was read. Returns false if the link is already closed, so the request counts
    /// as unread.
    pub(super) fn admit(&self, id: u64, lane: Lane) -> bool {
        let is_open = !self.closed.load(SeqCst);
        if is_open {
            self.last_read[usize::from(lane == Lane::Large)].store(id, Relaxed);
        }
        is_open
    }

    /// Hands a response to the request that awaits it.
    pub(super) fn resolve(&self, id: u64, body: Bytes) {
        let awaited = self.outbox.lock().awaited.remove(&id);
        let _ = awaited.map(|(_, awaited)| awaited.send(Ok(body)));
    }

    /// Handles the peer's farewell, which names the last request that the peer read from each lane.
    pub(super) fn hear_farewell(&self, small: u64, large: u64) {
        let mut outbox = self.outbox.lock();
        self.closed.store(true, SeqCst);
        let is_unread =
            |id: &u64, (lane, _): &mut (Lane, _)| *id > if *lane == Lane::Large { large } else { small };
        for (_, (_, awaited)) in outbox.awaited.extract_if(.., is_unread) {
            let _ = awaited.send(Err(Lost::Unread));
        }
    }

    /// Waits for bytes to write. Also returns whether they end with our farewell.
    pub(super) async fn next_bytes(&self) -> (Write, bool) {
        self.queued.notified().await;
        // On a busy link, let the other ready tasks run first, so that one write carries all their frames. Without
        // the yield, a socket that is never full would also keep this task from reading.
        if self.outbox.lock().is_busy() {
            yield_now().await;
        }
        let mut outbox = self.outbox.lock();
        outbox.last_batch = std::mem::take(&mut outbox.batch);
        // The caller's task also reads, so no request is being admitted at this moment.
        self.closed.fetch_or(outbox.farewell_due, SeqCst);
        let is_last = outbox.farewell_due && outbox.lanes.total() == 0;
        if is_last {
            let [small, large] = self.last_read.each_ref().map(|id| id.load(SeqCst).to_be_bytes());
            outbox.lanes.push(Lane::Urgent, wire::FAREWELL, &[&small, &large]);
        }
        let bytes: Write = outbox.lanes.take();
        if outbox.lanes.total() > 0 || outbox.farewell_due {
            self.queued.notify_one();
        }
        drop(outbox);
        self.written.notify_waiters();
        (bytes, is_last)
    }
}

impl Outbox {
    fn is_busy(&self) -> bool {
        self.last_batch > 1 || self.lanes.total() > PART_SIZE
    }
}

impl Awaited {
    /// Safe to cancel.
    pub async fn response(&mut self) -> Result<Bytes, Lost> {
        (&mut self.response).await.unwrap_or(Err(Lost::Unknown))
    }

    pub fn is_over(&self) -> bool {
        self.response.is_terminated()
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        if !self.is_over() {
            self.link.outbox.lock().awaited.remove(&self.id);
        }
    }
}
