//! Gives the actor one message at a time, and detects when the actor has finished that message.
//!
//! The actor also gets messages that do not come from us, and we cannot look inside its type of message. So a
//! handler that returns may have handled some other message. If a handler opens or drops our request, that handler
//! is handling our message. Otherwise we send a *marker* behind the message. ractor drops the marker when it
//! reaches the front of ractor's mailbox, and by then our message's handler has returned.

use std::{
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::MutexGuard;
use ractor::ActorCell;
use tokio::time::Instant;

use super::{
    Locked, Mailbox, State,
    turn::{Stage, Turn},
};
use crate::{
    mesh::Link,
    message::{Envelope, Loss, ReplyTo, Tracking, protocol::Code},
    runtime::{contain, send_marker},
};

/// How long a message with no deadline keeps its entity from being idle, while it is unopened or unanswered.
const OWED: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// The mailbox of the actor whose hook is running.
    pub static CURRENT: Arc<Mailbox>;
}

impl State {
    pub(super) fn can_feed(&self) -> bool {
        self.actor.cell.is_some() && self.turn.is_none() && !self.is_paused && !self.actor.is_held
    }

    pub(super) fn turn(&mut self, number: u64) -> Option<&mut Turn> {
        self.turn.as_mut().filter(|turn| turn.number == number)
    }

    /// The handler has succeeded, which answers a call whose reply is `()`.
    pub(super) fn answer_unit_call(&mut self) {
        if let Some(call) = self.actor.unit_call.take() {
            call.reply(());
            self.turn.iter_mut().for_each(|turn| turn.call = None);
        }
    }

    fn begin_turn(&mut self, turn: Turn) -> u64 {
        self.turns += 1;
        self.turn.insert(Turn { number: self.turns, ..turn }).number
    }
}

/// What has become of an envelope that was due for the actor.
enum Delivery {
    Sent,
    /// The actor takes no more messages.
    Refused,
    /// The caller has gone, or would be gone before the reply.
    Withdrawn,
    ConversionPanicked,
}

impl Mailbox {
    /// Gives the actor the next message, if the actor is free. This runs the application's `From`.
    pub fn feed(self: &Arc<Self>) {
        let state = self.state.lock();
        if !state.actor.is_handling() {
            self.feed_next(state);
        }
    }

