//! Reads an actor's stored messages and gives them to its mailbox, and turns what a turn has sent into effects.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;
use futures::future::OptionFuture;

use super::{Occasion, Session, State, Waiter};
use crate::{
    durable::{
        attempt::Attempt,
        body::{Body, Draft},
        inbox::{Seat, count_due},
        turn::TurnPlan,
    },
    message::{CallKey, Envelope, MessageId, Metadata, Origin, protocol::Code},
    store::{Effects, Key, Message, Move, Page},
    text::Escaped,
};

/// Travels with a stored message from the read to the message's turn.
pub(in crate::durable) struct Ticket {
    seat: Seat,
    pub attempt: Attempt,
    pub key: Option<CallKey>,
    reminder: Option<String>,
    /// The address and the body of a reminder that repeats.
    repeating: Option<(Bytes, Body)>,
}

impl Ticket {
    /// Sets the reminder again for its next tick. The handler can still cancel or replace the reminder.
    pub(super) fn plan_next_tick(&mut self, plan: &mut TurnPlan) {
        let Some((name, (address, body))) = self.reminder.clone().zip(self.repeating.take()) else { return };
        let place = self.attempt.place;
        // A message whose schedule cannot be read gets no ticket.
        let Some(Ok(firing)) = body.repeat.as_ref().map(|repeat| repeat.fire(place.due, plan.now)) else {
            return;
        };
        // Otherwise the trace of the turn that set the reminder would never end.
        let mut next = Body::new(body.message.clone(), &body.headers().without_trace());
        next.repeat = body.repeat;
        plan.ticks = firing.ticks;
        plan.reminders.insert(
            name,
            Some(Draft { receiver: place.receiver, address, body: next, due: Some(firing.next) }),
        );
    }
}

impl State {
    pub(super) fn effects_of(&mut self, plan: TurnPlan) -> Effects {
        let TurnPlan { now, deletes, messages, reminders, .. } = plan;
        let cancelled: Vec<String> = reminders.keys().cloned().collect();
        let reminders = reminders.into_iter().filter_map(|(name, draft)| Some((Some(name), draft?)));
        let finish = |(name, draft): (Option<String>, Draft)| {
            self.last_message_id += 1;
            draft.finish(MessageId(self.last_message_id), name, now, || self.receipts.next_due(now))
        };
        let messages: Vec<Message> =
            messages.into_iter().map(|draft| (None, draft)).chain(reminders).map(finish).collect();
        Effects { cancels_all: deletes, cancelled, messages, ..Effects::default() }
    }
}

impl Session {
    pub(super) fn read_messages_if_due(self: &Arc<Self>, state: &mut State) {
        if state.lost.is_none() && state.undone.is_none() && state.inbox.begin_read(state.pipeline.effects())
        {
            let key: Key = state.pipeline.stored().key;
            let storage = self.storage.clone();
            let session = Arc::downgrade(self);
            self.mailbox.context.member.shutdown.spawn(async move {
                let page: Page = storage.pages.ask(key).await;
                session.upgrade().inspect(|session| session.take_page(page));
            });
        }
    }

    /// The first of the actor's ready messages.
    pub async fn due_messages(&self) -> Vec<Message> {
        self.storage.pages.ask(self.stored().key).await.messages
    }

    fn take_page(self: &Arc<Self>, Page { mut messages, mut has_more }: Page) {
        let now: SystemTime = self.now();
        let due: usize = count_due(&messages, now);
        if due < messages.len() {
            has_more = due > 0;
            messages.truncate(due);
        }
        let page: Arc<()> = Arc::default();
        let mut envelopes: Vec<Envelope> = Vec::new();
        let mut unreadable: Vec<(Option<String>, Attempt, String)> = Vec::new();
        for message in messages {
            let body: Result<Body, String> = Body::read(message.body.clone());
            let blocks: bool = !body.as_ref().is_ok_and(|body| body.is_timed);
            let attempt = Attempt { place: message.place, earlier: message.progress.attempts, blocks };
            let seat = Seat { page: page.clone(), index: envelopes.len() };
            match body.and_then(|body| self.envelope(&message, body, attempt, seat)) {
                Ok(envelope) => envelopes.push(envelope),
                Err(cause) if blocks => {
                    has_more = false;
                    unreadable.push((None, attempt, cause));
                    break;
                }
                Err(cause) => unreadable.push((message.reminder, attempt, cause)),
            }
        }
        self.begin_page(&page, unreadable, now);
        let is_queued: bool = envelopes.is_empty() || self.mailbox.push_stored(envelopes);
        drop(page);
        let mut state = self.state.lock();
        if has_more && is_queued {
            state.inbox.notice();
        }
        self.read_messages_if_due(&mut state);
        drop(state);
        self.mailbox.note_stored();
    }

