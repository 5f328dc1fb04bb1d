//! Decides, while an identity has an actor, when the actor stops, in which steps, and when it is killed.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Action, KillCause, Lifecycle, Right, Rules, Situation, State, StopStep, last_feed,
    machine::{Request, Slot, StopReason},
    rules::StopDeadline,
    timer::Timer,
};
use crate::time::{LONGEST, later};

/// A load that nobody waits for gets this long. After that the store seems to be out, and the actor must not hold up
/// its identity's next owner or its member's leave.
const UNNEEDED_LOAD: Duration = Duration::from_secs(1);

impl Lifecycle {
    /// Kills an actor that has lost its lease, has hung, or has missed the deadline of its start or its stop.
    pub(super) fn enforce_deadlines(
        &mut self,
        situation: &Situation,
        rules: &Rules,
        timer: &mut Timer,
    ) -> Option<Action> {
        if !self.state.has_actor() || self.state == State::Stopping(StopStep::Killed) {
            return None;
        }
        let Situation { ownership, actor, .. } = situation;
        if self.departing_since.is_some() || ownership.changes != self.activation.changes || actor.is_ending {
            self.activation.stop_since.get_or_insert(self.departing_since.unwrap_or(timer.now));
        }
        if self.activation.stop_since.is_some() && actor.handling_since.is_some() && !actor.is_ending {
            self.activation.awaited_until = self.activation.awaited_until.max(actor.owed_until);
        }
        let deadline = self.activation.stop_since.map(|since| self.stop_deadline(since, situation, rules));
        let is_starting: bool = self.state == State::Starting && !actor.has_started && !actor.is_loading;
        let is_loading: bool = self.state == State::Loading && actor.is_loading;
        let cause: KillCause = if let Some(deadline) = deadline.filter(|it| timer.has_passed(it.at)) {
            deadline.cause
        } else if ownership.is_revoked {
            KillCause::Revoked
        } else if actor.has_hung {
            KillCause::Hung
        } else if is_starting && timer.has_lasted(self.since, rules.start_timeout) {
            KillCause::StartTimeout(rules.start_timeout)
        } else if is_loading
            && !self.needs_actor(situation, rules)
            && timer.has_lasted(self.since, UNNEEDED_LOAD)
        {
            self.activation.stop_reason = StopReason::Unneeded;
            KillCause::Unneeded
        } else {
            return None;
        };
        self.enter(State::Stopping(StopStep::Killed), timer.now);
        Some(Action::Kill(cause))
    }

    pub(super) fn supervise(
        &mut self,
        situation: &Situation,
        rules: &Rules,
        timer: &mut Timer,
    ) -> Option<Action> {
        if matches!(self.state, State::Loading | State::Starting) {
            self.enter(if situation.actor.is_loading { State::Loading } else { State::Starting }, timer.now);
        }
        if self.state == State::Starting && situation.actor.has_started {
            self.activation.started_at = Some(timer.now);
            self.enter(State::Running, timer.now);
        }
        match self.state {
            State::Loading if !self.needs_actor(situation, rules) => {
                timer.wake_by(self.since + UNNEEDED_LOAD);
                None
            }
            // `enforce_deadlines` saw the state before this one, and has not asked for a wake-up.
            State::Starting => {
                timer.wake_by(later(self.since, rules.start_timeout));
                None
            }
            State::Running if situation.actor.is_ending => {
                self.enter(State::Stopping(StopStep::Ending), timer.now);
                None
            }
            State::Running => self.run(situation, rules, timer),
            State::Stopping(step) => self.stop(step, situation, rules, timer),
            _ => None,
        }
    }

    /// Whether anything waits for an actor that has not started yet.
    fn needs_actor(&self, situation: &Situation, rules: &Rules) -> bool {
        let runs_without_messages: bool = rules.always_runs || situation.backlog.wants_restart;
        situation.backlog.has_waiting || (runs_without_messages && self.departing_since.is_none())
    }

