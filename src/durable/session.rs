//! Connects one activation's [`Pipeline`] to its actor, to its callers and to the member's lanes.

mod calls;
mod messages;

use std::{
    mem,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use ractor::{ActorCell, ActorProcessingErr};
use tokio::{sync::oneshot, time::Instant};

use self::{calls::RunningCall, messages::Ticket};
use super::{
    Placement, Storage,
    attempt::Attempt,
    inbox::Inbox,
    known_keys::KnownKeys,
    load::Loaded,
    pipeline::{Change, Pipeline, Position},
    receipts::Receipts,
    turn::TurnPlan,
};
use crate::{
    host::Mailbox,
    message::{
        Gate, Metadata, ReplyTo,
        protocol::{Code, brief},
    },
    runtime::LocalLease,
    store::{Content, Effects, NewState, StoreError, Write},
};

/// The most bytes that one entity, and all entities of a member, may hold back. Past either limit, an entity waits for
/// the store before it takes its next message.
const ENTITY_LIMIT: usize = 1 << 20;
const MEMBER_LIMIT: usize = 64 << 20;
/// What a waiter costs besides its bytes. So an entity is at most 1,024 turns ahead of the store.
const OVERHEAD: usize = 1024;

pub(super) struct Session {
    storage: Arc<Storage>,
    mailbox: Arc<Mailbox>,
    pub lease: LocalLease,
    actor: ActorCell,
    key_lifetime: Duration,
    state: Mutex<State>,
}

struct State {
    pipeline: Pipeline<Waiter>,
    receipts: Receipts,
    known_keys: KnownKeys,
    inbox: Inbox,
    last_message_id: u128,
    /// The replies that were sent during the running turn. `None` between turns.
    turn: Option<Vec<Waiter>>,
    /// The session is in the queue of writes, or a lane has its write.
    is_queued: bool,
    /// The sum of the costs of the pipeline's waiters.
    held: usize,
    /// Set once a turn has been undone. No reply may then leave but those that the pipeline holds.
    undone: Option<Failure>,
    /// Set once no turn will be stored any more.
    lost: Option<Failure>,
    /// When the store last confirmed a claim or a write of this session.
    confirmed_at: Instant,
}

/// What must not be seen before the turns so far are stored.
enum Waiter {
    Reply(ReplyTo, Code, Vec<u8>),
    /// A cast that has been handled. It becomes a dead letter if its turn may be lost.
    Cast(Box<Metadata>),
    /// A stored message that has been handled.
    Message(Attempt),
    /// Stands for this many bytes of effects, so that they count towards the limits.
    Effects(usize),
    /// A hook that waits. Dropping the sender says that the turns may be lost.
    Hook(oneshot::Sender<()>),
}

/// What a turn is for.
pub(super) enum Occasion {
    /// A start, a cast, or a message that the actor has sent to itself.
    Plain,
    Call(RunningCall),
    Stored(Box<Ticket>),
}

/// What a caller is told in place of a reply.
#[derive(Clone)]
pub(super) struct Failure {
    pub code: Code,
    /// Continues the words "its handler".
    pub text: Arc<str>,
}

impl Failure {
    pub fn unknown(text: impl Into<Arc<str>>) -> Self {
        Self { code: Code::NoReply, text: text.into() }
    }

    fn unconfirmed(why: &str) -> Self {
        Self {
            code: Code::Interrupted,
            text: format!("has run, but its turn may not be stored, because {why}").into(),
        }
    }

    fn tell(&self, reply_to: ReplyTo) {
        reply_to.respond(self.code, brief(&self.text).to_vec());
    }
}

impl Waiter {
    fn cost(&self) -> usize {
        match self {
            Self::Reply(_, _, body) => OVERHEAD + body.len(),
            Self::Cast(cast) => OVERHEAD + cast.size,
            Self::Effects(bytes) => *bytes,
            Self::Message(_) | Self::Hook(_) => OVERHEAD,
        }
    }

    fn release(self) {
        match self {
            Self::Reply(reply_to, code, body) => reply_to.respond(code, body),
            Self::Cast(_) | Self::Message(_) | Self::Effects(_) => {}
            Self::Hook(hook) => _ = hook.send(()),
        }
    }
}

// What the actor calls.
impl Session {
    /// Loads the row. The error is a row that the store refuses, or a store that this member may not use.
    pub async fn open(
        placement: &Placement,
        actor: ActorCell,
        key_lifetime: Duration,
    ) -> Result<(Arc<Self>, Option<Content>), StoreError> {
        let Placement { storage, mailbox, lease } = placement;
        let Loaded { position, content, receipts } = storage.load(placement).await?;
        let state = State {
            receipts: Receipts::load(&receipts)
                .ok_or_else(|| StoreError::rejected("the receipts in its row are damaged"))?,
            known_keys: KnownKeys::default(),
            inbox: Inbox::default(),
            last_message_id: storage.first_message_id(),
            pipeline: Pipeline::new(position),
            turn: None,
            is_queued: false,
            held: 0,
            undone: None,
            lost: None,
            confirmed_at: Instant::now(),
        };
        let session = Arc::new(Self {
            storage: storage.clone(),
            mailbox: mailbox.clone(),
            lease: lease.lease.clone(),
            actor,
            key_lifetime,
            state: Mutex::new(state),
        });
        mailbox.set_gate(Arc::downgrade(&session) as Weak<dyn Gate>);
        storage.register(&session)?;
        Ok((session, content))
    }

    /// Loads a row again that may have expired.
    pub async fn reload(
        self: &Arc<Self>,
        placement: &Placement,
    ) -> Result<Option<Content>, ActorProcessingErr> {
        // While the session counts as queued, whatever is to be stored between turns waits for the new position.
        while mem::replace(&mut self.state.lock().is_queued, true) {
            self.until_stored().await?;
        }
        let Loaded { position, content, .. } = self.storage.load(placement).await?;
        let state = &mut *self.state.lock();
        state.pipeline.rebase(position);
        self.queue_unless_stored(state);
        Ok(content)
    }

    /// The time by the store's clock.
    pub fn now(&self) -> SystemTime {
        self.storage.now()
    }

    pub fn begin_turn(&self, occasion: &mut Occasion) -> TurnPlan {
        self.state.lock().turn = Some(Vec::new());
        let context = &self.mailbox.context;
        let mut plan =
            TurnPlan::new(context.role, context.settings.name, self.mailbox.identity.clone(), self.now());
        if let Occasion::Stored(ticket) = occasion {
            ticket.plan_next_tick(&mut plan);
        }
        plan
    }

    /// `change` is what the turn has done to the state. Returns whether the actor has room for another turn.
    pub fn end_turn(self: &Arc<Self>, occasion: Occasion, plan: TurnPlan, mut change: Change) -> bool {
        let now: SystemTime = plan.now;
        let mut state = self.state.lock();
        let mut waiters: Vec<Waiter> = state.turn.take().unwrap_or_default();
        let mut effects: Effects = state.effects_of(plan);
        self.keep_keyed_replies(&occasion, &waiters, &mut effects);
        if let Occasion::Stored(ticket) = &occasion {
            effects.moves.push(ticket.attempt.move_to(None));
            waiters.push(Waiter::Message(ticket.attempt));
        }
        change.effects = (!effects.is_empty()).then(|| Arc::new(effects));
        if let Occasion::Call(call) = &occasion {
            call.record(&mut state.receipts, &waiters, !change.is_empty(), now);
        }
        self.store(&mut state, change);
        waiters = waiters.into_iter().filter_map(|waiter| self.hold(&mut state, waiter)).collect();
        // The ticket keeps its page open.
        drop(occasion);
        self.read_messages_if_due(&mut state);
        let is_full: bool = state.held >= ENTITY_LIMIT || self.storage.held.load(Relaxed) >= MEMBER_LIMIT;
        let lost: Option<Failure> = state.lost.clone();
        drop(state);
        self.settle(waiters, lost.as_ref());
        !is_full
    }

    /// `cause` is for the operator.
    pub fn undo_turn(self: &Arc<Self>, occasion: Occasion, failure: Failure, cause: &str) {
        let mut state = self.state.lock();
        let replies: Vec<Waiter> = state.turn.take().unwrap_or_default();
        state.undone = Some(failure.clone());
        if let Occasion::Stored(ticket) = occasion {
            let progress = ticket.attempt.failed(cause, self.storage.attempt_limit, self.now());
            self.store_effects(
                &mut state,
                Effects { moves: vec![ticket.attempt.move_to(Some(progress))], ..Effects::default() },
            );
        }
        drop(state);
        self.settle(replies, Some(&failure));
    }

    /// Returns once the turns that have ended are stored, and their replies have left.
    pub async fn until_stored(&self) -> Result<(), ActorProcessingErr> {
        match self.earlier_turns() {
            Some(stored) => stored.await.map_err(|_| "its last turns may not be stored".into()),
            None => Ok(()),
        }
    }

    /// Lets the store remove a row that holds only the fence of an activation that is stopping.
    pub fn release_empty_row(&self) {
        if self.state.lock().receipts.store(self.now()).is_empty() {
            let Position { key, fence, sequence, .. } = self.stored();
            let expired = NewState { content: None, summary: None, lifetime: Some(Duration::ZERO) };
            self.storage.release(Write::of_state(key, fence, sequence + 1, expired));
        }
    }

    /// The actor is gone.
    pub fn close(self: &Arc<Self>) {
        self.storage.unregister(self);
        self.abandon(|| Failure::unconfirmed("the actor was killed"));
    }
}

// What the lanes and the monitor call.
impl Session {
    pub fn stored(&self) -> Position {
        self.state.lock().pipeline.stored()
    }

    pub fn confirmed_at(&self) -> Instant {
        self.state.lock().confirmed_at
    }

    pub fn is_lost(&self) -> bool {
        self.state.lock().lost.is_some()
    }

    pub fn write(&self) -> Option<Write> {
        let State { pipeline, receipts, .. } = &mut *self.state.lock();
        pipeline.write(|| receipts.store(self.now()))
    }

    /// The store has confirmed the last [`write`](Self::write).
    pub fn confirm(self: &Arc<Self>, now: Instant) {
        let mut state = self.state.lock();
        let waiters: Vec<Waiter> = state.pipeline.confirm();
        self.refund(&mut state, &waiters);
        state.confirmed_at = now;
        self.queue_unless_stored(&mut state);
        self.read_messages_if_due(&mut state);
        // The lock is still held, so that no later reply overtakes these replies.
        self.release(waiters);
        let is_stored: bool = !state.is_queued;
        drop(state);
        if is_stored {
            self.mailbox.note_stored();
        }
    }

    /// Ends the actor, whose state is no longer that of its row. `why` continues the word "because".
    pub fn end(&self, why: &str) {
        if self.abandon(|| Failure::unconfirmed(why)) {
            self.mailbox.kill_durable(self, &self.actor, why);
        }
    }

    /// The store will never take the last [`write`](Self::write), so its calls are not sent again.
    pub fn reject(&self, error: &StoreError) {
        let why: String = format!("the store refuses its state: {error}");
        self.count_rejection(&why);
        if self.abandon(|| Failure { code: Code::NoReply, ..Failure::unconfirmed(&why) }) {
            self.mailbox.kill_durable(self, &self.actor, &why);
        }
    }
}

impl Session {
    /// Has a change written.
    fn store(self: &Arc<Self>, state: &mut State, change: Change) {
        if change.is_empty() || state.lost.is_some() {
            return;
        }
        let bytes: Option<usize> =
            change.effects.as_deref().inspect(|effects| state.inbox.note(effects)).map(Effects::size);
        state.pipeline.change(change);
        bytes.and_then(|bytes| self.hold(state, Waiter::Effects(bytes)));
        if !state.is_queued {
            self.queue_unless_stored(state);
        }
    }

    /// Has effects written that belong to no successful turn.
    fn store_effects(self: &Arc<Self>, state: &mut State, effects: Effects) {
        self.store(
            state,
            Change { effects: (!effects.is_empty()).then(|| Arc::new(effects)), ..Change::default() },
        );
    }

    fn queue_unless_stored(self: &Arc<Self>, state: &mut State) {
        state.is_queued = !state.pipeline.is_empty();
        if state.is_queued {
            self.storage.writes.push(Arc::downgrade(self));
        }
    }

    /// Returns the waiter if it need not wait, or cannot.
    fn hold(&self, state: &mut State, waiter: Waiter) -> Option<Waiter> {
        let cost: usize = waiter.cost();
        let unheld: Option<Waiter> = state.pipeline.hold(waiter);
        if unheld.is_none() {
            state.held += cost;
            self.storage.held.fetch_add(cost, Relaxed);
        }
        unheld
    }

    fn refund(&self, state: &mut State, waiters: &[Waiter]) {
        let cost: usize = waiters.iter().map(Waiter::cost).sum();
        state.held -= cost;
        self.storage.held.fetch_sub(cost, Relaxed);
    }

    /// Holds a waiter until the turns that have ended are stored.
    fn wait(&self, waiter: Waiter) {
        let mut state = self.state.lock();
        let unheld: Option<Waiter> = self.hold(&mut state, waiter);
        let lost: Option<Failure> = state.lost.clone();
        drop(state);
        self.settle(unheld.into_iter().collect(), lost.as_ref());
    }

    /// Returns whether the session had not been lost before.
    fn abandon(&self, failure: impl FnOnce() -> Failure) -> bool {
        let mut state = self.state.lock();
        let is_first: bool = state.lost.is_none();
        let failure: Failure = state.lost.get_or_insert_with(failure).clone();
        let mut waiters: Vec<Waiter> = state.pipeline.abandon();
        self.refund(&mut state, &waiters);
        waiters.extend(state.turn.take().into_iter().flatten());
        drop(state);
        self.settle(waiters, Some(&failure));
        is_first
    }

    /// Releases the waiters, or tells them of the failure. That can run an application's hook, so hold no lock.
    fn settle(&self, waiters: Vec<Waiter>, failure: Option<&Failure>) {
        let Some(failure) = failure else { return self.release(waiters) };
        let mut casts: Vec<Metadata> = Vec::new();
        for waiter in waiters {
            match waiter {
                Waiter::Reply(reply_to, ..) => failure.tell(reply_to),
                Waiter::Cast(cast) => casts.push(*cast),
                Waiter::Message(_) | Waiter::Effects(_) | Waiter::Hook(_) => {}
            }
        }
        self.mailbox.lose_unstored(casts);
    }

    /// Replies leave only while this member holds its lease. If the lease does not come back, they are dropped.
    fn release(&self, waiters: Vec<Waiter>) {
        if waiters.is_empty() || self.lease.is_held() {
            return waiters.into_iter().for_each(Waiter::release);
        }
        let lease: LocalLease = self.lease.clone();
        self.mailbox.context.member.shutdown.spawn(async move {
            if lease.resumed().await {
                waiters.into_iter().for_each(Waiter::release);
            }
        });
    }
}

impl Gate for Session {
    fn pass(self: Arc<Self>, reply_to: ReplyTo, code: Code, body: Vec<u8>) {
        let mut state = self.state.lock();
        if let Some(failure) = state.undone.as_ref().or(state.lost.as_ref()) {
            return failure.tell(reply_to);
        }
        let reply = Waiter::Reply(reply_to, code, body);
        if let Some(replies) = &mut state.turn {
            return replies.push(reply);
        }
        let mut effects = Effects::default();
        self.keep_keyed_replies(&Occasion::Plain, std::slice::from_ref(&reply), &mut effects);
        self.store_effects(&mut state, effects);
        self.release(self.hold(&mut state, reply).into_iter().collect());
    }

    fn awaits_store(&self) -> bool {
        let state = self.state.lock();
        !state.pipeline.is_empty() || state.inbox.is_reading()
    }

    fn notice(self: Arc<Self>) {
        let state = &mut *self.state.lock();
        state.inbox.notice();
        self.read_messages_if_due(state);
    }

    fn keep_cast(&self, cast: Box<Metadata>) {
        self.wait(Waiter::Cast(cast));
    }

    fn earlier_turns(&self) -> Option<oneshot::Receiver<()>> {
        let is_stored = |state: &State| state.pipeline.is_empty() && state.lost.is_none();
        if is_stored(&self.state.lock()) {
            return None;
        }
        let (sender, stored) = oneshot::channel();
        self.wait(Waiter::Hook(sender));
        Some(stored)
    }
}
