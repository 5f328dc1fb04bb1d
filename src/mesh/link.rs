//! One connection to one peer: a bounded queue out, frames in, and a heartbeat.

use std::{
    collections::BTreeMap,
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, split},
    sync::{Notify, oneshot},
    task::unconstrained,
    time::sleep,
};

use super::{Gateway, Socket, TICK, wire};

/// Ticks without a byte from the peer. They are counted, not timed, so our own pause adds only one.
const SILENT_TICKS: u32 = 10;
const TICKS_PER_HEARTBEAT: u32 = 2;
/// Past this many queued bytes, requests are refused and ractor_cluster has to wait.
const BUSY: usize = 16 << 20;
/// Past this many, the peer is not reading its answers, and the link is cut.
const FULL: usize = 64 << 20;
const READ_SIZE: usize = 16 * 1024;
/// After a farewell, closing with the peer's bytes unread could reset the connection and lose ours.
const LAST_WORD: Duration = Duration::from_secs(1);

pub(crate) struct Link {
    pub peer: String,
    outbox: Mutex<Outbox>,
    queued: Notify,
    drained: Notify,
    cut: Notify,
    heard: AtomicBool,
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
    /// The end that decided on the link begins by saying so.
    pub(super) fn new(peer: String, deciding: bool) -> Self {
        let (outbox, queued, drained, cut, heard) = Default::default();
        let link = Self { peer, outbox, queued, drained, cut, heard };
        if deciding {
            link.push(wire::ACCEPT, &[]);
        }
        link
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
        self.push(wire::RESPONSE, &[&id.to_be_bytes(), &[status], body]);
    }

    pub fn note(&self, body: &[u8]) {
        self.push(wire::NOTE, &[body]);
    }

    fn push(&self, tag: u8, parts: &[&[u8]]) {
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

    /// Tells the peer that it has left our view, which its own view may not show.
    pub(super) fn disown(&self) {
        self.push(wire::DISOWN, &[]);
    }

    /// Ends the link once all that is queued has been sent.
    pub(super) fn say_farewell(&self) {
        self.outbox.lock().farewell_due = true;
        self.queued.notify_one();
    }

    /// Ends the link now.
    pub(super) fn cut(&self) {
        *self.outbox.lock() = Outbox { closed: true, ..Outbox::default() };
        self.cut.notify_one();
    }

    /// Runs the link to its end. `Ok` means that the peer said farewell.
    pub(super) async fn run(
        self: &Arc<Self>,
        socket: Socket,
        tunnel: Option<DuplexStream>,
        gateway: &dyn Gateway,
    ) -> io::Result<()> {
        let ((reader, writer), (from_node, to_node)) = (split(socket), tunnel.map(split).unzip());
        // A peer that floods us would use up the task's budget for reading alone, and hear nothing
        // back. Sending needs no budget, because the queue's bounds make it wait.
        tokio::select! {
            biased;
            end = self.pulse() => end,
            end = self.read(reader, to_node, gateway) => end,
            end = unconstrained(self.relay(from_node)) => end,
            end = unconstrained(self.write(writer)) => end,
            () = unconstrained(self.cut.notified()) => Err(io::Error::other("this end cut it")),
        }
    }

    async fn read(
        self: &Arc<Self>,
        mut socket: ReadHalf<Socket>,
        mut node: Option<WriteHalf<DuplexStream>>,
        gateway: &dyn Gateway,
    ) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        let number =
            |body: &mut Bytes| body.try_get_u64().map_err(|_| wire::invalid("the peer sent a short frame"));
        loop {
            if buffer.capacity() - buffer.len() < READ_SIZE / 4 {
                buffer.reserve(READ_SIZE);
            }
            if socket.read_buf(&mut buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.heard.store(true, Relaxed);
            while let Some((tag, mut body)) = wire::take_frame(&mut buffer)? {
                match (tag, &mut node) {
                    (wire::REQUEST, _) => {
                        let id = number(&mut body)?;
                        if self.admit(id) {
                            gateway.request(self, id, body);
                        }
                    }
                    (wire::RESPONSE, _) => {
                        let awaited = self.outbox.lock().awaited.remove(&number(&mut body)?);
                        let _ = awaited.map(|awaited| awaited.send(Ok(body)));
                    }
                    (wire::DISOWN, _) => gateway.disowned(),
                    (wire::NOTE, _) => gateway.note(self, body),
                    (wire::TUNNEL, Some(node)) => node.write_all(&body).await?,
                    (wire::FAREWELL, _) => {
                        let first_unread = number(&mut body)?.saturating_add(1);
                        let mut outbox = self.outbox.lock();
                        outbox.closed = true;
                        for (_, awaited) in outbox.awaited.split_off(&first_unread) {
                            let _ = awaited.send(Err(Lost::Unread));
                        }
                        return Ok(());
                    }
                    // A heartbeat, or a frame of a later version.
                    _ => {}
                }
            }
        }
    }

    fn admit(&self, id: u64) -> bool {
        let mut outbox = self.outbox.lock();
        outbox.last_read = id;
        !outbox.closed
    }

    async fn write(&self, mut socket: WriteHalf<Socket>) -> io::Result<()> {
        loop {
            self.queued.notified().await;
            let (bytes, last) = {
                let outbox = &mut *self.outbox.lock();
                // Written here, in the task that also reads, so that no request is half taken.
                if outbox.farewell_due {
                    outbox.closed = true;
                    wire::put_frame(&mut outbox.bytes, wire::FAREWELL, &[&outbox.last_read.to_be_bytes()]);
                }
                (outbox.bytes.split(), outbox.farewell_due)
            };
            socket.write_all(&bytes).await?;
            socket.flush().await?;
            self.drained.notify_one();
            if last {
                sleep(LAST_WORD).await;
                return Err(io::Error::other("this end said farewell"));
            }
        }
    }

    async fn relay(&self, node: Option<ReadHalf<DuplexStream>>) -> io::Result<()> {
        let Some(mut node) = node else { return pending().await };
        let mut buffer: Vec<u8> = Vec::with_capacity(READ_SIZE);
        while node.read_buf(&mut buffer).await? > 0 {
            while self.outbox.lock().bytes.len() > BUSY / 16 {
                self.drained.notified().await;
            }
            self.push(wire::TUNNEL, &[&buffer]);
            buffer.clear();
        }
        Err(io::Error::other("its ractor_cluster session ended"))
    }

    async fn pulse(&self) -> io::Result<()> {
        let (mut ticks, mut silent): (u32, u32) = (0, 0);
        while silent < SILENT_TICKS {
            sleep(TICK).await;
            silent = if self.heard.swap(false, Relaxed) { 0 } else { silent + 1 };
            ticks = (ticks + 1) % TICKS_PER_HEARTBEAT;
            if ticks == 0 {
                self.push(wire::HEARTBEAT, &[]);
            }
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "the peer has gone silent"))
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
