//! What a member does with each event, and the model of the ownership actor.

use std::mem;

use super::{
    KINDS, SECOND, SINGLETON, Time,
    api::date,
    callers::Workload,
    catalog::Output,
    event::{Event, Frame, Request},
    member_index,
    store::StoreEvent,
    world::{TICK, World},
};
use crate::{membership::ClockLimit, ownership::machine::Situation};

impl World {
    pub fn handle(&mut self, me: usize, event: Event) {
        let event: Event = match event {
            Event::Request { request, answer_lag } => return self.serve(me, *request, answer_lag),
            Event::Store(event) => match *event {
                StoreEvent::Request { identity, number, operation } => {
                    return self.serve_store(me, identity, number, operation);
                }
                other => Event::Store(Box::new(other)),
            },
            other => other,
        };
        let process = &mut self.processes[me];
        if !process.alive {
            return;
        } else if self.now < process.paused_until {
            return process.deferred.push(event);
        } else if self.ledger.members[me].frozen_since.is_some() {
            return self.wake(me, event);
        }
        match event {
            Event::Timer if process.timer.is_none_or(|at| self.now < at) => return,
            Event::Timer => {
                process.timer = None;
                process.told = None;
            }
            Event::Tick => self.tick(me),
            Event::TendLinks(due) => self.tend_links(me, due),
            Event::Dial(other) => self.dial(me, other),
            Event::Packet(packet) => {
                let is_control: bool = matches!(packet.frame, Frame::Control(_));
                self.receive(me, *packet);
                if self.batch > 0 && is_control {
                    return self.set_timer(me, (self.now + 1).next_multiple_of(self.batch));
                }
            }
            Event::Watch { namespace, position } => self.watch(me, namespace, position),
            Event::LeaseWatch(version) => self.watch_lease(me, version),
            Event::Reply(reply) => self.reply(me, *reply),
            Event::RetryWrite(generation) => {
                if let Some(standing) = process.writing.clone().filter(|it| it.generation == generation) {
                    self.request(me, Request::Write(standing));
                }
            }
            Event::Driver(identity) => self.ring_driver(me, identity),
            Event::Deadline(identity) => self.end_request_if_due(me, identity),
            Event::Pacer(identity) => {
                if let Some(mailbox) = &mut process.host.mailboxes[identity] {
                    mailbox.is_woken |= mem::take(&mut mailbox.awaits_pacer);
                }
            }
            Event::IdleStop(identity, last_used) => {
                if let Some(mailbox) = &mut process.host.mailboxes[identity] {
                    mailbox.awaits_idle_stop = false;
                    mailbox.is_paused |= mailbox.last_used <= last_used && mailbox.is_idle();
                    mailbox.is_woken = true;
                }
            }
            Event::Actor(identity) => self.poll_actor(me, identity),
            Event::Store(event) => match *event {
                StoreEvent::Answer { identity, number, answer } => {
                    self.store_answered(me, identity, number, answer)
                }
                StoreEvent::Deadline { identity, number } => self.store_missed_deadline(me, identity, number),
                StoreEvent::Request { .. } => {}
            },
            Event::Candidate => self.ring_candidate(me),
            Event::Burst(identity) => self.send_next(me, identity),
            Event::RetryCast(identity) => self.attempt_cast(me, identity),
            Event::Departure => return self.depart(me),
            Event::Nudge | Event::Request { .. } => {}
        }
        self.run_tasks(me);
    }

    fn tick(&mut self, me: usize) {
        self.schedule(self.now + TICK, me, Event::Tick);
        self.processes[me].machine.tokens.set_limit(ClockLimit::at(date(self.now)));
        self.check_actors(me);
        if self.checks_sleepers {
            self.run_tasks(me);
            self.check_sleepers(me);
        }
        self.expire(me);
        if self.workload == Workload::Calm || self.random.u8(..8) == 0 {
            self.rouse_entities(me);
        }
    }

