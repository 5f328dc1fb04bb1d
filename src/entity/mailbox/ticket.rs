//! A request and its `Reply` carry a ticket, which tells the mailbox when they are opened, answered or dropped.

use std::{
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{CURRENT, Mailbox, State, turn::Stage};
use crate::entity::{
    Headers,
    dead_letter::Loss,
    headers::open,
    letter::{Envelope, Letter},
    protocol::Code,
    reply_to::ReplyTo,
};

/// After a reply of this many bytes, an entity's next call waits for room on its link.
const BULKY: usize = 16 << 10;

pub(in crate::entity) struct Ticket {
    mailbox: Arc<Mailbox>,
    turn: u64,
    /// The call is not answered yet, or the cast is not opened yet.
    is_owed: bool,
    /// The request counts among the actor's open requests.
    is_open: bool,
}

/// Who has opened a request, or has dropped it unopened.
#[derive(Clone, Copy, PartialEq)]
enum Opener {
    /// The actor's `From`.
    Conversion,
    Hook,
    /// Another task, or ractor as it drops the mailbox of an actor that has ended.
    Other,
}

impl Ticket {
    pub(super) fn new(mailbox: Arc<Mailbox>, turn: u64) -> Self {
        Self { mailbox, turn, is_owed: true, is_open: false }
    }

    #[cfg(feature = "opentelemetry_0_33")]
    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    /// Tells the request's turn, if that turn is still under way, that the request has been opened or dropped.
    fn note_opener(&self, state: &mut State) -> Opener {
        let is_in_hook = CURRENT.try_with(|current| Arc::ptr_eq(current, &self.mailbox)).unwrap_or(false);
        let Some(turn) = state.turn(self.turn) else {
            return if is_in_hook { Opener::Hook } else { Opener::Other };
        };
        let (opener, seen) = if turn.stage == Stage::Converting {
            (Opener::Conversion, &self.mailbox.context.seen_opened)
        } else if is_in_hook {
            turn.is_opened = true;
            (Opener::Hook, &self.mailbox.context.seen_whole)
        } else {
            return Opener::Other;
        };
        // Write the flag only once, so that threads can keep it in their caches.
        if !seen.load(Relaxed) {
            seen.store(true, Relaxed);
        }
        opener
    }

    /// The request is being opened. Returns the way back to its caller, or `None` for a cast.
    pub fn open(&mut self, mut envelope: Box<Envelope>, headers: &Headers) -> Option<ReplyTo> {
        let reply_to: Option<ReplyTo> = envelope.reply_to.take();
        let mut state = self.mailbox.state.lock();
        let agreed = state.open_requests.open(headers);
        self.is_open = true;
        match (self.note_opener(&mut state), state.turn(self.turn)) {
            (Opener::Hook, _) => open::note_opened(headers, agreed),
            (Opener::Conversion, Some(turn)) if turn.is_cast => turn.opened_cast = Some(envelope),
            _ => {}
        }
        if reply_to.is_none() && mem::take(&mut self.is_owed) {
            self.settle(&mut state);
        }
        reply_to
    }

    /// The request is being dropped unopened.
    pub fn give_back(&self, letter: Letter) {
        let mut state = self.mailbox.state.lock();
        if self.note_opener(&mut state) == Opener::Hook {
            drop(state);
            // A handler can act on a message without opening it, as with `Message::Reload(_)`.
            return letter.refuse(Code::NoReply);
        }
        if let Some(turn) = state.turn(self.turn) {
            return turn.returned = Some(letter);
        }
        // The actor kept the request for later, and has now ended.
        let is_lost = state.actor.cell.is_none() || self.turn <= state.actor.owed_after;
        drop(state);
        match letter.call() {
            None if is_lost => {
                self.mailbox.context.discard(&self.mailbox.identity, vec![letter], Loss::Stopped)
            }
            _ => letter.refuse(Code::Dropped),
        }
    }

    /// Notes the length of the reply, and ends the call.
    pub fn replied(mut self, length: usize) {
        self.finish(Some(length));
    }

    fn finish(&mut self, reply_length: Option<usize>) {
        if !self.is_owed && !self.is_open {
            return;
        }
        let state = &mut *self.mailbox.state.lock();
        state.bulky = reply_length.map_or(state.bulky, |length| length >= BULKY);
        if mem::take(&mut self.is_open) {
            open::note_closed(state.open_requests.close());
        }
        if mem::take(&mut self.is_owed) {
            self.settle(state);
        }
    }

    /// The actor owes this request nothing more.
    fn settle(&self, state: &mut State) {
        if self.turn > state.actor.owed_after {
            state.actor.owed -= 1;
        } else {
            self.mailbox.context.member.late_replies.send_modify(|count| *count -= 1);
        }
        if let Some(turn) = state.turn(self.turn) {
            turn.call = None;
        }
        if state.actor.is_watched {
            self.mailbox.wake();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.finish(None);
    }
}
