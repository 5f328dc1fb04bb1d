//! The store and its faults, and the checker of durable state.
//!
//! A state is a number, and the checker knows the state that each state was made from. So the checker can tell from
//! outside whether the row still builds on everything that a reply has shown.

use std::{iter, sync::Arc, time::SystemTime};

use super::{
    MILLISECOND, SECOND, SINGLETON, Time, broken::BrokenRule, callers::Workload, event::Event, for_each_seed,
    many_faults, world::World,
};
use crate::{
    durable::load::Load,
    store::{Claim, Content, Name, Row, Table, Write},
};

pub const SHOWN_UNSTORED: &str = "shows a state that is not stored";
pub const TURN_LOST: &str = "has lost a turn that a reply showed";
pub const STALE_REPLY: &str = "shows a state that lacks an earlier reply's turn";

/// A token far above those of the simulated cluster.
const FOREIGN_TOKEN: u64 = 1 << 62;

/// No row expires, so the store's clock stands still.
pub const STORE_TIME: SystemTime = SystemTime::UNIX_EPOCH;

pub struct Store {
    table: Table,
    names: Vec<Arc<Name>>,
    /// The state that each state was made from. State 0 is the default.
    parents: Vec<usize>,
    /// For each identity, the newest state that a reply has shown.
    shown: [usize; SINGLETON + 1],
    requests: u64,
    out_until: Time,
}

/// A reply.
#[derive(Clone, Copy)]
pub struct Shown {
    pub state: usize,
    /// The newest state that had been shown when the reply's turn began.
    pub floor: usize,
}

#[derive(Clone)]
pub enum Operation {
    Claim(Claim),
    /// The read after a claim.
    Load {
        is_applied: bool,
    },
    Write(Write),
    /// The read after a refused write.
    ReadAgain,
    /// The member's read of its own pod, after it has seen this token on a row.
    Confirm(u64),
}

pub enum Answer {
    Applied(bool),
    Row(Option<Row>),
}

pub enum StoreEvent {
    /// A request reaches the store. Its sender may be frozen or dead by then.
    Request {
        identity: usize,
        number: u64,
        operation: Operation,
    },
    Answer {
        identity: usize,
        number: u64,
        answer: Answer,
    },
    Deadline {
        identity: usize,
        number: u64,
    },
}

pub fn content_of(state: usize) -> Option<Content> {
    Some(Content { version: 1, state: state.to_be_bytes().to_vec().into() })
}

pub fn state_in(content: Option<&Content>) -> usize {
    content.map_or(0, |content| usize::from_be_bytes(content.state[..].try_into().unwrap()))
}

impl Store {
    fn new() -> Self {
        let name = |identity: usize| Arc::new(Name::new("kind", Some(&identity.to_string())));
        Self {
            table: Table::default(),
            names: (0..=SINGLETON).map(name).collect(),
            parents: vec![0],
            shown: [0; SINGLETON + 1],
            requests: 0,
            out_until: 0,
        }
    }

    pub fn name(&self, identity: usize) -> Arc<Name> {
        self.names[identity].clone()
    }

    pub fn last_shown(&self, identity: usize) -> usize {
        self.shown[identity]
    }

    pub fn new_state(&mut self, parent: usize) -> usize {
        self.parents.push(parent);
        self.parents.len() - 1
    }

    fn row(&self, identity: usize) -> Option<Row> {
        self.table.read(&self.names[identity].key)
    }

    fn stored_state(&self, identity: usize) -> usize {
        state_in(self.row(identity).and_then(|row| row.content).as_ref())
    }

    fn builds_on(&self, state: usize, earlier: usize) -> bool {
        let parent = |state: &usize| (*state > earlier).then(|| self.parents[*state]);
        iter::successors(Some(state), parent).any(|ancestor| ancestor == earlier)
    }
}

impl World {
    /// Returns the request's number.
    pub fn send_to_store(&mut self, me: usize, identity: usize, operation: Operation) -> u64 {
        let delay: Option<Time> = self.store_delay();
        let store: &mut Store = self.store.as_mut().unwrap();
        store.requests += 1;
        let number: u64 = store.requests;
        let request = Box::new(StoreEvent::Request { identity, number, operation });
        self.schedule_some(delay.map(|delay| self.now + delay), me, Event::Store(request));
        number
    }

