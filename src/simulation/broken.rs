//! Rules that are broken on purpose. The checker has to catch each of them, or its silence proves nothing.
//!
//! The real code stays as it is. The simulation breaks a rule by changing what that code is told, or what becomes of
//! its decisions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{
    checker::{OVERLAP, OVERLAP_GOES_ON, PAST_OUTAGE_LIMIT, TOKEN_GOES_BACK},
    delivery::{
        EARLY, FALSE_DEAD_LETTER, HANDLED_TWICE, NEEDLESS_KILL, NEEDLESS_LOSS, OUT_OF_ORDER, VANISHED,
    },
    driver::MISSED_WAKE_UP,
    graceful::only_graceful_events,
    many_faults,
    removals::{a_minority_is_removed, a_removed_majority_has_an_outage_limit, a_removed_majority_is_told},
    seats::many_faults_with_seats,
    store::{SHOWN_UNSTORED, TURN_LOST, faults_of_members_and_store},
    world::World,
};
use crate::ownership::control::Control;

/// The rarest violation takes about a thousand seeds.
const MOST_SEEDS: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BrokenRule {
    /// A member says that it has heard a claim, but ignores the claim.
    ClaimsAreIgnored,
    /// A claim has only the seats of its layouts, and no groups or pins.
    ClaimsHaveOnlySeats,
    /// A new owner starts an identity that the old owner is still stopping.
    OldOwnerIsNotAsked,
    /// Actors go on for 2 s after their member's lease has run out.
    ActorsOutliveTheLease,
    /// A witness answers a ping, and may declare the sender at once.
    AnswersPromiseNothing,
    /// A witness that has given a member up renews that member's lease again.
    GivingUpIsNotFinal,
    /// The deletion of a pod counts as the exit of its process.
    DeletedPodIsDead,
    /// A newcomer does not wait for the members that left before its first list.
    NewcomerDoesNotWait,
    /// A member of an older protocol counts as gone.
    OlderMemberIsDead,
    /// Claims and pings carry no clock.
    ClocksAreNotPassedOn,
    /// Witnesses do not note a member's ceiling for tokens.
    CeilingsAreForgotten,
    /// A handler that has begun goes on after each `await`, with or without a lease.
    HandlersIgnoreTheLease,
    /// A lease that has been held goes on until it is revoked.
    LeasesDoNotRunOut,
    /// A removed member runs on after a peer has disowned it.
    NewsOfRemovalIsIgnored,
    /// A removed member's clock jumps ahead, so that its tokens are above its successor's.
    RemovedMemberTakesHigherTokens,
    TheOutageLimitIsIgnored,
    /// A candidate takes every holder of the Lease for dead.
    TheLeaseIsNotWaitedOut,
    /// A member forwards the singleton's casts although a term in between may have handled later casts.
    MissedTermsAreIgnored,
    /// A cast whose handler has failed goes back into the queue.
    FailedCastsAreRepeated,
    StampsAreNotForwarded,
    DelaysAreNotForwarded,
    /// A member drops casts without a dead letter.
    LossesAreNotReported,
    /// A dead letter says that the actor never saw a cast whose handler was killed.
    DoubtsAreNotReported,
    /// The waiting casts of an identity that moves become dead letters.
    BacklogsAreNotForwarded,
    /// An actor gets a tenth of a second to stop.
    MovesDoNotWaitForHandlers,
    /// A lifecycle's interest in the changes of the cluster is ignored.
    ChangesWakeNobody,
    /// The store takes a write from any activation.
    TheStoreChecksNoFence,
    /// A reply leaves before its turn is stored.
    RepliesDoNotWait,
    /// A write that gets no answer counts as failed, and the actor goes on from the state before.
    ATimeoutIsAFailure,
}

