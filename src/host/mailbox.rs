//! The queue of one identity, and the feeding of its actor from it.
//!
//! ractor's own mailbox cannot be counted or read back, so we keep the queue here and send the actor one message at
//! a time. That message's *turn* is over when its handler returns. `mailbox/feeding.rs` explains how we detect
//! that.

mod activation;
mod cycles;
mod durability;
mod feeding;
mod status;
mod tracking;
mod turn;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};

pub(super) use self::status::Eviction;
use self::{activation::ActorState, durability::Purpose, turn::Turn};
pub(crate) use self::{
    activation::SubscriptionGuard,
    durability::EarlierTurns,
    feeding::CURRENT,
    status::{RunningHandler, Summary},
};
use super::{Ahead, KindContext, Queue, capacity::Capacity};
use crate::{
    lifecycle::{self, LONG_WAIT},
    message::{
        CallId, Envelope, Loss, Refused, Role,
        headers::open::OpenRequests,
        protocol::{Addressee, Code, Head},
    },
};

/// A mailbox outlives the activations of its identity.
pub(crate) struct Mailbox {
    pub context: Arc<KindContext>,
    pub identity: Arc<str>,
    /// The actor runs with or without messages.
    pub always_runs: bool,
    state: Mutex<State>,
    /// Notified of every change that the identity's lifecycle has to hear of.
    changed: Notify,
}

struct State {
    queue: Queue,
    /// The actor gets no further message, and is to stop.
    is_paused: bool,
    /// From just before an actor's factory is called until the actor is gone.
    is_active: bool,
    /// `changed` is also notified of the actor's progress.
    is_watched: bool,
    /// The last reply was large, so the next reply is likely to be large too.
    has_large_replies: bool,
    purpose: Purpose,
    /// The last message that the actor was given was from its store.
    has_fed_stored: bool,
    turn: Option<Turn>,
    turns: u64,
    last_used: Instant,
    /// The number of the last message among all messages of a kind that has a cap.
    last_use_number: u64,
    open_requests: OpenRequests,
    actor: ActorState,
    // The lifecycle's `Backlog` and `ActorStatus` explain these four.
    wants_restart: bool,
    calls_from_actors: u64,
    awaits_idle_stop: bool,
    busy_until: Option<Instant>,
    /// The lifecycle's state, and since when it has had that state.
    shown: (lifecycle::State, Instant),
}

type Locked<'a> = MutexGuard<'a, State>;

impl State {
    /// Whether the actor has started, and has none of our messages, and none waits.
    fn is_idle(&self) -> bool {
        self.actor.has_started && self.turn.is_none() && self.queue.is_empty()
    }

    fn is_free(&self) -> bool {
        self.is_idle() && self.actor.takes_messages() && !self.actor.is_handling()
    }

    /// Whether the actor is idle, and nobody waits for a reply from it.
    fn is_unused(&self) -> bool {
        self.is_idle() && self.actor.owed_until.is_none_or(|until| until <= Instant::now())
    }
}

impl Mailbox {
    pub fn new(context: Arc<KindContext>, identity: Arc<str>, always_runs: bool) -> Arc<Self> {
        let now = Instant::now();
        let state = State {
            queue: Queue::new(context.member.budgets.clone()),
            is_paused: false,
            is_active: false,
            is_watched: false,
            has_large_replies: false,
            purpose: Purpose::Unknown,
            has_fed_stored: false,
            turn: None,
            turns: 0,
            last_used: now,
            last_use_number: context.next_use_number(),
            open_requests: OpenRequests::default(),
            actor: ActorState::default(),
            wants_restart: false,
            calls_from_actors: 0,
            awaits_idle_stop: false,
            busy_until: None,
            shown: (lifecycle::State::default(), now),
        };
        Arc::new(Self { context, identity, always_runs, state: Mutex::new(state), changed: Notify::new() })
    }