    /// A message that this build cannot read waits for a build that can. Each comes with its reminder's name, and the cause.
    fn begin_page(
        self: &Arc<Self>,
        page: &Arc<()>,
        unreadable: Vec<(Option<String>, Attempt, String)>,
        now: SystemTime,
    ) {
        let state = &mut *self.state.lock();
        state.inbox.begin_page(page);
        let postponed =
            unreadable.into_iter().filter(|(name, ..)| !state.inbox.is_cancelled(name.as_deref()));
        let moves = postponed
            .map(|(_, attempt, cause)| attempt.move_to(Some(attempt.postponed(&cause, now))))
            .collect();
        self.store_effects(state, Effects { moves, ..Effects::default() });
    }

    /// Runs the application's `Deserialize`. The error says why this build cannot read the message.
    fn envelope(
        &self,
        message: &Message,
        body: Body,
        attempt: Attempt,
        seat: Seat,
    ) -> Result<Envelope, String> {
        let value =
            self.mailbox.context.codec.decode(&body.message).map_err(|(code, detail)| match code {
                Code::UnknownMessage => {
                    format!("its receiver's build does not know the message `{}`", Escaped(&detail))
                }
                _ => format!("its receiver's build cannot decode the message: {detail}"),
            })?;
        if let Some(repeat) = &body.repeat {
            repeat
                .fire(attempt.place.due, attempt.place.due)
                .map_err(|error| format!("in its receiver's build, {error}"))?;
        }
        let mut envelope = Envelope::broadcast(value, message.body.len());
        envelope.metadata.headers = body.headers();
        let key: Option<CallKey> = CallKey::decode(&body.key);
        let repeating: Option<(Bytes, Body)> = body.repeat.is_some().then(|| (message.address.clone(), body));
        let ticket = Box::new(Ticket { seat, attempt, key, reminder: message.reminder.clone(), repeating });
        envelope.metadata.origin =
            Some(Box::new(Origin::Stored { id: attempt.place.id, ticket: Some(ticket) }));
        Ok(envelope)
    }

    /// `None` for a stored message that may no longer be handled, such as a reminder that has been cancelled.
    pub(super) async fn admit_cast(self: &Arc<Self>, metadata: &mut Metadata) -> Option<Occasion> {
        let Some(ticket) = metadata.origin.as_deref_mut().and_then(Origin::take_ticket) else {
            return Some(Occasion::Plain);
        };
        let ticket: Box<Ticket> = ticket.downcast().ok()?;
        let mut moves: Vec<Move> = Vec::new();
        if self.state.lock().inbox.admit(&ticket.seat, ticket.reminder.as_deref()) {
            let earlier = OptionFuture::from(ticket.key.map(|key| Box::pin(self.earlier_reply(key)))).await;
            let Some(earlier) = earlier.flatten() else { return Some(Occasion::Stored(ticket)) };
            // The message's sender cannot be told any more, so an operator has to decide.
            let park = || {
                ticket.attempt.failed("its idempotency key has been used with another message", 0, self.now())
            };
            moves.push(ticket.attempt.move_to((earlier.code() == Code::KeyReused).then(park)));
        }
        let state = &mut *self.state.lock();
        self.store_effects(state, Effects { moves, ..Effects::default() });
        drop(ticket);
        self.read_messages_if_due(state);
        None
    }

    /// Counts a rejected write against the first stored message in that write. That message is then tried alone.
    pub(super) fn count_rejection(&self, cause: &str) {
        let attempt =
            |waiter: &Waiter| if let Waiter::Message(attempt) = waiter { Some(*attempt) } else { None };
        let Some(attempt) = self.state.lock().pipeline.waiters_in_flight().find_map(attempt) else { return };
        let change = attempt.move_to(Some(attempt.failed(cause, self.storage.attempt_limit, self.now())));
        let storage = self.storage.clone();
        self.mailbox.context.member.shutdown.spawn(async move { _ = storage.moves.ask(change).await });
    }
}