    /// How long a request or an answer is on its way. `None` if it is lost.
    fn store_delay(&mut self) -> Option<Time> {
        let store: &mut Store = self.store.as_mut().unwrap();
        let longest: Time = match (self.workload, self.random.u16(..1024)) {
            (Workload::Calm, _) => return Some(self.random.u64(..MILLISECOND)),
            _ if self.now < store.out_until => return None,
            (_, 0) => {
                store.out_until = self.now + self.random.u64(..8 * SECOND);
                return None;
            }
            (_, 1..16) => return None,
            (_, 16..48) => 8 * SECOND,
            (_, 48..128) => 300 * MILLISECOND,
            _ => 5 * MILLISECOND,
        };
        Some(self.random.u64(..longest))
    }

    pub fn serve_store(&mut self, me: usize, identity: usize, number: u64, operation: Operation) {
        let is_locked: bool = self.workload == Workload::Faulty && self.random.u8(..) < 4;
        let ignores_fences: bool = self.breaks(BrokenRule::TheStoreChecksNoFence);
        let is_member: bool = self.can_write(me) && !self.api.has_removed(me, self.now);
        let store: &mut Store = self.store.as_mut().unwrap();
        let answer: Answer = match operation {
            Operation::Claim(claim) => Answer::Applied(!is_locked && store.table.claim(&claim, STORE_TIME)),
            Operation::Write(mut write) => {
                if let Some(row) = store.row(identity).filter(|_| ignores_fences) {
                    write.fence = row.fence;
                }
                Answer::Applied(!is_locked && store.table.write(&[write], STORE_TIME) == Ok(vec![true]))
            }
            Operation::Load { .. } | Operation::ReadAgain => Answer::Row(store.row(identity)),
            Operation::Confirm(_) if is_member => Answer::Applied(true),
            Operation::Confirm(_) => return,
        };
        let is_whole: bool = store.builds_on(store.stored_state(identity), store.shown[identity]);
        assert!(is_whole, "at {}, the row of {identity} {TURN_LOST}", self.now);
        let at: Option<Time> = self.store_delay().map(|delay| self.now + delay);
        self.schedule_some(at, me, Event::Store(Box::new(StoreEvent::Answer { identity, number, answer })));
    }

    pub fn check_reply(&mut self, me: usize, identity: usize, Shown { state, floor }: Shown) {
        let is_removed: bool = self.api.has_removed(me, self.now);
        let store: &mut Store = self.store.as_mut().unwrap();
        let is_stored: bool = store.builds_on(store.stored_state(identity), state);
        assert!(is_stored, "at {}, a reply of {identity} on m{me:02} {SHOWN_UNSTORED}", self.now);
        // The checker of overlaps decides whether a removed member may still be running.
        let is_stale: bool = !store.builds_on(state, floor);
        assert!(!is_stale || is_removed, "at {}, a reply of {identity} on m{me:02} {STALE_REPLY}", self.now);
        store.shown[identity] = store.shown[identity].max(state);
        self.ledger.tally.replies += 1;
        self.ledger.tally.stale_replies_of_removed_members += u64::from(is_stale);
    }
}

/// The main scenario, with durable actors and a faulty store. Some rows come from a cluster whose tokens were ahead.
pub fn faults_of_members_and_store(world: &mut World, seed: u64) {
    let mut store = Store::new();
    for identity in (0..=SINGLETON).filter(|_| world.random.u8(..4) == 0) {
        store.table.claim(&Load::new(store.name(identity), FOREIGN_TOKEN, 0).claim(), STORE_TIME);
    }
    world.store = Some(store);
    many_faults(world, seed);
}

#[test]
fn no_acknowledged_turn_is_lost_under_faults_of_members_and_store_together() {
    let (seeds, tally) = for_each_seed(40, faults_of_members_and_store);
    if seeds >= 40 {
        let cases = [tally.repeated_writes, tally.refused_writes, tally.replaced_tokens];
        assert!(tally.replies > 100 * seeds && !cases.contains(&0), "too little happened: {tally}");
    }
}