    /// The head of a cast to this identity.
    pub fn head(&self) -> Head<'_> {
        let to: Addressee = match self.context.role {
            Role::Entity => Addressee::Entity,
            Role::Singleton => Addressee::Singleton,
            Role::Worker => Addressee::Worker,
        };
        Head { to, kind: self.context.settings.name, identity: &self.identity, ..Head::default() }
    }

    /// An actor that always runs is exempt from the cap. If the cap stopped the actor, it would only start again.
    pub(super) fn capacity(&self) -> Option<&Capacity> {
        self.context.slots.capacity.as_ref().filter(|_| !self.always_runs)
    }

    /// Queues an envelope. If the result is true, call [`feed`](Self::feed) afterwards, with no lock held.
    pub fn push(&self, envelope: Envelope) -> Result<bool, Refused> {
        let state = &mut *self.state.lock();
        state.purpose.note(&envelope);
        let Some(envelope) = state.unless_spent_notice(envelope) else { return Ok(false) };
        let is_broadcast: bool = envelope.is_broadcast();
        if is_broadcast && !state.is_active {
            return Err(Refused(Code::NotHere, envelope));
        }
        if envelope.metadata.due.is_some() {
            state.queue.push(envelope, Ahead::Start)?;
            self.wake();
            return Ok(false);
        }
        let ahead: Ahead = match state.turn {
            Some(_) => Ahead::Message,
            None if state.can_feed() && !state.actor.is_handling() => Ahead::Nothing,
            None => Ahead::Start,
        };
        let is_from_actor: bool = envelope.call().is_some_and(|call| !call.chain.is_empty());
        if envelope.call().is_some_and(|call| is_from_actor && self.closes_cycle(state, &call.chain)) {
            return Err(Refused(Code::Cycle, envelope));
        }
        let arrived: Instant = envelope.metadata.arrived;
        state.queue.push(envelope, ahead)?;
        state.calls_from_actors += u64::from(is_from_actor);
        // A cast to all active entities does not count as a use. Otherwise regular casts would keep every entity
        // from going idle.
        if !is_broadcast {
            self.note_use(state, arrived);
        }
        if state.is_paused || !state.actor.has_started {
            self.wake();
        } else if ahead != Ahead::Nothing && state.busy_until <= Some(arrived) {
            state.busy_until = Some(arrived + LONG_WAIT);
            self.wake();
        }
        Ok(ahead == Ahead::Nothing)
    }

    fn note_use(&self, state: &mut State, now: Instant) {
        state.last_used = now;
        state.last_use_number = self.context.next_use_number();
    }

    pub(super) fn queue_due_casts(self: &Arc<Self>) {
        let now = Instant::now();
        let mut state = self.state.lock();
        state.queue.queue_due_casts(now);
        self.note_use(&mut state, now);
        drop(state);
        self.feed();
    }

    /// Takes a call out of the queue, if it is still there. `is_abandoned` says that its caller has gone.
    pub fn withdraw(&self, id: CallId, is_abandoned: bool) {
        let mut state = self.state.lock();
        if let Some(turn) = state.turn.as_mut().filter(|_| is_abandoned) {
            turn.forget_caller(id);
        }
        let Some(envelope) = state.queue.take_call(id) else { return };
        if state.queue.is_empty() {
            self.wake();
        }
        drop(state);
        envelope.refuse(Code::Withdrawn);
    }

    /// Takes out the waiting envelopes that are wanted. Delayed casts stay.
    pub fn take(&self, is_wanted: impl Fn(&Envelope) -> bool) -> Vec<Envelope> {
        self.state.lock().queue.take(usize::MAX, is_wanted)
    }

    /// See [`Queue::take_stamped_by`].
    pub fn take_stamped_by(&self, time: u64) -> Vec<Envelope> {
        self.state.lock().queue.take_stamped_by(time)
    }

    pub fn take_calls(&self) -> Vec<Envelope> {
        self.take(|envelope| envelope.call().is_some())
    }

    /// Takes out all envelopes that cannot be forwarded, and then the first `count` casts that can.
    pub(super) fn take_for_new_owner(&self, count: usize) -> (Vec<Envelope>, Vec<Envelope>) {
        let queue = &mut self.state.lock().queue;
        let casts: Vec<Envelope> = queue.take_casts(count);
        (queue.take(usize::MAX, |envelope| envelope.call().is_some() || envelope.is_broadcast()), casts)
    }

    pub fn put_back(&self, envelope: Envelope) {
        self.state.lock().queue.put_back(envelope);
    }

    /// Empties the mailbox. The calls go back to their callers, and the casts are dead letters.
    pub(super) fn discard(&self, loss: Loss) {
        self.cancel_restart();
        let envelopes: Vec<Envelope> = self.state.lock().queue.take_all();
        self.context.discard(&self.identity, envelopes, loss);
    }

    /// Has the actor started even without a message, unless the actor is running already.
    pub fn request_restart(&self) {
        let state = &mut *self.state.lock();
        state.wants_restart |= !state.actor.has_started;
        self.wake();
    }

    pub(super) fn cancel_restart(&self) {
        self.state.lock().wants_restart = false;
    }

    /// Fixes the order of the waiting messages for their next owner. The mailbox has to be paused.
    pub fn stamp(&self, time: u64) {
        let state = &mut *self.state.lock();
        let first = state.queue.stamp(time);
        if let Some(turn) = &mut state.turn {
            turn.stamp.get_or_insert(first);
        }
    }

    /// Pauses the mailbox. If the actor is doing nothing, this returns true without waking the driver, and the
    /// caller has to call `wake`.
    pub fn pause_quietly(&self) -> bool {
        self.state.lock().is_paused = true;
        self.pause_if_quiet()
    }

    /// Like `pause_quietly`, but the mailbox of an actor that has work to do is only woken.
    pub fn pause_if_quiet(&self) -> bool {
        let state = &mut *self.state.lock();
        let is_quiet: bool = state.is_idle()
            && !state.actor.is_handling()
            && state.actor.owed == 0
            && state.queue.next_due().is_none();
        state.is_paused |= is_quiet;
        if !is_quiet {
            self.wake();
        }
        is_quiet
    }

    pub fn pause(&self) {
        self.state.lock().is_paused = true;
        self.wake();
    }

    /// Call [`feed`](Self::feed) afterwards, if the actor is running.
    pub fn resume(&self) {
        self.state.lock().is_paused = false;
    }

    pub fn wake(&self) {
        self.changed.notify_waiters();
    }

    /// Wakes the driver when all actors of the member are killed. This function never returns.
    pub async fn wake_when_killed(&self) {
        self.context.member.killed.cancelled().await;
        self.wake();
        std::future::pending().await
    }

    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// The actor has finished a message, or has answered a call.
    fn note_progress(&self, state: &State) {
        if state.is_watched || self.context.role == Role::Worker {
            self.wake();
        }
        if let Some(capacity) = self.capacity().filter(|_| state.is_idle()) {
            capacity.note_idle();
        }
    }

    fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed();
            if self.read(&condition) {
                return;
            }
            changed.await;
        }
    }
}
