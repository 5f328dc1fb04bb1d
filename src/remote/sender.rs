//! Sends messages and replies on one link, and keeps the calls that await a reply.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use ractor::RpcReplyPort;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    budget::Reservation,
    frame::Frame,
    loss::Loss,
    message::{CALL_COST, Content, DEFAULT_TIMEOUT, Head, MESSAGE_LIMIT, Purpose, Stream, cost},
    outbox::Outbox,
    session::Peer,
};
use crate::time::after;

/// How often overdue calls are forgotten. A caller with a timeout has its own, exact timer.
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Sender {
    peer: Arc<Peer>,
    /// Also held while pieces are given to the link, so that they stay in order.
    outbox: Mutex<Outbox>,
    confirmed: Notify,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    pending: HashMap<u64, PendingCall>,
    last_id: u64,
    has_sweeper: bool,
}

/// Dropping it makes the call fail.
struct PendingCall {
    reply: RpcReplyPort<Vec<u8>>,
    deadline: Instant,
    _room: Reservation,
}

impl Sender {
    pub fn new(peer: Arc<Peer>) -> Arc<Self> {
        Arc::new(Self { peer, outbox: Mutex::default(), confirmed: Notify::new(), calls: Mutex::default() })
    }

    pub fn cast(&self, actor: u64, content: Content) {
        let _ = self.send(actor, Purpose::Cast, content);
    }

    pub fn call(self: &Arc<Self>, actor: u64, content: Content, reply: RpcReplyPort<Vec<u8>>) {
        let Some(room) = self.peer.shared.outgoing.reserve(self.peer.account(Stream::To(actor)), CALL_COST)
        else {
            return self.peer.lose(Loss::Overloaded, 1);
        };
        let timeout: Option<Duration> = reply.get_timeout();
        let deadline: Instant = after(timeout.unwrap_or(DEFAULT_TIMEOUT));
        let call: u64 = self.add_call(PendingCall { reply, deadline, _room: room });
        if self.send(actor, Purpose::Call { call, timeout }, content).is_err() {
            self.finish_call(call, None);
        }
    }

    /// Answers the peer's call to a local actor. With no reply, or one that is lost, the call fails at once.
    pub fn answer(&self, actor: u64, call: u64, reply: Option<Vec<u8>>) {
        let send =
            |args: Vec<u8>| self.send(actor, Purpose::Reply { call }, Content { args, ..Content::default() });
        if !matches!(reply.map(send), Some(Ok(()))) {
            self.peer.link.send_frame(&Frame::NoReply { call });
        }
    }

    /// A proxy asks for this only once, so the request needs no room and gets through to an overloaded actor.
    pub fn drain(&self, actor: u64) {
        let head: Head = Content::default().head(actor, Purpose::Drain);
        let _ = self.change_outbox(|outbox| outbox.push(head, Vec::new(), None));
    }

    /// Queues a message, or counts its loss.
    fn send(&self, actor: u64, purpose: Purpose, content: Content) -> Result<(), Loss> {
        let queue = || {
            let head: Head = content.head(actor, purpose);
            if head.length > MESSAGE_LIMIT {
                return Err(Loss::TooLarge);
            }
            let room = self.peer.shared.outgoing.reserve(self.peer.account(head.stream()), cost(head.length));
            let room: Reservation = room.ok_or(Loss::Overloaded)?;
            let payload: Vec<u8> = content.into_payload();
            self.change_outbox(|outbox| outbox.push(head, payload, Some(room)))
        };
        queue().inspect_err(|loss| self.peer.lose(*loss, 1))
    }

    pub fn credit(&self, actor: u64, cost: u64) {
        let _ = self.change_outbox(|outbox| outbox.credit(actor, cost));
    }

    pub fn confirm(&self, pieces: u64) {
        let _ = self.change_outbox(|outbox| outbox.confirm(pieces));
        self.confirmed.notify_waiters();
    }

    /// Makes a change, and sends whatever the outbox then allows.
    fn change_outbox(&self, change: impl FnOnce(&mut Outbox)) -> Result<(), Loss> {
        let mut outbox = self.outbox.lock();
        if self.peer.ended.is_cancelled() {
            return Err(Loss::Unlinked);
        }
        change(&mut outbox);
        outbox.transmit(|frame| self.peer.link.send_frame(frame));
        Ok(())
    }

    /// Ends when the peer has confirmed all that is queued now, or when the session has ended.
    pub async fn flush(&self) {
        let count: u64 = self.outbox.lock().pushed();
        loop {
            let confirmed = self.confirmed.notified();
            if self.outbox.lock().has_delivered(count) {
                return;
            }
            confirmed.await;
        }
    }

    /// Returns the call's id.
    fn add_call(self: &Arc<Self>, call: PendingCall) -> u64 {
        let mut calls = self.calls.lock();
        calls.last_id += 1;
        let id: u64 = calls.last_id;
        calls.pending.insert(id, call);
        if !mem::replace(&mut calls.has_sweeper, true) {
            self.peer.spawn(self.clone().sweep_calls());
        }
        id
    }

    /// Gives the caller its reply. With no reply, the call fails.
    pub fn finish_call(&self, call: u64, reply: Option<Vec<u8>>) {
        let pending: Option<PendingCall> = self.calls.lock().pending.remove(&call);
        if let (Some(pending), Some(reply)) = (pending, reply) {
            let _ = pending.reply.send(reply);
        }
    }

    /// Forgets the calls that are overdue or whose caller has gone, for as long as there are calls.
    async fn sweep_calls(self: Arc<Self>) {
        loop {
            sleep(SWEEP).await;
            let now = Instant::now();
            let mut calls = self.calls.lock();
            calls.pending.retain(|_, call| now < call.deadline && !call.reply.is_closed());
            if calls.pending.is_empty() {
                calls.pending.shrink_to_fit();
                calls.has_sweeper = false;
                return;
            }
        }
    }

    /// Call it once the session has ended. It counts what the peer may not have got, and fails the calls.
    pub fn end(&self) {
        let outbox: Outbox = mem::take(&mut self.outbox.lock());
        if let count @ 1.. = outbox.undelivered() {
            self.peer.lose(Loss::Unlinked, count);
        }
        self.calls.lock().pending.clear();
        self.confirmed.notify_waiters();
    }
}
