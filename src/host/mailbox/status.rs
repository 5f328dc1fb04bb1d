//! What others read of a mailbox: the lifecycle, the cap on running entities, a pool of workers, and operators.

use tokio::time::Instant;

use super::Mailbox;
use crate::{
    host::Wait,
    lifecycle::{ActorStatus, Backlog, Lifecycle, State},
    text::Escaped,
};

/// One identity, for operators.
pub(crate) struct Summary {
    pub state: State,
    pub wait: Option<Wait>,
    pub takes_messages: bool,
    /// The messages that wait, and their bytes.
    pub messages: usize,
    pub bytes: usize,
    pub delayed: usize,
    /// The messages that wait, plus the messages that the actor has not finished or not answered.
    pub jobs: usize,
}

/// A handler that is running.
#[derive(Clone, Copy)]
pub(crate) struct RunningHandler {
    pub since: Instant,
    /// The deadline of its call. `None` for a cast or the actor's own message, and once the call is answered.
    pub deadline: Option<Instant>,
}

/// What the cap finds when it tries to stop an entity.
pub(in crate::host) enum Eviction {
    Begun,
    /// The entity has been used since, and this is the number of its last use.
    UsedAgain(u64),
    /// The entity is idle, but a caller waits for its reply until this time.
    AwaitedUntil(Instant),
    Busy,
}

/// A running actor waits only while it is in a handler, and an identity that needs no actor waits for nothing.
fn wait_in(state: State, since: Instant, handling_since: Option<Instant>) -> Option<Wait> {
    match state {
        State::Running => handling_since.map(|since| Wait { state, since }),
        State::Dormant | State::Gone => None,
        _ => Some(Wait { state, since }),
    }
}

impl Mailbox {
    pub fn status(&self) -> (Backlog, ActorStatus) {
        let state = self.state.lock();
        let backlog = Backlog {
            has_waiting: !state.queue.is_empty(),
            next_due: state.queue.next_due(),
            wants_restart: state.wants_restart,
            calls_from_actors: state.calls_from_actors,
        };
        let actor = ActorStatus {
            is_loading: state.actor.is_loading,
            has_started: state.actor.has_started,
            is_ending: state.actor.is_ending || (state.actor.has_started && !state.actor.takes_messages()),
            is_paused: state.is_paused,
            has_message: state.turn.is_some(),
            handling_since: state.actor.handling_since,
            has_hung: state.actor.has_hung,
            busy_until: state.busy_until,
            owed_until: state.actor.owed_until(),
            awaits_store: state.actor.awaits_store(),
            last_used: Some(state.last_used),
            awaits_idle_stop: state.awaits_idle_stop,
        };
        (backlog, actor)
    }

    pub fn is_empty(&self) -> bool {
        self.status().0.is_empty()
    }

    pub fn summary(&self) -> Summary {
        let state = self.state.lock();
        let (messages, bytes) = state.queue.size();
        let is_busy: bool = state.turn.is_some() || state.actor.is_handling();
        Summary {
            state: state.shown.0,
            wait: wait_in(state.shown.0, state.shown.1, state.actor.handling_since),
            takes_messages: state.actor.takes_messages(),
            messages,
            bytes,
            delayed: state.queue.delayed(),
            jobs: messages + state.actor.owed.max(usize::from(is_busy)),
        }
    }

    pub fn running_handler(&self) -> Option<RunningHandler> {
        let state = self.state.lock();
        let has_call: bool = state.turn.as_ref().is_some_and(|turn| !turn.is_cast && turn.may_have_begun);
        Some(RunningHandler {
            since: state.actor.handling_since?,
            deadline: state.actor.owed_until().filter(|_| has_call),
        })
    }

    /// Has the actor killed, unless the handler has returned meanwhile.
    pub fn declare_hung(&self, handler: RunningHandler) {
        let actor = &mut self.state.lock().actor;
        actor.has_hung = actor.handling_since == Some(handler.since);
        self.wake();
    }

    /// What the identity waits for, if its lifecycle has had this state since this time.
    pub(in crate::host) fn wait_in(&self, state: State, since: Instant) -> Option<Wait> {
        wait_in(state, since, self.state.lock().actor.handling_since)
    }

    /// Records what the lifecycle waits for. `awaits_handler` has the driver watch the actor's progress even if the
    /// lifecycle does not. Returns whether the driver has only now begun to watch, and so may have missed some
    /// progress.
    pub(in crate::host) fn show(&self, lifecycle: &Lifecycle, awaits_handler: bool) -> bool {
        let shown: (State, Instant) = (lifecycle.state(), lifecycle.since());
        let is_watched: bool = lifecycle.interests().progress || awaits_handler;
        let mut state = self.state.lock();
        let was_watched: bool = std::mem::replace(&mut state.is_watched, is_watched);
        let has_changed: bool = std::mem::replace(&mut state.shown, shown).0 != shown.0;
        drop(state);
        if has_changed {
            let kind = Escaped(self.context.settings.name);
            tracing::debug!(%kind, identity = %Escaped(&self.identity), state = %shown.0, "an actor's state changes");
        }
        is_watched && !was_watched
    }

    pub(in crate::host) fn begin_idle_stop(&self) {
        self.state.lock().awaits_idle_stop = true;
    }

    /// Pauses the mailbox, unless the actor has been used after `last_used` or is in use.
    pub fn finish_idle_stop(&self, last_used: Instant) {
        let state = &mut *self.state.lock();
        state.awaits_idle_stop = false;
        state.is_paused |= state.last_used <= last_used && state.is_unused() && !state.actor.awaits_store();
        self.wake();
    }

    pub(in crate::host) fn last_use_number(&self) -> u64 {
        self.state.lock().last_use_number
    }

    /// Pauses the mailbox if the actor is unused, and its last use still has this number.
    pub(in crate::host) fn evict(&self, last_use_number: u64) -> Eviction {
        let state = &mut *self.state.lock();
        if state.last_use_number != last_use_number {
            return Eviction::UsedAgain(state.last_use_number);
        }
        if !state.is_idle() || state.actor.is_handling() || state.is_paused || state.actor.awaits_store() {
            return Eviction::Busy;
        }
        if let Some(until) = state.actor.owed_until.filter(|_| !state.is_unused()) {
            return Eviction::AwaitedUntil(until);
        }
        state.is_paused = true;
        self.wake();
        Eviction::Begun
    }

    /// Whether the actor would begin a new message at once.
    pub fn is_free(&self) -> bool {
        self.read(super::State::is_free)
    }

    /// Only for a worker, whose mailbox always notifies of progress.
    pub async fn until_free(&self) {
        self.until(super::State::is_free).await;
    }

    /// Returns once the actor has begun to end, or if the mailbox is not paused.
    pub async fn until_stop_has_begun(&self) {
        self.until(|state| !state.is_paused || !state.actor.takes_messages()).await;
    }
}
