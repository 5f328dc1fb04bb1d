//! The queue of one identity, and the feeding of its actor from it.
//!
//! ractor's own mailbox cannot be counted or read back, so we keep the queue here and send the actor one message at
//! a time. That message's *turn* is over when its handler returns. `mailbox/feeding.rs` explains how we detect
//! that.

mod cycles;
mod feeding;
mod ticket;
mod turn;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::{
    sync::{Notify, futures::Notified, oneshot},
    time::Instant,
};

use self::turn::Turn;
pub(super) use self::{feeding::CURRENT, ticket::Ticket};
use super::{
    KindContext,
    chain::Chain,
    headers::open::OpenRequests,
    letter::{Letter, Refused},
    protocol::{Code, Stamp},
    queue::{Ahead, Queue},
    reply_to::CallId,
};

/// A mailbox outlives the activations of its identity.
pub(crate) struct Mailbox {
    pub(super) context: Arc<KindContext>,
    pub(super) identity: Arc<str>,
    state: Mutex<State>,
    /// Notified on pauses and withdrawals. While the actor is being stopped, also notified on the actor's progress.
    changed: Notify,
}

pub(super) struct State {
    queue: Queue,
    /// The actor gets no further message, and is to stop.
    pub paused: bool,
    /// From just before an entity's factory is called until its actor is gone.
    pub is_active: bool,
    turn: Option<Turn>,
    turns: u64,
    /// When the last message came, and that message's sequence number among all messages of the kind.
    pub used: (Instant, u64),
    /// The last reply was large, so the next reply is likely to be large too.
    bulky: bool,
    open_requests: OpenRequests,
    pub actor: ActorState,
}

/// What is known of the present activation.
#[derive(Default)]
pub(super) struct ActorState {
    /// Set from the end of the actor's start until the actor begins to end.
    cell: Option<ActorCell>,
    pub has_started: bool,
    is_watched: bool,
    pub is_handling: bool,
    /// The next call is held back until the caller's link has room for the reply.
    is_held: bool,
    /// How many messages the actor has handled, including the messages that it sent to itself.
    pub handled: u64,
    /// Whether the actor has begun a message from our queue, and whether it has finished such a message.
    pub has_begun: bool,
    pub has_finished: bool,
    /// How many calls the actor has not answered, plus how many casts it has not opened.
    pub owed: usize,
    /// Turns up to this number belong to earlier activations.
    owed_after: u64,
    /// The time after which nobody waits for the owed messages any more.
    owed_until: Option<Instant>,
    /// For each call that the actor's hook is making: the target, and a channel to tell the call of a cycle.
    awaits: Vec<(u64, oneshot::Sender<Chain>)>,
    /// The actors that wait for this actor to stop, because their call is queued on the identity's new owner.
    heirs_chain: Chain,
}

impl ActorState {
    pub fn takes_messages(&self) -> bool {
        self.cell.is_some()
    }
}

impl State {
    /// Whether the actor has started, and has none of our messages.
    pub fn is_free(&self) -> bool {
        self.actor.has_started && self.turn.is_none()
    }

    pub fn backlog(&self) -> (usize, usize) {
        self.queue.size()
    }

    pub fn is_idle(&self) -> bool {
        self.is_free() && self.queue.is_empty()
    }

    /// How many messages the actor has been given, and has not finished or not answered.
    pub fn jobs(&self) -> usize {
        self.queue.size().0 + self.actor.owed.max(usize::from(self.turn.is_some() || self.actor.is_handling))
    }

    /// Whether the actor is idle, and nobody waits for a reply from it.
    pub fn is_unused(&self) -> bool {
        self.is_idle() && (self.actor.owed == 0 || self.actor.owed_until <= Some(Instant::now()))
    }
}

impl Mailbox {
    pub(super) fn new(context: Arc<KindContext>, identity: Arc<str>) -> Arc<Self> {
        let queue = Queue::new(context.member.budget.clone());
        let used = (Instant::now(), 0);
        let actor = ActorState::default();
        let state = State {
            queue,
            paused: false,
            is_active: false,
            turn: None,
            turns: 0,
            used,
            bulky: false,
            open_requests: OpenRequests::default(),
            actor,
        };
        Arc::new(Self { context, identity, state: Mutex::new(state), changed: Notify::new() })
    }

