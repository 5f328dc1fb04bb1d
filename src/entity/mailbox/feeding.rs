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

use super::{
    ActorState, Mailbox, State, Ticket,
    turn::{Stage, Turn},
};
use crate::{
    entity::{dead_letter::Loss, letter::Letter, protocol::Code, reply_to::ReplyTo},
    mesh::Link,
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
        self.actor.cell.is_some() && self.turn.is_none() && !self.paused && !self.actor.is_held
    }

    pub(super) fn turn(&mut self, number: u64) -> Option<&mut Turn> {
        self.turn.as_mut().filter(|turn| turn.number == number)
    }

    fn begin_turn(&mut self, turn: Turn) -> u64 {
        self.turns += 1;
        self.turn.insert(Turn { number: self.turns, ..turn }).number
    }
}

type Locked<'a> = MutexGuard<'a, State>;

/// What has become of a letter that was due for the actor.
enum Delivery {
    Sent,
    /// The actor takes no more messages.
    Refused,
    /// The caller has gone.
    Withdrawn,
    ConversionPanicked,
}

impl Mailbox {
    /// Gives the actor the next message, if the actor is free. This runs the application's `From`.
    pub(in crate::entity) fn feed(self: &Arc<Self>) {
        let state = self.state.lock();
        if !state.actor.is_handling {
            self.feed_next(state);
        }
    }

    fn feed_next<'a>(self: &'a Arc<Self>, mut state: Locked<'a>) {
        while state.can_feed() && !self.hold_for_link(&mut state) {
            let Some((letter, actor)) = state.queue.remove(0).zip(state.actor.cell.clone()) else { break };
            let call = letter.call();
            let awaited = call
                .filter(|call| !call.chain.is_empty())
                .map(|call| (call.id, call.deadline, call.chain.clone()));
            let is_cast: bool = call.is_none() && !letter.is_fleeting();
            let number = state.begin_turn(Turn { is_cast, call: awaited, ..Turn::default() });
            let deadline = call.and_then(|call| call.deadline).unwrap_or(letter.envelope.arrived + OWED);
            state.actor.owed += 1;
            state.actor.owed_until = state.actor.owed_until.max(Some(deadline));
            let delivery = MutexGuard::unlocked(&mut state, || self.send(letter, number, &actor));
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
        if state.actor.is_watched {
            self.wake();
        }
    }

    fn send(self: &Arc<Self>, letter: Letter, turn: u64, actor: &ActorCell) -> Delivery {
        let ticket = Ticket::new(self.clone(), turn);
        if letter.call().is_some_and(ReplyTo::is_abandoned) {
            letter.refuse(Code::Withdrawn);
            return Delivery::Withdrawn;
        }
        let converted = || self.converted(turn, actor);
        match contain(|| (self.context.codec.deliver)(letter, ticket, actor, &converted)) {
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
            let cast: Option<Letter> = returned.or_else(|| self.context.restore(opened_cast?));
            self.context.lose(&self.identity, vec![cast], Loss::Conversion);
        });
    }

    /// Whether the next call has to wait, because its reply is likely to be large and the caller's link is
    /// congested.
    fn hold_for_link(self: &Arc<Self>, state: &mut State) -> bool {
        let link = state.queue.iter().next().filter(|_| state.bulky).and_then(|letter| letter.call()?.link());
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
        if let Some(letter) = turn.returned {
            let code = if turn.may_have_begun { Code::NoReply } else { Code::Dropped };
            MutexGuard::unlocked(state, || letter.refuse(code));
        }
    }

    pub(in crate::entity) fn started(self: &Arc<Self>, actor: ActorCell) {
        let mut state = self.state.lock();
        state.actor.cell = Some(actor);
        state.actor.has_started = true;
        self.feed_after_hook(state);
    }

    pub(in crate::entity) fn handler_begins(&self) {
        let state = &mut *self.state.lock();
        state.actor.is_handling = true;
        state.turn.iter_mut().for_each(Turn::handler_begins);
    }

    pub(in crate::entity) fn handler_returned(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.actor.is_handling = false;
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

    /// The actor will handle nothing more.
    pub(in crate::entity) fn ending(&self) {
        self.state.lock().actor.cell = None;
        self.wake();
    }

    /// Call this when the actor is gone. It takes back the message that the actor was sent but did not begin.
    pub(in crate::entity) async fn ended(&self) -> ActorState {
        self.ending();
        self.watch();
        self.until(|state| !state.turn.as_ref().is_some_and(Turn::is_sending)).await;
        let mut state = self.state.lock();
        self.restore_opened_cast(&mut state);
        let next = ActorState { owed_after: state.turns, ..ActorState::default() };
        let mut actor = mem::replace(&mut state.actor, next);
        actor.has_begun = actor.has_finished;
        if actor.owed > 0 {
            self.context.member.late_replies.send_modify(|count| *count += actor.owed);
        }
        match state.turn.take() {
            Some(turn) if turn.has_begun_converted() => {
                actor.has_begun = true;
                drop(state);
                turn.returned.into_iter().for_each(|letter| letter.refuse(Code::NoReply));
            }
            Some(Turn { returned: Some(mut letter), stamp, .. }) => {
                letter.envelope.stamp = letter.envelope.stamp.or(stamp);
                state.queue.put_back(letter);
            }
            Some(Turn { is_cast: true, may_have_begun: false, .. }) => {
                drop(state);
                self.context.lose(&self.identity, vec![None], Loss::Stopped);
            }
            turn => actor.has_begun |= turn.is_some_and(|turn| !turn.is_marker_alone),
        }
        actor
    }

    /// Rebuilds a cast that `From` has opened and that the actor has not begun.
    fn restore_opened_cast(&self, state: &mut Locked<'_>) {
        let unbegun = state.turn.as_mut().filter(|turn| !turn.may_have_begun);
        let Some(envelope) = unbegun.and_then(|turn| turn.opened_cast.take()) else { return };
        let cast: Option<Letter> = MutexGuard::unlocked(state, || self.context.restore(envelope));
        if let Some(turn) = &mut state.turn {
            turn.returned = cast;
        }
    }
}
