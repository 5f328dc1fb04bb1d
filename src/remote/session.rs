//! All that remote actors keep for one link. A session ends with its link, and the next link starts afresh.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    budget::{Account, Budget},
    exports::Exports,
    frame::Frame,
    loss::{Loss, Losses},
    message::Stream,
    mirror::Mirror,
    process,
    proxy_thread::ProxyThread,
    receiver::Receiver,
    sender::Sender,
};
use crate::{
    mesh::{Link, wire},
    runtime::Shutdown,
};

/// What the sessions of one member share.
pub(super) struct Shared {
    pub shutdown: Shutdown,
    pub losses: Losses,
    /// For what waits to be sent, and for the calls that await a reply.
    pub outgoing: Arc<Budget>,
    /// For what has come and has not been handled, and for the calls that have not been answered.
    pub incoming: Arc<Budget>,
    pub exports: Arc<Exports>,
    pub proxy_thread: ProxyThread,
}

impl Shared {
    pub fn new(cluster: &str, shutdown: &Shutdown) -> Arc<Self> {
        let budget = |queue: &'static str| {
            Budget::new(
                metrics::gauge!("ractor_kube_queued_bytes", "cluster" => cluster.to_owned(), "queue" => queue),
            )
        };
        Arc::new(Self {
            shutdown: shutdown.clone(),
            losses: Losses::new(cluster),
            outgoing: budget("remote_outgoing"),
            incoming: budget("remote_incoming"),
            exports: Exports::new(shutdown.clone()),
            proxy_thread: ProxyThread::new(shutdown.clone()),
        })
    }
}

/// Takes a session's frames. It is a link, except in tests.
pub(super) trait Transport: Send + Sync {
    fn send_frame(&self, frame: &Frame<'_>);
}

impl Transport for Link {
    fn send_frame(&self, frame: &Frame<'_>) {
        let (start, bytes) = frame.encode();
        match frame {
            // These frames open the peer's windows, so they must not wait behind our own messages.
            Frame::Received { .. } | Frame::Credit { .. } => self.send(wire::REMOTE, &[&start, bytes]),
            _ => self.stream(wire::REMOTE, &[&start, bytes]),
        }
    }
}

/// What each part of a session needs.
pub(super) struct Peer {
    pub member: String,
    /// The number of the session, which is unique in this process.
    pub session: u64,
    pub link: Arc<dyn Transport>,
    pub shared: Arc<Shared>,
    pub ended: CancellationToken,
}

impl Peer {
    pub fn account(&self, stream: Stream) -> Account {
        Account { session: self.session, stream }
    }

    pub fn lose(&self, loss: Loss, count: usize) {
        self.shared.losses.count(loss, count, &self.member);
    }

    /// Runs `work` until it is done or the session has ended.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.ended.clone().run_until_cancelled_owned(work);
        self.shared.shutdown.spawn(async move {
            work.await;
        });
    }
}

pub(super) struct Session {
    peer: Arc<Peer>,
    sender: Arc<Sender>,
    receiver: Arc<Receiver>,
    mirror: Arc<Mirror>,
}

impl Session {
    pub fn start(member: &str, link: Arc<dyn Transport>, shared: Arc<Shared>) -> Self {
        link.send_frame(&Frame::Hello { process: process::id() });
        let session: u64 = process::next_session();
        let peer =
            Arc::new(Peer { member: member.into(), session, link, shared, ended: CancellationToken::new() });
        let sender = Sender::new(peer.clone());
        let receiver = Receiver::new(peer.clone(), sender.clone());
        let mirror = Mirror::new(peer.clone(), sender.clone());
        Self { peer, sender, receiver, mirror }
    }

    pub fn receive(&self, body: &[u8]) {
        let Some(frame) = Frame::decode(body) else { return };
        let exports: &Exports = &self.peer.shared.exports;
        match frame {
            Frame::Hello { process } => self.mirror.greeted_by(process),
            Frame::Subscribe => exports.subscribe(self.peer.session, &self.peer.link),
            Frame::Joined { actor, group } => self.mirror.joined(actor, group),
            Frame::Left { actor, group } => self.mirror.left(actor, &group),
            Frame::Stopped { actor } => self.mirror.stopped(actor),
            Frame::First { head, bytes } => self.receiver.first_piece(head, bytes),
            Frame::More { stream, bytes } => self.receiver.next_piece(stream, bytes),
            Frame::NoReply { call } => self.sender.finish_call(call, None),
            Frame::Received { pieces } => self.sender.confirm(pieces),
            Frame::Credit { actor, cost } => self.sender.credit(actor, cost),
            Frame::Stop { actor, reason } => {
                if let Some(actor) = exports.find(actor) {
                    actor.stop(reason.map(String::from));
                }
            }
            Frame::Kill { actor } => {
                if let Some(actor) = exports.find(actor) {
                    actor.kill();
                }
            }
        }
    }

    /// Ends when the peer has all that the application has sent so far, or when the session has ended.
    pub async fn flush(&self) {
        self.mirror.flush().await;
        self.sender.flush().await;
    }

    /// Confirms what has come, so that the peer does not count it as lost when the link ends.
    pub fn confirm_now(&self) {
        self.receiver.confirm();
    }

    pub fn end(&self) {
        self.peer.ended.cancel();
        self.peer.shared.exports.unsubscribe(self.peer.session);
        self.mirror.end();
        self.sender.end();
        self.receiver.end();
    }
}

#[cfg(test)]
mod tests;
