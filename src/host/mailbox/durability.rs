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

use super::{CURRENT, Mailbox};
use crate::{
    lifecycle::KillCause,
    message::{Envelope, Gate, Loss, Metadata},
};

impl Mailbox {
    /// Says whether the actor is waiting for its state.
    pub fn set_loading(&self, is_loading: bool) {
        self.state.lock().actor.is_loading = is_loading;
        self.wake();
    }

    /// The actor's replies pass through this gate.
    pub fn set_gate(&self, gate: Weak<dyn Gate>) {
        self.state.lock().actor.gate = Some(gate);
    }

    /// The store has confirmed all turns, so the actor may now count as unused.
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