    fn stop_deadline(&self, since: Instant, situation: &Situation, rules: &Rules) -> StopDeadline {
        rules.stop_deadline(since, self.activation.awaited_until, situation.ownership.leave_by)
    }

    /// Whether it is too late for the actor of a departing identity to get a further message.
    pub(super) fn is_past_last_feed(&self, situation: &Situation, rules: &Rules, timer: &mut Timer) -> bool {
        self.departing_since.is_some_and(|since| {
            timer.has_passed(last_feed(since, self.stop_deadline(since, situation, rules).at))
        })
    }

    pub(super) fn begin_stop(&mut self, reason: StopReason, now: Instant) -> Action {
        self.activation.stop_reason = reason;
        self.activation.stop_since.get_or_insert(now);
        self.enter(State::Stopping(StopStep::FinishingMessage), now);
        Action::Pause
    }

    fn run(&mut self, situation: &Situation, rules: &Rules, timer: &mut Timer) -> Option<Action> {
        let Situation { ownership, backlog, actor } = situation;
        let is_moving: bool = self.departing_since.is_some() || ownership.changes != self.activation.changes;
        if !is_moving && !actor.is_paused {
            return self.stop_if_idle(situation, rules, timer);
        }
        let may_handle_backlog: bool = match ownership.right {
            Right::Lost { is_exclusive } => is_exclusive && self.handover.may_work_off(),
            // This member is leaving, and is the last host.
            _ => !actor.is_paused,
        };
        // A probe that the new owner refuses comes back.
        let has_backlog: bool = backlog.has_waiting || self.request == Some(Request::Forward);
        if may_handle_backlog && has_backlog && !self.is_past_last_feed(situation, rules, timer) {
            self.interests.progress = true;
            return None;
        }
        Some(self.begin_stop(if is_moving { StopReason::Move } else { StopReason::Idle }, timer.now))
    }

    fn stop_if_idle(&mut self, situation: &Situation, rules: &Rules, timer: &mut Timer) -> Option<Action> {
        let Situation { backlog, actor, .. } = situation;
        let last_used: Instant = actor.last_used.filter(|_| !rules.always_runs && !actor.awaits_idle_stop)?;
        let idle_timeout = if self.slot == Slot::AboveCap { Duration::ZERO } else { rules.idle_timeout };
        if idle_timeout > LONGEST || !timer.has_lasted(last_used, idle_timeout) {
            return None;
        }
        let is_awaited: bool = actor.owed_until.is_some_and(|until| !timer.has_passed(until));
        if backlog.has_waiting || actor.has_message || is_awaited || actor.awaits_store {
            self.interests.progress = true;
            return None;
        }
        Some(Action::StopIfIdle { last_used })
    }

    fn stop(
        &mut self,
        step: StopStep,
        situation: &Situation,
        rules: &Rules,
        timer: &mut Timer,
    ) -> Option<Action> {
        let actor = &situation.actor;
        let now: Instant = timer.now;
        match step {
            StopStep::FinishingMessage if !actor.has_message => {
                self.enter(State::Stopping(StopStep::AwaitingReplies), now);
                self.stop(StopStep::AwaitingReplies, situation, rules, timer)
            }
            StopStep::AwaitingReplies => {
                let deadline: Instant = self.stop_deadline(self.activation.stop_since?, situation, rules).at;
                let until: Instant = rules.settle_by(self.since, deadline, actor.owed_until);
                if actor.owed_until.is_some() && !timer.has_passed(until) {
                    self.interests.progress = true;
                    return None;
                }
                self.enter(State::Stopping(StopStep::FinishingOwnMessages), now);
                Some(Action::FinishOwnMessages { until })
            }
            StopStep::FinishingOwnMessages if self.activation.has_finished_own_messages => {
                self.enter(State::Stopping(StopStep::Ending), now);
                Some(Action::Stop)
            }
            StopStep::FinishingMessage => {
                self.interests.progress = true;
                None
            }
            _ => None,
        }
    }
}
