//! Durable actors. The load and the pipeline are the real code, and this file plays the session and the lanes.
//!
//! Each handler is a turn that replies with the state after the turn. Two turns in three change the state.

use super::{
    MILLISECOND, SECOND, Time,
    broken::BrokenRule,
    event::Event,
    store::{Answer, Operation, STORE_TIME, Shown, StoreEvent, content_of, state_in},
    world::World,
};
use crate::{
    durable::{
        load::{self, Load, Loaded, Step},
        pipeline::{Change, Finding, Pipeline},
    },
    lifecycle::KillCause,
    store::NewState,
};

pub const FALSE_ALARM: &str = "takes the store for restored";

const DEADLINE: Time = 2 * SECOND;

pub struct Session {
    load: Load,
    /// `None` until the row is loaded.
    pipeline: Option<Pipeline<Shown>>,
    /// The state in memory, and the state that the store has confirmed last.
    state: usize,
    confirmed_state: usize,
    /// The last state that had been shown when the running turn began.
    floor: usize,
    /// The request under way, and its number.
    request: Option<(u64, Operation)>,
    /// The next step of the load, which the actor takes only under its lease.
    step: Option<LoadStep>,
}

enum LoadStep {
    Judge(load::Answer),
    Replace(u64),
}

impl Session {
    pub fn is_loading(&self) -> bool {
        self.pipeline.is_none()
    }

    pub fn is_stored(&self) -> bool {
        self.pipeline.as_ref().is_none_or(Pipeline::is_empty)
    }
}

impl World {
    /// `None` if this world has no store.
    pub fn new_session(&mut self, identity: usize, token: u64) -> Option<Box<Session>> {
        let name = self.store.as_ref()?.name(identity);
        let load = Load::new(name, token, self.random.u64(..));
        let session = Session {
            load,
            pipeline: None,
            state: 0,
            confirmed_state: 0,
            floor: 0,
            request: None,
            step: None,
        };
        Some(Box::new(session))
    }

    fn session(&mut self, me: usize, identity: usize) -> Option<&mut Session> {
        let actor = self.processes[me].host.mailboxes[identity].as_mut()?.actor.as_mut()?;
        if actor.is_killed() { None } else { actor.session.as_deref_mut() }
    }

    fn ask_store(&mut self, me: usize, identity: usize, operation: Operation) {
        let number: u64 = self.send_to_store(me, identity, operation.clone());
        self.session(me, identity).unwrap().request = Some((number, operation));
        self.schedule(
            self.now + DEADLINE,
            me,
            Event::Store(Box::new(StoreEvent::Deadline { identity, number })),
        );
    }

    /// Takes the actor's next step of the load. Returns whether the row is loaded.
    pub fn continue_load(&mut self, me: usize, identity: usize) -> bool {
        let session: &mut Session = self.session(me, identity).unwrap();
        match session.step.take() {
            Some(LoadStep::Judge(answer)) => match session.load.judge(answer) {
                Step::Loaded(Loaded { position, content, .. }) => {
                    session.state = state_in(content.as_ref());
                    session.confirmed_state = session.state;
                    session.pipeline = Some(Pipeline::new(position));
                    return true;
                }
                Step::Confirm(token) => {
                    self.ask_store(me, identity, Operation::Confirm(token));
                    return false;
                }
                Step::Retry => {}
            },
            Some(LoadStep::Replace(token)) => {
                session.load.replace(token);
                self.ledger.tally.replaced_tokens += 1;
            }
            None => {}
        }
        let claim = self.session(me, identity).unwrap().load.claim();
        self.ask_store(me, identity, Operation::Claim(claim));
        false
    }

    pub fn begin_turn(&mut self, me: usize, identity: usize) {
        let Some(floor) = self.store.as_ref().map(|store| store.last_shown(identity)) else { return };
        self.session(me, identity).unwrap().floor = floor;
    }

