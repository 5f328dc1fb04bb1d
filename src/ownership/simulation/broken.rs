//! Rules that are broken on purpose. The checker has to catch each of them, or its silence proves nothing.
//!
//! The machine stays as it is. The simulation breaks a rule by changing what the machine is told, or what becomes of
//! the machine's decisions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{
    checker::{OVERLAP, TOKEN_GOES_BACK},
    many_faults,
    world::World,
};
use crate::ownership::control::Control;

/// The rarest violation takes a few hundred seeds.
const MOST_SEEDS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BrokenRule {
    /// A member says that it has heard a claim, but ignores the claim.
    ClaimsAreIgnored,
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
        let is_caught = |seed: &u64| {
            let mut world = World::new(*seed);
            world.broken = Some(self);
            let failure = catch_unwind(AssertUnwindSafe(|| many_faults(&mut world, *seed))).err();
            failure.is_some_and(|panic| {
                panic.downcast_ref::<String>().is_some_and(|text| text.contains(violation))
            })
        };
        let seed = (first_seed..first_seed + MOST_SEEDS).find(is_caught);
        println!("{self:?} is caught by the seed {}", seed.expect("the checker noticed nothing"));
    }
}

#[test]
fn the_checker_catches_ignored_claims() {
    BrokenRule::ClaimsAreIgnored.assert_caught(OVERLAP, 0);
}

#[test]
fn the_checker_catches_a_start_that_does_not_ask_the_old_owner() {
    BrokenRule::OldOwnerIsNotAsked.assert_caught(OVERLAP, 0);
}

#[test]
fn the_checker_catches_actors_that_outlive_the_lease() {
    BrokenRule::ActorsOutliveTheLease.assert_caught(OVERLAP, 61);
}

#[test]
fn the_checker_catches_answers_that_promise_nothing() {
    BrokenRule::AnswersPromiseNothing.assert_caught(OVERLAP, 1);
}

#[test]
fn the_checker_catches_a_witness_that_answers_a_member_that_it_gave_up() {
    BrokenRule::GivingUpIsNotFinal.assert_caught(OVERLAP, 121);
}

#[test]
fn the_checker_catches_a_deleted_pod_that_is_taken_for_dead() {
    BrokenRule::DeletedPodIsDead.assert_caught(OVERLAP, 22);
}

#[test]
fn the_checker_catches_a_newcomer_that_does_not_wait() {
    BrokenRule::NewcomerDoesNotWait.assert_caught(OVERLAP, 265);
}

#[test]
fn the_checker_catches_an_older_member_that_is_taken_for_dead() {
    BrokenRule::OlderMemberIsDead.assert_caught(OVERLAP, 31);
}

#[test]
fn the_checker_catches_clocks_that_are_not_passed_on() {
    BrokenRule::ClocksAreNotPassedOn.assert_caught(TOKEN_GOES_BACK, 6);
}

#[test]
fn the_checker_catches_forgotten_ceilings() {
    BrokenRule::CeilingsAreForgotten.assert_caught(TOKEN_GOES_BACK, 111);
}
