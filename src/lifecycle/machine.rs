//! The machine's state, what each event changes, and the order in which the decisions are made.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Action, Ending, Event, Interests, Next, Right, Rules, Situation, State, failures::Failures,
    handover::Handover, timer::Timer,
};
use crate::time::Backoff;

/// The delays before a peer that has refused is asked again. The peer's view is usually just a moment behind.
const REFUSALS: Backoff = Backoff { first: Duration::from_millis(1), longest: Duration::from_millis(50) };
/// A wait is reported once it has lasted this long, which is the default timeout of a call.
pub(crate) const LONG_WAIT: Duration = Duration::from_secs(10);
/// An actor that has run this long counts as healthy, even if it has had no message.
const STABLE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Lifecycle {
    pub(super) state: State,
    /// When the state was entered.
    pub(super) since: Instant,
    /// `Ownership::changes` as last seen.
    changes: u64,
    pub(super) request: Option<Request>,
    /// How many requests in a row a peer has refused, and when to try again.
    refusals: u32,
    pub(super) retry_at: Instant,
    pub(super) slot: Slot,
    pub(super) activation: Activation,
    /// Since when the identity has been lost, or has been running on a member that is leaving.
    pub(super) departing_since: Option<Instant>,
    pub(super) handover: Handover,
    pub(super) failures: Failures,
    /// Since when an actor has been needed, without any actor getting to a message.
    pub(super) needed_since: Option<Instant>,
    pub(super) interests: Interests,
    /// The beginning of the last wait that was reported.
    reported: Option<Instant>,
    /// Actions that the end of an activation has made due.
    must_request_restart: bool,
    must_refuse_calls: bool,
}

/// The action that is under way, of the three that replace each other.
#[derive(Clone, PartialEq)]
pub(super) enum Request {
    Release { holder: Arc<str>, calls_from_actors: u64 },
    Slot,
    Forward,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    None,
    Reserved,
    AboveCap,
}