    pub fn end_turn(&mut self, me: usize, identity: usize) {
        let Some(&mut Session { mut state, floor, .. }) = self.session(me, identity) else { return };
        let is_change: bool = self.random.u8(..3) > 0;
        if is_change {
            state = self.store.as_mut().unwrap().new_state(state);
        }
        let reply = Shown { state, floor };
        let is_hasty: bool = self.breaks(BrokenRule::RepliesDoNotWait);
        let session: &mut Session = self.session(me, identity).unwrap();
        session.state = state;
        let pipeline: &mut Pipeline<Shown> = session.pipeline.as_mut().unwrap();
        if is_change {
            let state = Some(NewState { content: content_of(state), summary: None, lifetime: None });
            pipeline.change(Change { state, ..Change::default() });
        }
        let unheld: Option<Shown> = if is_hasty { Some(reply) } else { pipeline.hold(reply) };
        self.release(me, identity, unheld.into_iter().collect());
        self.write_next(me, identity);
    }

    fn release(&mut self, me: usize, identity: usize, replies: Vec<Shown>) {
        if self.processes[me].holds(identity, self.now) {
            replies.into_iter().for_each(|reply| self.check_reply(me, identity, reply));
        }
    }

    fn write_next(&mut self, me: usize, identity: usize) {
        let session: &mut Session = self.session(me, identity).unwrap();
        if session.request.is_none() {
            match session.pipeline.as_mut().unwrap().write(Default::default) {
                Some(write) => self.ask_store(me, identity, Operation::Write(write)),
                None => self.continue_stop(me, identity),
            }
        }
    }

    /// Takes the request with this number, if the actor still waits for its answer.
    fn take_request(&mut self, me: usize, identity: usize, number: u64) -> Option<Operation> {
        Some(self.session(me, identity)?.request.take_if(|(awaited, _)| *awaited == number)?.1)
    }

    pub fn store_missed_deadline(&mut self, me: usize, identity: usize, number: u64) {
        let Some(operation) = self.take_request(me, identity, number) else { return };
        let Operation::Write(_) = operation else { return self.ask_store(me, identity, operation) };
        self.ledger.tally.repeated_writes += 1;
        if self.breaks(BrokenRule::ATimeoutIsAFailure) {
            let session: &mut Session = self.session(me, identity).unwrap();
            session.pipeline.as_mut().unwrap().abandon();
            session.state = session.confirmed_state;
        }
        self.write_next(me, identity);
    }

    pub fn store_answered(&mut self, me: usize, identity: usize, number: u64, answer: Answer) {
        let Some(operation) = self.take_request(me, identity, number) else { return };
        let session: &mut Session = self.session(me, identity).unwrap();
        match (operation, answer) {
            (Operation::Claim(_), Answer::Applied(is_applied)) => {
                self.ask_store(me, identity, Operation::Load { is_applied })
            }
            (Operation::Load { is_applied }, Answer::Row(row)) => {
                session.step = Some(LoadStep::Judge(load::Answer { is_applied, row }));
                self.step_after(me, identity, MILLISECOND);
            }
            (Operation::Confirm(token), _) => {
                session.step = Some(LoadStep::Replace(token));
                self.step_after(me, identity, 0);
            }
            (Operation::Write(write), Answer::Applied(true)) => {
                session.confirmed_state = state_in(write.state.unwrap().content.as_ref());
                let replies: Vec<Shown> = session.pipeline.as_mut().unwrap().confirm();
                self.release(me, identity, replies);
                self.write_next(me, identity);
            }
            (Operation::Write(_), _) => self.ask_store(me, identity, Operation::ReadAgain),
            (Operation::ReadAgain, Answer::Row(row)) => {
                let finding: Finding =
                    session.pipeline.as_ref().unwrap().stored().compare(row.as_ref(), STORE_TIME);
                self.act_on_finding(me, identity, finding);
            }
            _ => unreachable!("the store answers each operation in its own way"),
        }
    }

    fn act_on_finding(&mut self, me: usize, identity: usize, finding: Finding) {
        if finding == Finding::Intact {
            return self.write_next(me, identity);
        }
        let is_alarm: bool = finding == Finding::WentBack && self.processes[me].holds(identity, self.now);
        assert!(!is_alarm || self.broken.is_some(), "at {}, {identity} on m{me:02} {FALSE_ALARM}", self.now);
        self.ledger.tally.refused_writes += 1;
        self.kill_actor(me, identity, KillCause::Revoked);
    }
}