    /// Queues a letter. If the result is true, call [`feed`](Self::feed) afterwards, with no lock held.
    pub(super) fn push(&self, letter: Letter) -> Result<bool, Refused> {
        let state = &mut *self.state.lock();
        let is_fleeting = letter.is_fleeting();
        if is_fleeting && !state.is_active {
            return Err(Refused(Code::NotHere, letter));
        }
        let ahead = match state.turn {
            Some(_) => Ahead::Message,
            None if state.can_feed() && !state.actor.is_handling => Ahead::Nothing,
            None => Ahead::Start,
        };
        let is_chained = letter.call().is_some_and(|call| !call.chain.is_empty());
        if letter.call().is_some_and(|call| is_chained && self.closes_cycle(state, &call.chain)) {
            return Err(Refused(Code::Cycle, letter));
        }
        let arrived = letter.envelope.arrived;
        state.queue.push(letter, ahead)?;
        // Wake the driver if the mailbox is paused, because `pause_quietly` may not have woken it. Also wake a
        // driver whose actor has not started, because that driver has to tell the old owner of the new chain.
        if state.paused || (is_chained && !state.actor.has_started) {
            self.wake();
        }
        // A cast to all active entities does not count as a use. Otherwise regular casts would keep every entity
        // from going idle.
        if !is_fleeting {
            let place =
                self.context.settings.max_active.map_or(0, |_| self.context.uses.fetch_add(1, Relaxed));
            state.used = (arrived, place);
        }
        Ok(ahead == Ahead::Nothing)
    }

    /// Takes a call out of the queue, if it is still there. `is_abandoned` says that its caller has gone.
    pub(super) fn withdraw(&self, id: CallId, is_abandoned: bool) {
        let mut state = self.state.lock();
        if let Some(turn) = state.turn.as_mut().filter(|_| is_abandoned) {
            turn.forget_caller(id);
        }
        let Some(letter) = state.queue.take_call(id) else { return };
        if state.queue.is_empty() {
            self.wake();
        }
        drop(state);
        letter.refuse(Code::Withdrawn);
    }

    /// Takes out the first `count` letters that are wanted.
    pub(super) fn take(&self, count: usize, is_wanted: impl Fn(&Letter) -> bool) -> Vec<Letter> {
        self.state.lock().queue.take(count, is_wanted)
    }

    pub(super) fn take_all(&self) -> Vec<Letter> {
        self.take(usize::MAX, |_| true)
    }

    pub(super) fn activate(&self) {
        self.state.lock().is_active = true;
    }

    /// Drops the casts that were only for the activation that has ended.
    pub(super) fn deactivate(&self) {
        self.state.lock().is_active = false;
        self.take(usize::MAX, Letter::is_fleeting);
    }

    pub(super) fn put_back(&self, letter: Letter) {
        self.state.lock().queue.put_back(letter);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().queue.is_empty()
    }

    /// Fixes the order of the waiting messages for their next owner.
    pub(super) fn stamp(&self, time: u64) {
        let state = &mut *self.state.lock();
        state.queue.stamp(time);
        if let Some(turn) = &mut state.turn {
            turn.stamp.get_or_insert(Stamp { time, place: 0 });
        }
    }

    /// Pauses the mailbox. If the actor is doing nothing, this returns true without waking the driver, and the
    /// caller has to call `wake`.
    pub(super) fn pause_quietly(&self) -> bool {
        let state = &mut *self.state.lock();
        let is_quiet = state.is_idle() && !state.actor.is_handling && state.actor.owed == 0;
        state.paused = true;
        if !is_quiet {
            self.wake();
        }
        is_quiet
    }

    pub(super) fn wake(&self) {
        self.changed.notify_waiters();
    }

    /// Pauses the mailbox if `condition` holds. Returns whether the condition held.
    pub(super) fn pause_if(&self, condition: impl FnOnce(&State) -> bool) -> bool {
        let state = &mut *self.state.lock();
        let holds = condition(state);
        if holds {
            state.paused = true;
            self.wake();
        }
        holds
    }

    pub(super) fn pause(&self) {
        self.pause_if(|_| true);
    }

    /// Call [`feed`](Self::feed) afterwards, if the actor is running.
    pub(super) fn resume(&self) {
        self.state.lock().paused = false;
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// From now on, `changed` is also notified whenever this activation makes progress.
    pub(super) fn watch(&self) {
        self.state.lock().actor.is_watched = true;
    }

    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(super) async fn until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed();
            if self.read(&condition) {
                return;
            }
            changed.await;
        }
    }
}
