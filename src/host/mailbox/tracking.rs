//! What a mailbox does when one of its requests is opened, answered or dropped.

use std::{mem, ptr, sync::atomic::Ordering::Relaxed, thread};

use super::{CURRENT, Mailbox, State, turn::Stage};
use crate::message::{
    Envelope, Headers, Loss, Metadata, Progress, ReplyTo, Tracker, headers::open, protocol::Code,
};

/// After a reply of this many bytes, an entity's next call waits for room on its link.
const LARGE_REPLY: usize = 16 << 10;

/// Who has opened a request, or has dropped it unopened.
#[derive(Clone, Copy, PartialEq)]
enum Opener {
    /// The actor's `From`.
    Conversion,
    Hook,
    /// Another task, or ractor as it drops the mailbox or the state of an actor that has ended.
    Other,
}

impl Tracker for Mailbox {
    fn opened(&self, progress: &mut Progress, metadata: Box<Metadata>, headers: &Headers) {
        let state = &mut *self.state.lock();
        let agreed = state.open_requests.open(headers);
        progress.is_open = true;
        if let Some(reply_to) = &mut progress.reply_to {
            reply_to.gate = state.actor.gate();
        }
        let opener: Opener = self.note_opener(state, progress);
        if opener == Opener::Hook {
            open::note_opened(headers, agreed);
        }
        if let Some(turn) = state.turn(progress.turn).filter(|turn| turn.is_cast && opener != Opener::Other) {
            turn.opened_cast = Some(metadata);
        }
        if progress.reply_to.is_none() && mem::take(&mut progress.is_owed) {
            self.settle(state, progress);
        }
    }

    fn returned(&self, progress: &Progress, envelope: Envelope) {
        let mut state = self.state.lock();
        if self.note_opener(&mut state, progress) == Opener::Hook {
            // A handler can act on a message without opening it, as with `Message::Reload(_)`.
            let Envelope { message, mut metadata } = envelope;
            if let Some(mut reply_to) = metadata.reply_to.take() {
                reply_to.gate = state.actor.gate();
                self.leave_unanswered(&mut state, progress, reply_to);
            } else if let Some(turn) = state.turn(progress.turn).filter(|turn| turn.is_cast) {
                turn.opened_cast = Some(metadata);
            }
            drop(state);
            return drop(message);
        }
        // ractor drops an actor's mailbox before its state. So a request that is dropped with the state, or later, had
        // been put aside by the actor, and must not be delivered again.
        let has_no_state: bool = state.actor.has_no_state;
        let is_undelivered = |turn: &&mut super::Turn| !(has_no_state && turn.may_have_begun);
        if let Some(turn) = state.turn(progress.turn).filter(is_undelivered) {
            return turn.returned = Some(envelope);
        }
        let has_ended: bool = !state.actor.takes_messages() || progress.turn <= state.actor.owed_after;
        drop(state);
        match envelope.call() {
            None if has_ended => self.context.discard(&self.identity, vec![envelope], Loss::Stopped),
            _ => envelope.refuse(Code::Dropped),
        }
    }

    fn finished(&self, progress: &mut Progress, reply_length: Option<usize>) {
        let state = &mut *self.state.lock();
        if let Some(length) = reply_length {
            state.has_large_replies = length >= LARGE_REPLY;
        }
        if let Some(reply_to) = progress.reply_to.take() {
            self.leave_unanswered(state, progress, reply_to);
        }
        if mem::take(&mut progress.is_open) {
            open::note_closed(state.open_requests.close());
        }
        if mem::take(&mut progress.is_owed) {
            self.settle(state, progress);
        }
    }
}

impl Mailbox {
    fn is_in_hook(&self) -> bool {
        CURRENT.try_with(|current| ptr::eq(&**current, self)).unwrap_or(false)
    }

    /// Tells the request's turn, if that turn is still under way, that the request has been opened or dropped.
    fn note_opener(&self, state: &mut State, progress: &Progress) -> Opener {
        let is_in_hook: bool = self.is_in_hook();
        let Some(turn) = state.turn(progress.turn) else {
            return if is_in_hook { Opener::Hook } else { Opener::Other };
        };
        let (opener, seen) = if turn.stage == Stage::Converting {
            (Opener::Conversion, &self.context.seen_opened)
        } else if is_in_hook {
            turn.is_opened = true;
            (Opener::Hook, &self.context.seen_whole)
        } else {
            return Opener::Other;
        };
        // Write the flag only once, so that threads can keep it in their caches.
        if !seen.load(Relaxed) {
            seen.store(true, Relaxed);
        }
        opener
    }

    /// The actor has dropped a call without a reply.
    fn leave_unanswered(&self, state: &mut State, progress: &Progress, reply_to: ReplyTo) {
        let is_in_hook: bool = self.is_in_hook();
        let is_own_handler: bool = is_in_hook
            && state.actor.is_handling()
            && state.turn(progress.turn).is_some_and(|turn| turn.may_have_begun);
        if let Some(notice) = state.actor.kill_notice().filter(|_| progress.turn > state.actor.owed_after) {
            reply_to.interrupt(&notice);
        } else if is_in_hook && thread::panicking() {
            reply_to.fail("failed or panicked");
        } else if is_own_handler && (progress.has_unit_reply || reply_to.is_from_store) {
            state.actor.unit_call = Some(Box::new(reply_to));
        } else {
            reply_to.respond(Code::NoReply, Vec::new());
        }
    }

    /// The actor owes this request nothing more.
    fn settle(&self, state: &mut State, progress: &Progress) {
        if progress.turn > state.actor.owed_after {
            state.actor.owed -= 1;
            state.actor.owed_until.take_if(|_| state.actor.owed == 0);
        } else {
            self.context.member.late_replies.send_modify(|count| *count -= 1);
        }
        // A durable actor's reply leaves only after its turn, so its caller is still waiting.
        let has_caller: bool = state.actor.unit_call.is_some() || state.actor.gate.is_some();
        if let Some(turn) = state.turn(progress.turn).filter(|_| !has_caller) {
            turn.call = None;
        }
        self.note_progress(state);
    }
}
