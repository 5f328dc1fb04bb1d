//! What a mailbox knows of its present activation, and what it does when the activation ends.

use std::{
    mem,
    sync::{Arc, Weak},
};

use ractor::{ActorCell, ActorProcessingErr};
use tokio::{sync::oneshot, time::Instant};

use super::{CURRENT, Locked, Mailbox, State, turn::Turn};
use crate::{
    host::{LentSlot, slots::Loan},
    lifecycle::{Ending, KillCause},
    message::{Envelope, Gate, Loss, ReplyTo, chain::Chain, protocol::Code},
    runtime::send_marker,
};

/// How many rounds of messages a stopping actor may send to itself. Some actors never stop sending them.
const ROUNDS: usize = 1024;

#[derive(Default)]
pub(super) struct ActorState {
    /// Set from the end of the actor's start until the actor begins to end.
    pub cell: Option<ActorCell>,
    pub has_started: bool,
    pub is_loading: bool,
    pub gate: Option<Weak<dyn Gate>>,
    pub is_ending: bool,
    pub handling_since: Option<Instant>,
    pub has_hung: bool,
    /// The next call is held back until the caller's link has room for the reply.
    pub is_held: bool,
    /// How many messages the actor has handled, including the messages that it sent to itself.
    pub handled: u64,
    /// The actor has finished a message from our queue.
    pub has_finished: bool,
    /// How many calls the actor has not answered, plus how many casts it has not opened.
    pub owed: usize,
    /// Turns up to this number belong to earlier activations.
    pub owed_after: u64,
    /// The time after which nobody waits for the owed messages any more.
    pub owed_until: Option<Instant>,
    /// A call whose reply is `()`, and whose `Reply` the running handler has dropped. The handler's outcome decides
    /// the call's outcome.
    pub unit_call: Option<Box<ReplyTo>>,
    /// For each call that the actor's hook is making: the target, and a channel to tell the call of a cycle.
    pub awaits: Vec<(u64, oneshot::Sender<Chain>)>,
    /// The actors that wait for this actor to stop, because their call is queued on the identity's new owner.
    pub new_owners_chain: Chain,
    /// The actor's state is being dropped, or has been dropped.
    pub has_no_state: bool,
    killed_for: Option<KillCause>,
    loan: Weak<Loan>,
    /// Upgrades for as long as a subscription lives that one of the actor's hooks has made.
    subscriptions: Weak<()>,
    was_subscribed: bool,
    /// An earlier activation had a subscription, and nobody has listened since.
    follows_subscriber: bool,
}

/// Makes an entity start again after a move or a failure, for as long as the guard lives.
pub(crate) struct SubscriptionGuard {
    _alive: Arc<()>,
    /// Messages may have been published between the last activation's subscription and this subscription.
    pub has_gap: bool,
}

impl SubscriptionGuard {
    /// `None` outside the hooks of an actor.
    pub fn of_current_actor() -> Option<Self> {
        let guard = |mailbox: &Arc<Mailbox>| {
            let actor = &mut mailbox.state.lock().actor;
            let alive: Arc<()> = actor.subscriptions.upgrade().unwrap_or_default();
            actor.subscriptions = Arc::downgrade(&alive);
            Self { _alive: alive, has_gap: actor.follows_subscriber && !actor.has_finished }
        };
        CURRENT.try_with(guard).ok()
    }
}

impl ActorState {
    pub fn takes_messages(&self) -> bool {
        self.cell.is_some()
    }

    /// `None` unless the actor is durable.
    pub fn gate(&self) -> Option<Arc<dyn Gate>> {
        self.gate.as_ref()?.upgrade()
    }

    pub fn awaits_store(&self) -> bool {
        self.gate().is_some_and(|gate| gate.awaits_store())
    }

    pub fn is_handling(&self) -> bool {
        self.handling_since.is_some()
    }

