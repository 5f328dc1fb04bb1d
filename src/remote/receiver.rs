//! Takes the pieces from one link, gives the messages to local actors, and opens the peer's windows again.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use ractor::{ActorCell, RpcReplyPort, message::SerializedMessage};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout_at},
};

use super::{
    assembler::{Arrived, Assembler},
    budget::Reservation,
    frame::Frame,
    loss::Loss,
    mailbox,
    message::{CALL_COST, Content, DEFAULT_TIMEOUT, Head, MESSAGE_LIMIT, Purpose, Stream, cost},
    outbox::{ACTOR_WINDOW, LINK_WINDOW},
    sender::Sender,
    session::Peer,
};
use crate::{runtime::Receipt, time::after};

/// Confirmations and credit wait so long for more to gather, unless a quarter of their window is in use.
const GATHER: Duration = Duration::from_millis(5);

pub(super) struct Receiver {
    peer: Arc<Peer>,
    sender: Arc<Sender>,
    assembler: Mutex<Assembler>,
    unconfirmed: Mutex<Unconfirmed>,
    /// An actor has an entry for as long as a task returns credit for the actor.
    unmarked: Mutex<HashMap<u64, Batch>>,
}

#[derive(Default)]
struct Unconfirmed {
    pieces: u64,
    cost: usize,
}

/// Messages in an actor's mailbox for which no task is waiting yet.
#[derive(Default)]
struct Batch {
    rooms: Vec<Reservation>,
    cost: usize,
    last_receipt: Option<Receipt>,
}

impl Receiver {
    pub fn new(peer: Arc<Peer>, sender: Arc<Sender>) -> Arc<Self> {
        Arc::new(Self {
            peer,
            sender,
            assembler: Mutex::default(),
            unconfirmed: Mutex::default(),
            unmarked: Mutex::default(),
        })
    }

    pub fn first_piece(self: &Arc<Self>, head: Head, bytes: &[u8]) {
        let room: Result<Reservation, Loss> = if head.length > MESSAGE_LIMIT {
            Err(Loss::TooLarge)
        } else {
            self.reserve(head.stream(), cost(head.length))
        };
        let arrived: Option<Arrived> = self.assembler.lock().first(head, bytes, room);
        self.after_piece(bytes, arrived);
    }

    pub fn next_piece(self: &Arc<Self>, stream: Stream, bytes: &[u8]) {
        let arrived: Option<Arrived> = self.assembler.lock().more(stream, bytes);
        self.after_piece(bytes, arrived);
    }

    fn reserve(&self, stream: Stream, bytes: usize) -> Result<Reservation, Loss> {
        self.peer.shared.incoming.reserve(self.peer.account(stream), bytes).ok_or(Loss::Overloaded)
    }

    fn after_piece(self: &Arc<Self>, piece: &[u8], arrived: Option<Arrived>) {
        self.confirm_soon(piece);
        let Some(Arrived { head, content }) = arrived else { return };
        if let Err(loss) = content.and_then(|(content, room)| self.deliver(&head, content, room)) {
            self.refuse(&head, loss);
        }
    }

    fn confirm_soon(self: &Arc<Self>, piece: &[u8]) {
        let mut unconfirmed = self.unconfirmed.lock();
        unconfirmed.pieces += 1;
        unconfirmed.cost += cost(piece.len());
        if unconfirmed.cost >= LINK_WINDOW / 4 {
            drop(unconfirmed);
            self.confirm();
        } else if unconfirmed.pieces == 1 {
            let receiver = self.clone();
            self.peer.spawn(async move {
                sleep(GATHER).await;
                receiver.confirm();
            });
        }
    }

    /// Tells the peer how many more pieces have come.
    pub fn confirm(&self) {
        let Unconfirmed { pieces, .. } = mem::take(&mut *self.unconfirmed.lock());
        if pieces > 0 {
            self.peer.link.send_frame(&Frame::Received { pieces });
        }
    }

