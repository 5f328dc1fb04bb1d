//! Decides which piece of which message goes on a link next. It reads no clock and does no I/O.
//!
//! Two windows hold messages back. An actor's window limits what the actor has been sent and has not yet worked
//! through, so the backlog of a slow actor stays here. The link's window limits the pieces that the peer has not
//! yet read, so remote actors never fill the link's queue. The streams that may send take turns, a piece each.

use std::collections::{HashMap, VecDeque};

use super::{
    budget::Reservation,
    frame::Frame,
    message::{Head, Stream, cost},
};

/// A message may begin while its actor owes less credit than this.
pub(super) const ACTOR_WINDOW: usize = 2 << 20;
/// A piece may be sent while the unconfirmed pieces cost less than this.
pub(super) const LINK_WINDOW: usize = 1 << 20;
const PIECE: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    queues: HashMap<Stream, Queue>,
    /// The streams that may send a piece, in the order of their turns.
    turns: VecDeque<Stream>,
    unconfirmed: VecDeque<SentPiece>,
    unconfirmed_cost: usize,
    /// How many messages have been pushed. Each message has the count before it as its number.
    pushed: u64,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Queued>,
    /// How many bytes of the first message have been sent.
    sent: usize,
    /// The cost of the messages that have begun, and for which no credit has come. Replies need no credit.
    owed_credit: usize,
    has_turn: bool,
}

struct Queued {
    number: u64,
    head: Head,
    payload: Vec<u8>,
    _room: Option<Reservation>,
}

struct SentPiece {
    message: u64,
    cost: usize,
    is_last: bool,
}

impl Outbox {
    /// `room` is freed when the last piece of the message has been sent.
    pub fn push(&mut self, head: Head, payload: Vec<u8>, room: Option<Reservation>) {
        let message = Queued { number: self.pushed, head, payload, _room: room };
        self.pushed += 1;
        self.queues.entry(head.stream()).or_default().messages.push_back(message);
        self.review(head.stream());
    }

    /// The actor has worked through messages that cost `credit`.
    pub fn credit(&mut self, actor: u64, credit: u64) {
        if let Some(queue) = self.queues.get_mut(&Stream::To(actor)) {
            queue.owed_credit = queue.owed_credit.saturating_sub(credit.try_into().unwrap_or(usize::MAX));
            self.review(Stream::To(actor));
        }
    }

    /// The peer has read so many more pieces.
    pub fn confirm(&mut self, pieces: u64) {
        let count = pieces.min(self.unconfirmed.len() as u64) as usize;
        self.unconfirmed_cost -= self.unconfirmed.drain(..count).map(|piece| piece.cost).sum::<usize>();
    }

    /// Hands `send` every piece that the windows allow now.
    pub fn transmit(&mut self, mut send: impl FnMut(&Frame<'_>)) {
        while self.unconfirmed_cost < LINK_WINDOW
            && let Some(stream) = self.turns.pop_front()
        {
            if let Some(piece) = self.queues.get_mut(&stream).and_then(|queue| queue.send_piece(&mut send)) {
                self.unconfirmed_cost += piece.cost;
                self.unconfirmed.push_back(piece);
            }
            self.review(stream);
        }
    }

    /// Gives the stream a turn if it may send, and forgets the stream if it is idle.
    fn review(&mut self, stream: Stream) {
        let Some(queue) = self.queues.get_mut(&stream) else { return };
        if queue.messages.is_empty() {
            if queue.owed_credit == 0 {
                self.queues.remove(&stream);
            }
        } else if !queue.has_turn && (queue.sent > 0 || queue.owed_credit < ACTOR_WINDOW) {
            queue.has_turn = true;
            self.turns.push_back(stream);
        }
    }

    pub fn pushed(&self) -> u64 {
        self.pushed
    }

    /// Whether the peer has confirmed all of the first `count` messages that were pushed.
    pub fn has_delivered(&self, count: u64) -> bool {
        let waiting = self.queues.values().filter_map(|queue| Some(queue.messages.front()?.number));
        waiting.chain(self.unconfirmed.iter().map(|piece| piece.message)).all(|number| number >= count)
    }

    /// How many messages the peer has not confirmed in full.
    pub fn undelivered(&self) -> usize {
        let waiting: usize = self.queues.values().map(|queue| queue.messages.len()).sum();
        waiting + self.unconfirmed.iter().filter(|piece| piece.is_last).count()
    }
}

impl Queue {
    fn send_piece(&mut self, send: &mut impl FnMut(&Frame<'_>)) -> Option<SentPiece> {
        self.has_turn = false;
        let Queued { number, head, payload, .. } = self.messages.front()?;
        let end: usize = payload.len().min(self.sent + PIECE);
        let bytes: &[u8] = &payload[self.sent..end];
        if self.sent == 0 {
            send(&Frame::First { head: *head, bytes });
            if let Stream::To(_) = head.stream() {
                self.owed_credit += cost(head.length);
            }
        } else {
            send(&Frame::More { stream: head.stream(), bytes });
        }
        let piece = SentPiece { message: *number, cost: cost(bytes.len()), is_last: end == payload.len() };
        self.sent = end;
        if piece.is_last {
            self.messages.pop_front();
            self.sent = 0;
        }
        Some(piece)
    }
}

#[cfg(test)]
mod tests;