    /// The latest deadline of the messages that the actor owes.
    pub fn owed_until(&self) -> Option<Instant> {
        self.owed_until.max(self.unit_call.as_ref().and_then(|call| call.deadline))
    }

    /// Why a call will get no reply, if the actor has been killed. The text continues the words "its handler".
    pub fn kill_notice(&self) -> Option<String> {
        let cause: String = match self.killed_for? {
            KillCause::StartTimeout(timeout) => {
                format!("the actor did not start within its `start_timeout` of {timeout:?}")
            }
            KillCause::StopTimeout(timeout) => {
                format!("the actor did not stop within its `stop_timeout` of {timeout:?}")
            }
            KillCause::Hung => "the job ran for longer than its kind's `job_timeout`".into(),
            KillCause::Unneeded => "nobody waited for its state any more".into(),
            KillCause::LeaveTimeout => "the member ran out of time to leave".into(),
            KillCause::Revoked => "the member lost its lease, or the application killed the actor".into(),
        };
        Some(format!("was killed, because {cause}"))
    }

    /// The first cause counts.
    pub fn note_kill(&mut self, cause: KillCause) {
        self.killed_for.get_or_insert(cause);
        self.begin_to_end();
    }

    fn begin_to_end(&mut self) {
        self.cell = None;
        if !mem::replace(&mut self.is_ending, true) {
            self.was_subscribed = self.subscriptions.strong_count() > 0;
        }
    }
}

impl Mailbox {
    /// An actor is about to be spawned.
    pub(in crate::host) fn activate(&self) {
        let state = &mut *self.state.lock();
        state.is_active = true;
        state.queue.settle_doubts();
        state.actor.follows_subscriber = state.wants_restart;
    }

    /// Drops the casts that were only for the activation that has ended.
    pub(in crate::host) fn deactivate(&self) {
        self.state.lock().is_active = false;
        self.take(Envelope::is_broadcast);
    }

    /// Lends the actor's place among the starting actors, if the actor is starting.
    pub fn lend_slot(&self) -> Option<LentSlot> {
        let actor = &mut self.state.lock().actor;
        if actor.has_started {
            return None;
        }
        let loan: LentSlot = actor.loan.upgrade().unwrap_or_else(|| self.context.slots.lend());
        actor.loan = Arc::downgrade(&loan);
        Some(loan)
    }

    /// The latest deadline of the calls that wait for the actor's running hook.
    pub fn awaited_until(&self) -> Option<Instant> {
        let state = self.state.lock();
        if state.actor.has_started {
            return state.actor.owed_until();
        }
        state.queue.iter().filter_map(|envelope| envelope.call()?.deadline).max()
    }

    /// Returns when the actor has handled the messages that it has sent itself, or at the first pause after `until`.
    /// ractor's own `drain` would refuse the actor's further messages to itself, and so fail their handlers.
    pub(in crate::host) async fn finish_own_messages(self: Arc<Self>, until: Instant) {
        for _ in 0..ROUNDS {
            let (cell, handled) = self.read(|state| (state.actor.cell.clone(), state.actor.handled));
            let Some(marker) = cell.as_ref().and_then(send_marker) else { return };
            let _ = marker.await;
            if self.read(|state| state.actor.handled) == handled || until <= Instant::now() {
                return;
            }
        }
    }

    /// The actor will handle nothing more.
    pub(in crate::host) fn ending(&self) {
        self.state.lock().actor.begin_to_end();
        self.wake();
    }

    /// `error` is `None` after a panic.
    pub(in crate::host) fn hook_failed(&self, error: Option<&ActorProcessingErr>) {
        self.ending();
        let unit_call: Option<Box<ReplyTo>> = self.state.lock().actor.unit_call.take();
        match (unit_call, error) {
            (Some(call), Some(error)) if call.is_from_store => call.fail(&format!("failed: {error}")),
            (Some(call), _) => call.fail("failed or panicked"),
            (None, _) => {}
        }
    }