    fn deliver(self: &Arc<Self>, head: &Head, content: Content, room: Reservation) -> Result<(), Loss> {
        let Content { variant, args, metadata } = content;
        if let Purpose::Reply { call } = head.purpose {
            self.sender.finish_call(call, Some(args));
            return Ok(());
        }
        let actor: ActorCell = self.peer.shared.exports.find(head.actor).ok_or(Loss::Stopped)?;
        let receipt: Option<Receipt> = match head.purpose {
            Purpose::Call { call, timeout } => {
                let call_room: Reservation = self.reserve(head.stream(), CALL_COST)?;
                let (port, replied) = oneshot::channel::<Vec<u8>>();
                let reply: RpcReplyPort<Vec<u8>> = match timeout {
                    Some(timeout) => (port, timeout).into(),
                    None => port.into(),
                };
                let receipt =
                    mailbox::send(&actor, SerializedMessage::Call { variant, args, reply, metadata })?;
                let sender = self.sender.clone();
                let pid: u64 = head.actor;
                let deadline = after(timeout.unwrap_or(DEFAULT_TIMEOUT));
                self.peer.spawn(async move {
                    let reply: Option<Vec<u8>> =
                        timeout_at(deadline, replied).await.ok().and_then(Result::ok);
                    sender.answer(pid, call, reply);
                    drop(call_room);
                });
                receipt
            }
            Purpose::Drain => {
                actor.drain().map_err(|_| Loss::Stopped)?;
                None
            }
            _ => mailbox::send(&actor, SerializedMessage::Cast { variant, args, metadata })?,
        };
        self.hold_until_handled(actor, room, receipt);
        Ok(())
    }

    fn refuse(&self, head: &Head, loss: Loss) {
        match head.purpose {
            Purpose::Call { call, .. } => self.sender.answer(head.actor, call, None),
            Purpose::Reply { call } => self.sender.finish_call(call, None),
            Purpose::Cast | Purpose::Drain => {}
        }
        if let Stream::To(actor) = head.stream() {
            self.peer.link.send_frame(&Frame::Credit { actor, cost: cost(head.length) as u64 });
        }
        // Nothing is lost if the actor that is to drain has stopped already.
        if (head.purpose, loss) != (Purpose::Drain, Loss::Stopped) {
            self.peer.lose(loss, 1);
        }
    }

    /// Keeps a message's room, and its credit, until the actor has handled the message.
    fn hold_until_handled(self: &Arc<Self>, actor: ActorCell, room: Reservation, receipt: Option<Receipt>) {
        let mut unmarked = self.unmarked.lock();
        let batch: &mut Batch = match unmarked.entry(actor.get_id().pid()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                // The task outlives the session, because the messages stay in the mailbox when the link ends.
                self.peer.shared.shutdown.spawn(self.clone().return_credit(actor));
                entry.insert(Batch::default())
            }
        };
        batch.cost += room.bytes();
        batch.rooms.push(room);
        if receipt.is_some() {
            batch.last_receipt = receipt;
        }
    }

    /// Returns the credit for one batch after another, until no message has come during a batch.
    async fn return_credit(self: Arc<Self>, actor: ActorCell) {
        let pid: u64 = actor.get_id().pid();
        while let Some(cost) = self.unmarked_cost(pid) {
            if cost < ACTOR_WINDOW / 4 {
                sleep(GATHER).await;
            }
            let batch: Batch = self.unmarked.lock().get_mut(&pid).map(mem::take).unwrap_or_default();
            mailbox::handled(&actor, batch.last_receipt).await;
            drop(batch.rooms);
            self.peer.link.send_frame(&Frame::Credit { actor: pid, cost: batch.cost as u64 });
        }
    }

    /// The cost of the actor's next batch. If that batch is empty, this removes the actor's entry.
    fn unmarked_cost(&self, pid: u64) -> Option<usize> {
        let mut unmarked = self.unmarked.lock();
        let cost: Option<usize> = unmarked.get(&pid).map(|batch| batch.cost).filter(|cost| *cost > 0);
        if cost.is_none() {
            unmarked.remove(&pid);
        }
        cost
    }

    /// Frees the messages that have come in part. The peer counts them as lost.
    pub fn end(&self) {
        *self.assembler.lock() = Assembler::default();
    }
}
