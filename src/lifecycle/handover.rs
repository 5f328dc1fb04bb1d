//! Decides where the messages of a lost identity go.
//!
//! The messages go to the new owner. If no member takes the first cast, the actor *works off* the backlog here
//! instead. Once a cast may have reached another member, no later cast is handled here, because that would change
//! their order.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Action, Lifecycle, LossCause, Right, Rules, Situation, State, Successor,
    machine::{Request, StopReason},
    timer::Timer,
};

/// How long a new owner may take to accept the first cast, before the backlog is worked off here.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long messages that cannot be handled here wait for a new owner to accept one of them, once the
/// actor is gone.
const LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Handover {
    /// When the backlog last became shorter, or else when the identity was lost.
    progress_at: Instant,
    work_off: WorkOff,
}

#[derive(Clone, Copy, PartialEq)]
enum WorkOff {
    Possible,
    UnderWay,
    RuledOut,
}

impl Handover {
    pub fn new(now: Instant) -> Self {
        Self { progress_at: now, work_off: WorkOff::Possible }
    }

    pub fn may_work_off(&self) -> bool {
        self.work_off != WorkOff::RuledOut
    }

    pub fn is_working_off(&self) -> bool {
        self.work_off == WorkOff::UnderWay
    }

    pub fn note_forwarded(&mut self, has_progress: bool, may_have_arrived: bool, now: Instant) {
        if has_progress {
            self.progress_at = now;
        }
        if may_have_arrived {
            self.work_off = WorkOff::RuledOut;
        }
    }
}

impl Lifecycle {
    pub(super) fn hand_over(
        &mut self,
        situation: &Situation,
        rules: &Rules,
        timer: &mut Timer,
    ) -> Option<Action> {
        let Situation { ownership, backlog, .. } = situation;
        let Right::Lost { is_exclusive } = ownership.right else { return None };
        let is_hopeless: bool = ownership.is_revoked && ownership.successor == Successor::None;
        match self.request {
            Some(Request::Forward) if !is_hopeless => return None,
            Some(Request::Slot) if self.handover.is_working_off() && !is_hopeless => {}
            Some(_) => {
                self.request = None;
                return Some(Action::CancelRequest);
            }
            None => {}
        }
        let can_work_off: bool = is_exclusive
            && self.handover.may_work_off()
            && backlog.has_waiting
            && !self.is_past_last_feed(situation, rules, timer);
        if self.handover.is_working_off() {
            return (!can_work_off).then(|| self.end_work_off(timer.now));
        }
        if backlog.is_empty() {
            return None;
        }

        let progress_at: Instant = self.handover.progress_at;
        let has_no_successor: bool = ownership.successor == Successor::None;
        if can_work_off && (has_no_successor || timer.has_lasted(progress_at, PATIENCE)) {
            self.handover.work_off = WorkOff::UnderWay;
            return matches!(self.state, State::Loading | State::Starting | State::Running)
                .then_some(Action::Resume);
        }
        let is_too_late: bool = ownership.leave_by.is_some_and(|deadline| timer.has_passed(deadline));
        // A singleton's next term cannot begin before its actor is gone.
        let has_waited: bool =
            !self.state.has_actor() && timer.has_lasted(progress_at.max(self.since), LIMIT);
        if has_no_successor || is_too_late || has_waited {
            return Some(Action::Discard(if is_hopeless {
                LossCause::Revoked
            } else {
                LossCause::NoSuccessor
            }));
        }
        self.interests.cluster = true;
        if ownership.successor != Successor::Reachable || !timer.has_passed(self.retry_at) {
            return None;
        }
        self.request = Some(Request::Forward);
        Some(Action::Forward { is_probe: can_work_off })
    }

    /// Pauses the mailbox, so that what is left can be forwarded in order.
    fn end_work_off(&mut self, now: Instant) -> Action {
        self.handover = Handover::new(now);
        if self.state == State::Running { self.begin_stop(StopReason::Move, now) } else { Action::Pause }
    }
}