impl BrokenRule {
    /// Changes a message as it arrives. Returns the reply if the machine is not to see the message at all.
    pub fn intercept(self, message: &mut Control) -> Option<Control> {
        match (self, message) {
            (
                Self::ClaimsAreIgnored,
                Control::Claim { kind, number, .. } | Control::Change { kind, number, .. },
            ) => {
                return Some(Control::Heard { kind: kind.clone(), number: *number });
            }
            (Self::ClaimsHaveOnlySeats, message @ (Control::Claim { .. } | Control::Change { .. })) => {
                let text: String = serde_json::to_string(message).unwrap();
                *message =
                    serde_json::from_str(&text.replace("\"pins\"", "\"x\"").replace("\"group\"", "\"y\""))
                        .unwrap();
            }
            (Self::AnswersPromiseNothing, Control::Ping(ping)) => ping.promise = 0,
            (Self::GivingUpIsNotFinal, Control::Answer(answer)) => answer.promised = true,
            (Self::ClocksAreNotPassedOn, Control::Claim { stamp, .. } | Control::Change { stamp, .. }) => {
                stamp.1 = 0
            }
            (Self::ClocksAreNotPassedOn, Control::Ping(ping)) => ping.clock = 0,
            (Self::CeilingsAreForgotten, Control::Ping(ping)) => ping.ceiling = 0,
            _ => {}
        }
        None
    }

    /// Runs the scenario of the main test with this rule broken, until the checker reports `violation`. Any other
    /// failure, such as a cluster that does not come up, does not count.
    ///
    /// To save time, the search begins at `first_seed`, which caught the rule before. If a change to the simulation
    /// makes a test slow, set `first_seed` to the seed that the test prints.
    fn assert_caught(self, violation: &str, first_seed: u64) {
        self.assert_caught_in(many_faults, violation, first_seed);
    }

    fn assert_caught_in(self, scenario: fn(&mut World, u64), violation: &str, first_seed: u64) {
        let run = |seed: u64, broken: Option<Self>| {
            let mut world = World::new(seed);
            world.broken = broken;
            catch_unwind(AssertUnwindSafe(|| scenario(&mut world, seed)))
        };
        // A seed that fails anyway shows nothing about the rule.
        let is_caught = |seed: &u64| {
            let failure: Option<Box<String>> =
                run(*seed, Some(self)).err().and_then(|panic| panic.downcast().ok());
            failure.is_some_and(|text| text.contains(violation)) && run(*seed, None).is_ok()
        };
        let seed = (first_seed..first_seed + MOST_SEEDS).find(is_caught);
        println!("{self:?} is caught by the seed {}", seed.expect("the checker noticed nothing"));
    }
}

#[test]
fn the_checker_catches_ignored_claims() {
    BrokenRule::ClaimsAreIgnored.assert_caught(OVERLAP, 2);
}

#[test]
fn the_checker_catches_claims_that_leave_out_a_part_of_the_layout() {
    BrokenRule::ClaimsHaveOnlySeats.assert_caught_in(many_faults_with_seats, OVERLAP, 24);
}

#[test]
fn the_checker_catches_a_start_that_does_not_ask_the_old_owner() {
    BrokenRule::OldOwnerIsNotAsked.assert_caught(OVERLAP, 0);
}

#[test]
fn the_checker_catches_actors_that_outlive_the_lease() {
    BrokenRule::ActorsOutliveTheLease.assert_caught(OVERLAP, 106);
}

#[test]
fn the_checker_catches_answers_that_promise_nothing() {
    BrokenRule::AnswersPromiseNothing.assert_caught(OVERLAP, 1);
}

#[test]
fn the_checker_catches_a_witness_that_answers_a_member_that_it_gave_up() {
    BrokenRule::GivingUpIsNotFinal.assert_caught(OVERLAP, 58);
}

#[test]
fn the_checker_catches_a_deleted_pod_that_is_taken_for_dead() {
    BrokenRule::DeletedPodIsDead.assert_caught(OVERLAP, 133);
}

#[test]
fn the_checker_catches_a_newcomer_that_does_not_wait() {
    BrokenRule::NewcomerDoesNotWait.assert_caught(OVERLAP, 275);
}

#[test]
fn the_checker_catches_an_older_member_that_is_taken_for_dead() {
    BrokenRule::OlderMemberIsDead.assert_caught(OVERLAP, 47);
}

#[test]
fn the_checker_catches_clocks_that_are_not_passed_on() {
    BrokenRule::ClocksAreNotPassedOn.assert_caught(TOKEN_GOES_BACK, 4);
}