/// What the machine remembers of the present run of the actor.
#[derive(Clone, Default)]
pub(super) struct Activation {
    /// `Ownership::changes` when the actor was spawned.
    pub changes: u64,
    pub started_at: Option<Instant>,
    /// Since when the actor has had to stop.
    pub stop_since: Option<Instant>,
    /// The latest deadline of the calls that a handler has worked on since then.
    pub awaited_until: Option<Instant>,
    pub stop_reason: StopReason,
    pub has_finished_own_messages: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum StopReason {
    /// The machine has not asked the actor to stop.
    #[default]
    None,
    Idle,
    /// The identity's owner has changed, or this member is leaving.
    Move,
    /// The actor was still loading when nothing waited for it any more.
    Unneeded,
}

impl Lifecycle {
    pub fn new(now: Instant) -> Self {
        Self {
            state: State::default(),
            since: now,
            changes: 0,
            request: None,
            refusals: 0,
            retry_at: now,
            slot: Slot::None,
            activation: Activation::default(),
            departing_since: None,
            handover: Handover::new(now),
            failures: Failures::default(),
            needed_since: None,
            interests: Interests::default(),
            reported: None,
            must_request_restart: false,
            must_refuse_calls: false,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// When the state was entered.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// What the last `advance` waits for, if it returned [`Next::Wait`].
    pub fn interests(&self) -> Interests {
        self.interests
    }

    /// Whether the driver should keep the slot that it has reserved.
    pub fn has_slot(&self) -> bool {
        self.slot != Slot::None
    }

    /// Takes in the outcome of an action. Call [`advance`](Self::advance) afterwards.
    pub fn handle(&mut self, event: Event, rules: &Rules, now: Instant) {
        match event {
            Event::Asked { has_released } => self.finish_request(has_released, now),
            Event::SlotReserved { is_above_cap } => {
                self.request = None;
                self.slot = if is_above_cap { Slot::AboveCap } else { Slot::Reserved };
            }
            Event::Spawned => {
                self.activation.changes = self.changes;
                self.enter(State::Starting, now);
            }
            Event::OwnMessagesFinished => self.activation.has_finished_own_messages = true,
            Event::Ended(ending) => self.end_activation(ending, rules, now),
            Event::Forwarded { has_progress, may_have_arrived } => {
                self.finish_request(has_progress, now);
                self.handover.note_forwarded(has_progress, may_have_arrived, now);
            }
        }
    }

    /// Decides what to do next.
    pub fn advance(&mut self, situation: &Situation, rules: &Rules, now: Instant) -> Next {
        let mut timer = Timer::new(now);
        self.interests = Interests::default();
        self.note_ownership(situation, now);
        match self.decide(situation, rules, &mut timer) {
            Some(action) => Next::Do(action),
            None => Next::Wait(timer.wake_at),
        }
    }

    fn decide(&mut self, situation: &Situation, rules: &Rules, timer: &mut Timer) -> Option<Action> {
        if mem::take(&mut self.must_request_restart) {
            return Some(Action::RequestRestart);
        }
        if mem::take(&mut self.must_refuse_calls) {
            return Some(Action::RefuseCalls);
        }
        self.enforce_deadlines(situation, rules, timer)
            .or_else(|| self.hand_over(situation, rules, timer))
            .or_else(|| self.queue_due_casts(situation, timer))
            .or_else(|| {
                if self.state.has_actor() {
                    self.supervise(situation, rules, timer)
                } else {
                    self.prepare(situation, rules, timer)
                }
            })
            .or_else(|| self.report_long_wait(situation, timer))
    }

    pub(super) fn enter(&mut self, state: State, now: Instant) {
        if self.state != state {
            self.state = state;
            self.since = now;
        }
    }

    fn note_ownership(&mut self, situation: &Situation, now: Instant) {
        let ownership = &situation.ownership;
        if mem::replace(&mut self.changes, ownership.changes) != ownership.changes {
            self.departing_since = None;
            self.failures.recover();
            self.refusals = 0;
            self.retry_at = now;
        }
        let is_departing: bool = match ownership.right {
            Right::Lost { .. } => true,
            Right::Granted => ownership.leave_by.is_some(),
            Right::Pending | Right::HeldBy(_) => false,
        };
        if is_departing && self.departing_since.is_none() {
            self.departing_since = Some(now);
            self.handover = Handover::new(now);
        }
    }

    fn finish_request(&mut self, has_succeeded: bool, now: Instant) {
        self.request = None;
        self.refusals = if has_succeeded { 0 } else { self.refusals.saturating_add(1) };
        self.retry_at = now + REFUSALS.delay(self.refusals);
    }

    fn end_activation(&mut self, ending: Ending, rules: &Rules, now: Instant) {
        let Activation { started_at, stop_reason, .. } = mem::take(&mut self.activation);
        self.slot = Slot::None;
        self.enter(State::Dormant, now);

        let was_stable: bool = started_at.is_some_and(|at| at + STABLE <= now);
        let has_quit: bool = stop_reason == StopReason::None && !ending.has_failed;
        // An actor that stops itself is at fault only if it has to start again at once, with nothing achieved.
        let has_quit_early: bool =
            has_quit && (rules.always_runs || (ending.left_messages && !ending.has_begun));
        let has_failed: bool = (ending.has_failed && stop_reason != StopReason::Unneeded) || has_quit_early;
        if ending.has_finished || was_stable || !has_failed {
            self.failures.recover();
        }
        if has_failed {
            self.failures.note(!ending.has_begun && !was_stable, now);
        }
        if ending.has_begun || was_stable {
            self.needed_since = None;
        }
        self.must_refuse_calls = self.failures.should_refuse_calls();
        self.must_request_restart = ending.was_subscribed && !has_quit && stop_reason != StopReason::Idle;
    }

    /// A cast that falls due before the right is granted stays delayed, so that the earlier owners' casts come first.
    fn queue_due_casts(&mut self, situation: &Situation, timer: &mut Timer) -> Option<Action> {
        let due: Instant = situation.backlog.next_due?;
        let right: &Right = &situation.ownership.right;
        self.interests.cluster |= matches!(right, Right::Pending | Right::HeldBy(_));
        (*right == Right::Granted && timer.has_passed(due)).then_some(Action::QueueDueCasts)
    }

    /// Reports each long wait once.
    fn report_long_wait(&mut self, situation: &Situation, timer: &mut Timer) -> Option<Action> {
        let since: Instant = match self.state {
            State::Running if situation.backlog.has_waiting => {
                situation.actor.handling_since.unwrap_or(timer.now)
            }
            State::Running => {
                timer.wake_by(situation.actor.busy_until?);
                return None;
            }
            State::Dormant | State::Gone => return None,
            // Each delay is short, so the wait counts from before the first failure.
            State::BackingOff => self.needed_since?,
            _ => self.since,
        };
        if self.reported == Some(since) || !timer.has_lasted(since, LONG_WAIT) {
            return None;
        }
        self.reported = Some(since);
        Some(Action::ReportWait { since })
    }
}
