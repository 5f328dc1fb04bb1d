//! Decides, while an identity has no actor, whether an actor is needed and what its start waits for.

use std::time::Duration;

use super::{
    Action, Lifecycle, LossCause, Right, Rules, Situation, State, Successor,
    machine::{Request, Slot},
    timer::Timer,
};

/// How long casts wait for an actor that cannot be started. That outlasts any outage of a database that people would
/// wait for, and still ends the retries for an identity that can never start.
const START_LIMIT: Duration = Duration::from_secs(24 * 3600);

impl Lifecycle {
    pub(super) fn prepare(
        &mut self,
        situation: &Situation,
        rules: &Rules,
        timer: &mut Timer,
    ) -> Option<Action> {
        let state: State = self.state_without_actor(situation, rules, timer);
        self.enter(state, timer.now);
        if !matches!(state, State::AwaitingSlot | State::AwaitingToken) {
            self.slot = Slot::None;
        }
        let is_needless: bool = match self.request {
            Some(Request::Release { .. }) => state != State::AwaitingRelease,
            Some(Request::Slot) => state != State::AwaitingSlot,
            Some(Request::Forward) | None => false,
        };
        if is_needless {
            self.request = None;
            return Some(Action::CancelRequest);
        }
        if let Some(cause) = self.reason_to_give_up(situation, rules, timer) {
            return Some(Action::Discard(cause));
        }
        self.interests.cluster |=
            matches!(state, State::AwaitingOwnership | State::AwaitingRelease | State::AwaitingToken);
        match state {
            State::AwaitingRelease => self.ask_for_release(situation, timer),
            State::AwaitingSlot if self.request.is_none() => {
                self.request = Some(Request::Slot);
                Some(Action::ReserveSlot)
            }
            State::AwaitingToken if situation.ownership.has_token => Some(Action::Start),
            State::Gone => Some(Action::Remove),
            _ => None,
        }
    }

    fn state_without_actor(&mut self, situation: &Situation, rules: &Rules, timer: &mut Timer) -> State {
        let Situation { ownership, backlog, .. } = situation;
        let is_lost: bool = matches!(ownership.right, Right::Lost { .. });
        let is_leaving: bool = ownership.leave_by.is_some();
        // Casts that are on their way may come back, even after the identity has been regained.
        if self.request == Some(Request::Forward) {
            return State::HandingOver;
        }
        if is_lost && !self.handover.is_working_off() {
            return if backlog.is_empty() { State::Gone } else { State::HandingOver };
        }

        let runs_without_messages: bool = (rules.always_runs || backlog.wants_restart) && !is_leaving;
        let has_due_cast: bool = backlog.next_due.is_some_and(|due| timer.has_passed(due));
        if !(backlog.has_waiting || has_due_cast || runs_without_messages) {
            self.needed_since = None;
            let stays: bool = !backlog.is_empty() || (!is_leaving && self.failures.are_remembered(timer));
            return if stays { State::Dormant } else { State::Gone };
        }

        self.needed_since.get_or_insert(timer.now);
        match ownership.right {
            _ if self.failures.is_backing_off(timer) => State::BackingOff,
            Right::Pending => State::AwaitingOwnership,
            Right::HeldBy(_) => State::AwaitingRelease,
            _ if self.slot == Slot::None => State::AwaitingSlot,
            _ => State::AwaitingToken,
        }
    }

    /// Whether the messages of an identity that is still ours are never going to be handled.
    fn reason_to_give_up(
        &mut self,
        situation: &Situation,
        rules: &Rules,
        timer: &mut Timer,
    ) -> Option<LossCause> {
        let Situation { ownership, backlog, .. } = situation;
        if backlog.is_empty() || self.state == State::HandingOver {
            return None;
        }
        if ownership.leave_by.is_some() {
            self.interests.cluster = true;
            // With a successor, the identity is about to be lost, and its delayed casts are then forwarded.
            let is_stranded: bool = self.state == State::Dormant && ownership.successor == Successor::None;
            if is_stranded || self.is_past_last_feed(situation, rules, timer) {
                return Some(LossCause::NoSuccessor);
            }
        }
        let since = self.needed_since.filter(|_| !rules.always_runs)?;
        if !timer.has_lasted(since, START_LIMIT) {
            return None;
        }
        self.needed_since = None;
        Some(LossCause::NoStart)
    }

    /// Asks again after each call from another actor, because the old activation may be waiting for that actor.
    fn ask_for_release(&mut self, situation: &Situation, timer: &mut Timer) -> Option<Action> {
        let Right::HeldBy(holder) = &situation.ownership.right else { return None };
        let calls_from_actors: u64 = situation.backlog.calls_from_actors;
        let request = Some(Request::Release { holder: holder.clone(), calls_from_actors });
        if self.request == request || !timer.has_passed(self.retry_at) {
            return None;
        }
        self.request = request;
        Some(Action::AskForRelease(holder.clone()))
    }
}