#[test]
fn the_checker_catches_forgotten_ceilings() {
    BrokenRule::CeilingsAreForgotten.assert_caught(TOKEN_GOES_BACK, 991);
}

#[test]
fn the_checker_catches_handlers_that_go_on_without_the_lease() {
    BrokenRule::HandlersIgnoreTheLease.assert_caught(OVERLAP, 93);
}

#[test]
fn the_checker_catches_an_overlap_on_a_removed_member_that_has_no_majority() {
    BrokenRule::LeasesDoNotRunOut.assert_caught_in(a_minority_is_removed, OVERLAP, 0);
}

#[test]
fn the_checker_catches_a_removed_member_that_runs_on_after_it_was_told() {
    BrokenRule::NewsOfRemovalIsIgnored.assert_caught_in(a_removed_majority_is_told, OVERLAP_GOES_ON, 0);
}

#[test]
fn the_checker_catches_a_removed_member_whose_tokens_pass_its_successors() {
    BrokenRule::RemovedMemberTakesHigherTokens.assert_caught_in(a_removed_majority_is_told, OVERLAP, 0);
}

#[test]
fn the_checker_catches_a_member_that_ignores_its_outage_limit() {
    BrokenRule::TheOutageLimitIsIgnored.assert_caught_in(
        a_removed_majority_has_an_outage_limit,
        PAST_OUTAGE_LIMIT,
        0,
    );
}

#[test]
fn the_checker_catches_a_candidate_that_does_not_wait_out_the_lease() {
    BrokenRule::TheLeaseIsNotWaitedOut.assert_caught(OVERLAP, 4);
}

#[test]
fn the_checker_catches_casts_that_are_forwarded_past_a_missed_term() {
    BrokenRule::MissedTermsAreIgnored.assert_caught(OUT_OF_ORDER, 325);
}

#[test]
fn the_checker_catches_a_cast_that_is_handled_again_after_a_failure() {
    BrokenRule::FailedCastsAreRepeated.assert_caught(HANDLED_TWICE, 1);
}

#[test]
fn the_checker_catches_casts_that_are_forwarded_without_their_stamps() {
    BrokenRule::StampsAreNotForwarded.assert_caught(OUT_OF_ORDER, 37);
}

#[test]
fn the_checker_catches_casts_that_are_forwarded_without_their_delays() {
    BrokenRule::DelaysAreNotForwarded.assert_caught(EARLY, 0);
}

#[test]
fn the_checker_catches_a_loss_with_no_dead_letter() {
    BrokenRule::LossesAreNotReported.assert_caught(VANISHED, 2);
}

#[test]
fn the_checker_catches_a_dead_letter_that_denies_a_delivery() {
    BrokenRule::DoubtsAreNotReported.assert_caught(FALSE_DEAD_LETTER, 9);
}

#[test]
fn the_checker_catches_a_graceful_move_that_loses_casts() {
    BrokenRule::BacklogsAreNotForwarded.assert_caught_in(only_graceful_events, NEEDLESS_LOSS, 0);
}

#[test]
fn the_checker_catches_a_graceful_move_that_kills_a_handler() {
    BrokenRule::MovesDoNotWaitForHandlers.assert_caught_in(only_graceful_events, NEEDLESS_KILL, 0);
}

#[test]
fn the_checker_catches_a_missed_wake_up() {
    BrokenRule::ChangesWakeNobody.assert_caught(MISSED_WAKE_UP, 12);
}

#[test]
fn the_checker_catches_a_store_that_checks_no_fence() {
    BrokenRule::TheStoreChecksNoFence.assert_caught_in(faults_of_members_and_store, TURN_LOST, 6);
}

#[test]
fn the_checker_catches_a_reply_before_the_commit() {
    BrokenRule::RepliesDoNotWait.assert_caught_in(faults_of_members_and_store, SHOWN_UNSTORED, 0);
}

#[test]
fn the_checker_catches_a_timeout_that_is_taken_for_a_failure() {
    BrokenRule::ATimeoutIsAFailure.assert_caught_in(faults_of_members_and_store, TURN_LOST, 4);
}
