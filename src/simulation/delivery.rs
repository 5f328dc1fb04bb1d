//! Checks what becomes of each cast. An accepted cast is handled once and in its sender's order, or is a dead letter,
//! or dies with the process that has it. A delayed cast is never early. If only graceful events happen, no cast is lost
//! and no actor is killed.

use std::collections::BTreeMap;

use super::{FASTEST_CLOCK, SECOND, SINGLETON, Time, kind_of, mailbox::number_of, world::World};
use crate::{lifecycle::KillCause, message::Envelope};

/// The words by which the checker names what it has found.
pub const HANDLED_TWICE: &str = "is handled twice";
pub const OUT_OF_ORDER: &str = "is handled after a later cast";
pub const EARLY: &str = "is handled early";
pub const VANISHED: &str = "has vanished";
pub const FALSE_DEAD_LETTER: &str = "is reported as never delivered";
pub const NEEDLESS_LOSS: &str = "is lost although nothing has failed";
pub const NEEDLESS_KILL: &str = "is killed although nothing has failed";

/// A member has two senders for each identity, and no order holds between the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sender {
    Caller(usize),
    Rouser(usize),
}

#[derive(Debug)]
struct Cast {
    sender: Sender,
    identity: usize,
    sent: Time,
    delay: Option<Time>,
    /// The sender never learned whether the cast was accepted, so its later casts may overtake this cast.
    has_unknown_outcome: bool,
    is_accepted: bool,
    is_handled: bool,
    is_dead_letter: bool,
    /// A dead letter has said that the actor certainly never saw the cast.
    is_disclaimed: bool,
    has_died: bool,
}

impl Cast {
    fn is_outstanding(&self) -> bool {
        self.is_accepted && !(self.is_handled || self.is_dead_letter || self.has_died)
    }
}

/// Every cast, by its number. One sender's casts are numbered in their order.
#[derive(Default)]
pub struct Casts {
    all: Vec<Cast>,
    /// The last cast that has been handled, for each sender and identity.
    last_handled: BTreeMap<(Sender, usize), usize>,
}

impl Casts {
    pub fn add(&mut self, sender: Sender, identity: usize, sent: Time) -> usize {
        self.all.push(Cast {
            sender,
            identity,
            sent,
            delay: None,
            has_unknown_outcome: false,
            is_accepted: false,
            is_handled: false,
            is_dead_letter: false,
            is_disclaimed: false,
            has_died: false,
        });
        self.all.len() - 1
    }

    /// Takes back the last cast, which was refused at once.
    pub fn forget_last(&mut self) {
        assert!(!self.all.pop().unwrap().is_accepted);
    }

    pub fn set_delay(&mut self, cast: usize, delay: Option<Time>) {
        self.all[cast].delay = delay;
    }

    pub fn note_unknown_outcome(&mut self, cast: usize) {
        self.all[cast].has_unknown_outcome = true;
    }

    fn outstanding(&self) -> Option<(usize, &Cast)> {
        self.all.iter().enumerate().find(|(_, cast)| cast.is_outstanding())
    }
}

impl World {
    pub fn note_accepted(&mut self, me: usize, number: usize) {
        self.log(|| format!("m{me:02} accepts cast {number} for {}", self.ledger.casts.all[number].identity));
        let was_accepted: bool = std::mem::replace(&mut self.ledger.casts.all[number].is_accepted, true);
        self.ledger.tally.casts += u64::from(!was_accepted);
    }

    /// A handler on the member `me` begins the cast with this number.
    pub fn check_handling(&mut self, me: usize, number: usize) {
        self.log(|| format!("m{me:02} handles cast {number} for {}", self.ledger.casts.all[number].identity));
        let Casts { all, last_handled } = &mut self.ledger.casts;
        let cast: &mut Cast = &mut all[number];
        let now: Time = self.now;
        let fail = |what: &str, cast: &Cast| panic!("at {now}, on m{me:02}, cast {number} {what}: {cast:?}");
        if cast.is_handled {
            fail(HANDLED_TWICE, cast);
        }
        if cast.is_disclaimed {
            fail(FALSE_DEAD_LETTER, cast);
        }
        if let Some(delay) = cast.delay {
            // A delay is measured by the members' clocks, which show whole microseconds.
            if ((now + 10 - cast.sent) as f64) < delay as f64 / FASTEST_CLOCK {
                fail(EARLY, cast);
            }
            self.ledger.tally.delayed += 1;
        } else if !cast.has_unknown_outcome
            && last_handled.insert((cast.sender, cast.identity), number) > Some(number)
        {
            fail(OUT_OF_ORDER, cast);
        }
        cast.is_handled = true;
        self.ledger.tally.handled += 1;
    }

    pub fn report_dead_letters(&mut self, me: usize, letters: Vec<Envelope>) {
        for letter in letters {
            let number: usize = number_of(&letter);
            self.log(|| format!("m{me:02} reports cast {number} as a dead letter"));
            let cast: &Cast = &self.ledger.casts.all[number];
            // A delayed cast cannot outlive the last host of its kind.
            let is_stranded: bool = cast.delay.is_some() && !self.has_staying_host(cast.identity);
            assert!(
                !self.is_graceful || is_stranded,
                "at {}, cast {number} {NEEDLESS_LOSS}: {cast:?}",
                self.now
            );
            let cast: &mut Cast = &mut self.ledger.casts.all[number];
            cast.is_disclaimed |= !letter.metadata.in_doubt;
            assert!(
                !(cast.is_disclaimed && cast.is_handled),
                "at {}, cast {number} {FALSE_DEAD_LETTER}: {cast:?}",
                self.now
            );
            self.ledger.tally.dead_letters += u64::from(cast.is_outstanding());
            cast.is_dead_letter = true;
        }
    }

    fn has_staying_host(&self, identity: usize) -> bool {
        // While any member is up, only a candidate whose pod is Ready may bid.
        let may_bid = |member: usize| {
            self.ledger.members[member].ready_since.is_some_and(|at| at + 5 * SECOND <= self.now)
        };
        let hosts =
            |member: usize| self.processes[member].hosts[kind_of(identity)] && self.is_established(member);
        self.staying().into_iter().any(|member| hosts(member) && (identity != SINGLETON || may_bid(member)))
    }

    /// The member's process has been killed, with the casts that it had.
    pub fn note_death(&mut self, me: usize) {
        for identity in 0..=SINGLETON {
            let Some(mailbox) = self.processes[me].host.mailboxes[identity].take() else { continue };
            for envelope in mailbox.into_casts() {
                let cast: &mut Cast = &mut self.ledger.casts.all[number_of(&envelope)];
                self.ledger.tally.died += u64::from(cast.is_outstanding());
                cast.has_died = true;
            }
        }
    }

    pub fn check_kill(&mut self, me: usize, identity: usize, cause: KillCause) {
        assert!(!self.is_graceful, "at {}, {identity} on m{me:02} {NEEDLESS_KILL}: {cause:?}", self.now);
        self.ledger.tally.kills += 1;
    }

    /// Stops the senders, and waits until every accepted cast is accounted for. No further cast wakes a driver, so a
    /// cast whose driver has missed a wake-up stays where it is.
    pub fn check_every_cast(&mut self) {
        self.has_senders = false;
        self.wait(SECOND);
        // A singleton's casts wait a minute for a next term.
        self.run(90 * SECOND, |world| world.ledger.casts.outstanding().is_some());
        if let Some((number, cast)) = self.ledger.casts.outstanding() {
            panic!("at {}, cast {number} {VANISHED}: {cast:?}", self.now);
        }
    }
}
