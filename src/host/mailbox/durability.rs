//! What a mailbox does for an actor whose state is stored.

use std::{
    ptr,
    sync::{Arc, Weak},
};

use ractor::ActorCell;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{Ahead, CURRENT, Mailbox, State};
use crate::{
    lifecycle::KillCause,
    message::{Envelope, Gate, Loss, Metadata, Notice, Origin, protocol::Code},
};

/// What a mailbox has been used for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Unknown,
    /// Only for stored messages that have fallen due together with those of very many other actors.
    Crowd,
    Ordinary,
}

impl Purpose {
    pub fn note(&mut self, envelope: &Envelope) {
        *self = match (*self, envelope.metadata.origin.as_deref()) {
            (Self::Unknown | Self::Crowd, Some(Origin::Notice(Notice { is_crowd: true }))) => Self::Crowd,
            _ => Self::Ordinary,
        };
    }
}

impl State {
    /// Takes the envelope that the actor gets next. Calls and casts take turns with a page of stored messages, and so do not
    /// wait for the whole page.
    pub(super) fn take_next(&mut self) -> Option<Envelope> {
        let other =
            self.has_fed_stored.then(|| self.queue.iter().position(|envelope| !envelope.is_from_inbox()));
        let envelope: Envelope = self.queue.start(other.flatten().unwrap_or(0), 1)?;
        self.has_fed_stored = envelope.is_from_inbox();
        Some(envelope)
    }

    /// Answers a notice, unless the notice has to wait for the actor to start. Returns any envelope that is not answered.
    pub(super) fn unless_spent_notice(&self, envelope: Envelope) -> Option<Envelope> {
        if !envelope.is_notice() {
            return Some(envelope);
        }
        match self.actor.gate().filter(|_| self.actor.takes_messages() && !self.is_paused) {
            Some(gate) => gate.notice(),
            None if self.queue.iter().any(Envelope::is_notice) => {}
            None => return Some(envelope),
        }
        envelope.refuse(Code::Done);
        None
    }
}

impl Mailbox {
    /// Whether the actor should stop as soon as it is idle, so that a crowd of actors need not fit in memory.
    pub fn is_of_crowd(&self) -> bool {
        self.context.settings.is_durable && self.state.lock().purpose == Purpose::Crowd
    }

    /// Queues stored messages for the running actor, for as long as there is room. Returns whether all are queued.
    pub fn push_stored(self: &Arc<Self>, envelopes: Vec<Envelope>) -> bool {
        let mut envelopes = envelopes.into_iter();
        let mut state = self.state.lock();
        if !state.actor.takes_messages() || state.is_paused || self.context.member.shutdown.is_ending() {
            drop(state);
            return false;
        }
        let refused = envelopes.find_map(|envelope| state.queue.push(envelope, Ahead::Message).err());
        self.note_use(&mut state, Instant::now());
        if state.actor.is_handling() {
            self.wake();
        }
        drop(state);
        self.feed();
        refused.is_none()
    }

    /// A durable actor's handler has succeeded. Its reply belongs to its turn, so that reply cannot wait for the hook's end.
    pub fn answer_unit_call(&self) {
        self.state.lock().answer_unit_call();
    }

    /// Says whether the actor is waiting for its state.
    pub fn set_loading(&self, is_loading: bool) {
        self.state.lock().actor.is_loading = is_loading;
        self.wake();
    }

    /// The actor's replies pass through this gate.
    pub fn set_gate(&self, gate: Weak<dyn Gate>) {
        self.state.lock().actor.gate = Some(gate);
    }

    /// The store has answered, so the actor may now count as unused.
    pub fn note_stored(&self) {
        self.note_progress(&self.state.lock());
    }

    /// Kills the actor whose replies pass through `gate`, unless that actor has ended already.
    pub fn kill_durable(&self, gate: &dyn Gate, actor: &ActorCell, cause: &str) {
        let mut state = self.state.lock();
        if state.actor.gate.as_ref().is_some_and(|own| ptr::addr_eq(own.as_ptr(), gate)) {
            state.actor.note_kill(KillCause::Revoked);
            drop(state);
            self.context.warn(&self.identity, "a durable actor has to load its state again", cause);
            actor.kill();
            self.wake();
        }
    }

    /// Reports casts that were handled, and whose turns may not be stored.
    pub fn lose_unstored(&self, casts: Vec<Metadata>) {
        let restore = |cast: Metadata| self.context.restore(Box::new(Metadata { in_doubt: true, ..cast }));
        let casts: Vec<Option<Envelope>> = casts.into_iter().map(restore).collect();
        self.context.lose(&self.identity, casts, Loss::Unstored);
    }
}

/// What a durable actor's hook has to wait for before it sends anything.
pub(crate) struct EarlierTurns(oneshot::Receiver<()>);

impl EarlierTurns {
    /// `None` outside the hooks of a durable actor, and if its earlier turns are stored.
    pub fn of_current_actor() -> Option<Self> {
        let gate = |mailbox: &Arc<Mailbox>| mailbox.state.lock().actor.gate();
        CURRENT.try_with(gate).ok()??.earlier_turns().map(Self)
    }

    /// The error says why nothing may be sent.
    pub async fn until_stored(self, deadline: Instant) -> Result<(), &'static str> {
        match timeout_at(deadline, self.0).await {
            Ok(Ok(())) => Ok(()),
            _ => Err("the sender is a durable actor, and the store has not confirmed its earlier turns"),
        }
    }
}