    /// A hook is being dropped before it has finished. That can happen before the driver has noticed a lost lease.
    pub(in crate::host) fn hook_killed(&self) {
        self.killing(KillCause::Revoked);
    }

    /// The actor is about to be killed.
    pub(in crate::host) fn killing(&self, cause: KillCause) {
        let is_late: bool = self.context.member.shutdown.stop_by().is_some_and(|time| time <= Instant::now());
        let cause = if cause == KillCause::Revoked && is_late { KillCause::LeaveTimeout } else { cause };
        self.state.lock().actor.note_kill(cause);
        self.wake();
    }

    pub(in crate::host) fn dropping_state(&self) {
        let actor = &mut self.state.lock().actor;
        actor.begin_to_end();
        actor.has_no_state = true;
    }

    /// Call this when the actor is gone. It takes back the message that the actor was sent but did not begin, and
    /// returns why the actor was killed, if it was.
    pub(in crate::host) async fn ended(&self) -> (Ending, Option<KillCause>) {
        self.ending();
        self.state.lock().is_watched = true;
        self.until(|state| !state.turn.as_ref().is_some_and(Turn::is_sending)).await;
        let mut state = self.state.lock();
        self.restore_opened_cast(&mut state);
        let next = ActorState { owed_after: state.turns, ..ActorState::default() };
        let mut actor: ActorState = mem::replace(&mut state.actor, next);
        if actor.owed > 0 {
            self.context.member.late_replies.send_modify(|count| *count += actor.owed);
        }
        if let Some(call) = actor.unit_call.take() {
            call.interrupt(&actor.kill_notice().unwrap_or_default());
        }
        let has_begun_last: bool = self.settle_last_turn(state, &actor);
        let ending = Ending {
            has_failed: actor.killed_for.is_some(),
            has_begun: actor.has_finished || has_begun_last,
            has_finished: actor.has_finished,
            left_messages: self.read(|state: &State| !state.queue.is_empty()),
            was_subscribed: actor.was_subscribed,
        };
        (ending, actor.killed_for)
    }

    /// Accounts for the message that the actor had when it ended. Returns whether the actor had begun the message.
    fn settle_last_turn(&self, mut state: Locked<'_>, actor: &ActorState) -> bool {
        let Some(mut turn) = state.turn.take().filter(|turn| !turn.is_marker_alone) else { return false };
        let was_never_seen: bool = !turn.has_begun_converted();
        if let Some(mut envelope) = turn.returned.take_if(|_| was_never_seen) {
            envelope.metadata.stamp = envelope.metadata.stamp.or(turn.stamp);
            state.queue.put_back(envelope);
            return false;
        }
        drop(state);
        let Turn { is_cast, may_have_begun, returned, opened_cast, .. } = turn;
        if is_cast && !may_have_begun {
            self.context.lose(&self.identity, vec![None], Loss::Stopped);
            return false;
        }
        if is_cast && actor.killed_for.is_some() && actor.is_handling() {
            let cast: Option<Envelope> = returned.or_else(|| self.context.restore(opened_cast?));
            // Without an envelope, the actor had put the cast aside, and its state has reported the loss.
            if let Some(mut cast) = cast {
                cast.metadata.in_doubt = true;
                self.context.lose(&self.identity, vec![Some(cast)], Loss::Interrupted);
            }
        } else if let Some(envelope) = returned {
            envelope.refuse(Code::NoReply);
        }
        true
    }

    /// Rebuilds a cast that `From` has opened and that the actor has not begun.
    fn restore_opened_cast(&self, state: &mut Locked<'_>) {
        let unbegun = state.turn.as_mut().filter(|turn| !turn.may_have_begun);
        let Some(metadata) = unbegun.and_then(|turn| turn.opened_cast.take()) else { return };
        let cast: Option<Envelope> = Locked::unlocked(state, || self.context.restore(metadata));
        if let Some(turn) = &mut state.turn {
            turn.returned = cast;
        }
    }
}