    fn feed_next<'a>(self: &'a Arc<Self>, mut state: Locked<'a>) {
        while state.can_feed() && !self.hold_for_link(&mut state) {
            let Some((envelope, actor)) = state.take_next().zip(state.actor.cell.clone()) else { break };
            let Some(envelope) = state.unless_spent_notice(envelope) else { continue };
            let call = envelope.call();
            let awaited = call
                .filter(|call| !call.chain.is_empty())
                .map(|call| (call.id, call.deadline, call.chain.clone()));
            let is_cast: bool = call.is_none() && !envelope.is_broadcast();
            let sent = envelope
                .sheddable_until()
                .map(|deadline| (Instant::now(), deadline - envelope.metadata.arrived));
            let number = state.begin_turn(Turn { is_cast, call: awaited, sent, ..Turn::default() });
            let deadline = call.and_then(|call| call.deadline).unwrap_or(envelope.metadata.arrived + OWED);
            state.actor.owed += 1;
            state.actor.owed_until = state.actor.owed_until.max(Some(deadline));
            let delivery = MutexGuard::unlocked(&mut state, || self.send(envelope, number, &actor));
            let Some(turn) = state.turn(number) else { break };
            let stage = mem::replace(&mut turn.stage, Stage::Sent);
            match delivery {
                Delivery::Sent if stage == Stage::NeedsMarker => self.mark(&mut state),
                Delivery::Sent => {}
                Delivery::Refused => {
                    turn.stage = Stage::Refused;
                    turn.may_have_begun = false;
                    state.actor.cell = None;
                }
                Delivery::ConversionPanicked if is_cast => self.lose_unconverted_cast(&mut state),
                Delivery::ConversionPanicked | Delivery::Withdrawn => Self::end_turn(&mut state),
            }
        }
        self.note_progress(&state);
    }

    fn send(self: &Arc<Self>, envelope: Envelope, turn: u64, actor: &ActorCell) -> Delivery {
        let tracking = Tracking::new(self.clone(), turn);
        if envelope.call().is_some_and(ReplyTo::is_abandoned) {
            envelope.refuse(Code::Withdrawn);
            return Delivery::Withdrawn;
        }
        if envelope.metadata.is_too_late {
            envelope.refuse(Code::Overloaded);
            return Delivery::Withdrawn;
        }
        #[cfg(feature = "opentelemetry_0_33")]
        let span = crate::message::trace::HandlerSpan::new(
            self.context.settings.name,
            &self.identity,
            &envelope.metadata.headers,
            envelope.call().is_some(),
        );
        let deliver = || {
            let Some(message) = (self.context.codec.convert)(envelope, tracking) else { return true };
            self.converted(turn, actor);
            let send = || message(actor);
            #[cfg(feature = "opentelemetry_0_33")]
            let send = || span.around(send);
            send()
        };
        match contain(deliver) {
            Ok(true) => Delivery::Sent,
            Ok(false) => Delivery::Refused,
            Err(cause) => {
                self.context.warn(&self.identity, "a message's `From` failed", &cause);
                Delivery::ConversionPanicked
            }
        }
    }

    /// The actor's `From` has returned, and the message is about to be sent.
    fn converted(&self, number: u64, actor: &ActorCell) {
        let mut state = self.state.lock();
        let Some(turn) = state.turn(number) else { return };
        turn.stage = Stage::Sending;
        if turn.opened_cast.is_some() || turn.returned.is_some() {
            turn.leading_marker = send_marker(actor);
        }
    }

    fn lose_unconverted_cast(&self, state: &mut Locked<'_>) {
        let Some(Turn { returned, opened_cast, .. }) = state.turn.take() else { return };
        MutexGuard::unlocked(state, || {
            let cast: Option<Envelope> = returned.or_else(|| self.context.restore(opened_cast?));
            self.context.lose(&self.identity, vec![cast], Loss::Conversion);
        });
    }

    /// Whether the next call has to wait, because its reply is likely to be large and the caller's link is
    /// congested.
    fn hold_for_link(self: &Arc<Self>, state: &mut State) -> bool {
        let link = state
            .queue
            .iter()
            .next()
            .filter(|_| state.has_large_replies)
            .and_then(|envelope| envelope.call()?.link());
        let Some(link): Option<Arc<Link>> = link.filter(|link| link.is_congested()).cloned() else {
            return false;
        };
        let mailbox = self.clone();
        tokio::spawn(async move {
            link.until_uncongested().await;
            mailbox.state.lock().actor.is_held = false;
            mailbox.feed();
        });
        state.actor.is_held = true;
        true
    }

    /// Sends a marker, and ends the turn when the actor reaches the marker.
    fn mark(self: &Arc<Self>, state: &mut State) {
        let (Some(turn), Some(actor)) = (&mut state.turn, &state.actor.cell) else { return };
        let Some(dropped) = send_marker(actor) else { return state.actor.cell = None };
        let mailbox = self.clone();
        let number = turn.number;
        turn.stage = Stage::Marked;
        tokio::spawn(async move {
            let _ = dropped.await;
            mailbox.reached_marker(number);
        });
    }

    fn reached_marker(self: &Arc<Self>, number: u64) {
        let mut state = self.state.lock();
        let Some(was_returned) = state.turn(number).map(|turn| turn.returned.is_some()) else { return };
        // A killed actor also drops the marker, with its whole mailbox. The only sign of the kill is that the actor
        // takes no more messages, so test that with another marker.
        state.actor.cell.take_if(|actor| was_returned && send_marker(actor).is_none());
        if state.actor.cell.is_some() {
            Self::end_turn(&mut state);
            self.feed_next(state);
        }
    }

    fn end_turn(state: &mut Locked<'_>) {
        let Some(turn) = state.turn.take() else { return };
        state.actor.has_finished |= turn.may_have_begun && !turn.is_marker_alone;
        if let Some(envelope) = turn.returned {
            let code = if turn.may_have_begun { Code::NoReply } else { Code::Dropped };
            MutexGuard::unlocked(state, || envelope.refuse(code));
        } else if let Some((cast, gate)) = turn.opened_cast.zip(state.actor.gate()) {
            MutexGuard::unlocked(state, || gate.keep_cast(cast));
        }
    }

    pub(in crate::host) fn started(self: &Arc<Self>, actor: ActorCell) {
        let mut state = self.state.lock();
        state.actor.cell = Some(actor).filter(|_| !state.actor.is_ending);
        state.actor.has_started = true;
        state.wants_restart = false;
        self.feed_after_hook(state);
        self.wake();
    }

    pub(in crate::host) fn handler_begins(&self) {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        state.actor.handling_since = Some(now);
        if let Some((sent, timeout)) = state.turn.as_mut().and_then(|turn| turn.sent.take()) {
            self.context.member.congestion.note_begin(now - sent, timeout, now);
        }
        state.turn.iter_mut().for_each(Turn::handler_begins);
    }

    pub(in crate::host) fn handler_returned(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.answer_unit_call();
        let is_first_call: bool =
            state.actor.handled == 0 && state.turn.as_ref().is_some_and(|turn| !turn.is_cast);
        if let Some(since) = state.actor.handling_since.take().filter(|_| is_first_call) {
            self.context.slots.queue.note_first_handler(since.elapsed());
        }
        state.actor.has_hung = false;
        state.actor.handled += 1;
        match &mut state.turn {
            Some(Turn { is_opened: true, .. }) | None => {
                Self::end_turn(&mut state);
                self.feed_after_hook(state);
            }
            Some(Turn { stage: stage @ Stage::Sending, .. }) => *stage = Stage::NeedsMarker,
            Some(Turn { stage: Stage::Sent, .. }) => self.mark(&mut state),
            Some(_) => {}
        }
    }

    /// The hook may have stopped the actor. If `From` then opened the next call, we could not get that call back.
    /// So a marker goes first, unless the kind's `From` is known to leave requests unopened.
    fn feed_after_hook<'a>(self: &'a Arc<Self>, mut state: Locked<'a>) {
        let is_safe = self.context.seen_whole.load(Relaxed) && !self.context.seen_opened.load(Relaxed);
        if !is_safe && state.can_feed() && !state.queue.is_empty() {
            state.begin_turn(Turn { is_marker_alone: true, stage: Stage::Sent, ..Turn::default() });
            self.mark(&mut state);
        }
        self.feed_next(state);
    }
}