    /// Handles the events that came during a pause. A real process then runs its tasks in any order. Here the events
    /// follow in a random order, in which each link's frames keep their order.
    fn wake(&mut self, me: usize, event: Event) {
        self.thaw_hooks(me);
        self.ledger.members[me].frozen_since = None;
        self.check_actors(me);
        let mut events = mem::take(&mut self.processes[me].deferred);
        events.push(event);
        let ranks: [u8; 5] = std::array::from_fn(|_| self.random.u8(..));
        events.sort_by_key(|event| match event {
            Event::Packet(packet) => ranks[0].wrapping_mul(packet.from as u8 + 1),
            Event::Watch { .. } | Event::LeaseWatch(_) => ranks[1],
            Event::Reply(_) => ranks[2],
            Event::Actor(_) => ranks[3],
            _ => ranks[4],
        });
        // A sleeper whose event is still in this list has not missed its wake-up.
        let checks_sleepers: bool = mem::take(&mut self.checks_sleepers);
        events.into_iter().for_each(|event| self.handle(me, event));
        self.checks_sleepers = checks_sleepers;
    }

    /// Runs the member's tasks that have been woken, until all of them wait.
    fn run_tasks(&mut self, me: usize) {
        for _ in 0..10_000 {
            self.follow_leave(me);
            let process = &mut self.processes[me];
            let situation = Situation { has_terms: process.has_term(), ..process.situation };
            let is_woken =
                |identity: &usize| process.host.mailboxes[*identity].as_ref().is_some_and(|it| it.is_woken);
            if process.told != Some(situation) || !process.host.released.is_empty() {
                self.advance(me, situation);
            } else if !process.host.outputs.is_empty() {
                mem::take(&mut process.host.outputs)
                    .into_iter()
                    .for_each(|output| self.carry_out(me, output));
            } else if process.candidate.as_ref().is_some_and(|candidate| candidate.is_woken) {
                self.step_candidate(me);
            } else if let Some(identity) = (0..=SINGLETON).find(is_woken) {
                self.drive(me, identity);
            } else if mem::take(&mut process.host.has_lease_changed) {
                process.wake_candidate();
                (0..=SINGLETON).for_each(|identity| self.poll_actor(me, identity));
                self.rouse_entities(me);
            } else if mem::take(&mut process.host.has_new_permit) {
                self.rouse_entities(me);
            } else {
                return;
            }
        }
        panic!("at {}, the tasks of m{me:02} never wait", self.now);
    }

    fn advance(&mut self, me: usize, situation: Situation) {
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        process.host.now = now;
        process.told = Some(situation);
        for (kind, epoch) in mem::take(&mut process.host.released) {
            process.machine.released(KINDS[kind], epoch, now);
        }
        let next = process.machine.advance(situation, now, &mut process.host);
        process.publish_serving_state();
        let at = process.when(next);
        self.set_timer(me, at);
    }

    fn set_timer(&mut self, me: usize, at: Time) {
        if self.processes[me].timer.is_none_or(|timer| at < timer) {
            self.processes[me].timer = Some(at);
            self.schedule(at, me, Event::Timer);
        }
    }

    fn carry_out(&mut self, me: usize, output: Output) {
        match output {
            Output::Send(peer, message) => self.send(me, peer, Frame::Control(message)),
            Output::Read(number, id, pod) => {
                self.ledger.tally.reads += 1;
                self.ambush_read(me, member_index(&id));
                self.request(me, Request::Read { number, id, pod, deadline: self.now + 3 * SECOND });
            }
            Output::Write(standing) => {
                self.log(|| format!("m{me:02} writes {standing:?}"));
                self.ambush_write(me, &standing);
                self.processes[me].writing = Some(standing.clone());
                self.request(me, Request::Write(standing));
            }
            Output::ListRunners(run) => self.request(me, Request::Runners(run)),
            Output::Relist => {
                (0..self.namespaces).for_each(|namespace| self.request(me, Request::List(namespace)))
            }
            Output::Pace(identity) => self.pace(me, Event::Pacer(identity)),
        }
    }
}
