//! The model of the ownership actor: what a member does with each event.

use super::{
    SECOND, Time,
    event::{Event, Frame, Request},
    process::Output,
    world::{TICK, World},
};

impl World {
    pub fn handle(&mut self, me: usize, event: Event) {
        if let Event::Request { request, answer_lag } = event {
            return self.serve(me, request, answer_lag);
        }
        let process = &mut self.processes[me];
        if !process.alive {
            return;
        } else if self.now < process.paused_until {
            if process.deferred.is_empty() {
                let until = process.paused_until;
                self.schedule(until, me, Event::Nudge);
            }
            return self.processes[me].deferred.push(event);
        } else if !process.deferred.is_empty() {
            return self.wake(me, event);
        }
        match event {
            Event::Timer if process.timer.is_none_or(|at| self.now < at) => return,
            Event::Timer => process.timer = None,
            Event::Tick => {
                process.host.stirred = true;
                self.schedule(self.now + TICK, me, Event::Tick);
                self.tend_links(me);
                self.expire(me);
            }
            Event::Frame { from, link, frame } => {
                self.receive(me, from, link, frame);
                if self.batch > 0 {
                    return self.set_timer(me, (self.now + 1).next_multiple_of(self.batch));
                }
            }
            Event::Watch(version) => self.watch(me, version),
            Event::Reply(reply) => self.reply(me, reply),
            Event::RetryWrite(generation) => {
                if let Some(standing) = process.writing.clone().filter(|it| it.generation == generation) {
                    self.request(me, Request::Write(standing));
                }
            }
            Event::Nudge | Event::Request { .. } => {}
        }
        self.advance(me);
    }

    /// Handles the events that came during a pause. A real process then runs its tasks in any order. Here the
    /// entities' actors run first, and the events follow in a random order, in which each link's frames keep their
    /// order.
    pub fn wake(&mut self, me: usize, event: Event) {
        let mut events = std::mem::take(&mut self.processes[me].deferred);
        events.push(event);
        self.work(me);
        let ranks: [u8; 4] = std::array::from_fn(|_| self.random.u8(..));
        events.sort_by_key(|event| match event {
            Event::Frame { from, .. } => ranks[0].wrapping_mul(*from as u8 + 1),
            Event::Watch(_) => ranks[1],
            Event::Reply(_) => ranks[2],
            _ => ranks[3],
        });
        events.into_iter().for_each(|event| self.handle(me, event));
    }

    pub fn advance(&mut self, me: usize) {
        loop {
            let process = &mut self.processes[me];
            let now = process.clock(self.now);
            let situation = process.situation;
            process.host.now = now;
            let next = process.machine.advance(situation, now, &mut process.host);
            let at = process.when(next);
            self.set_timer(me, at);
            for output in std::mem::take(&mut self.processes[me].host.outputs) {
                self.carry_out(me, output);
            }
            if !(std::mem::take(&mut self.processes[me].host.stirred) && self.work(me)) {
                return self.end_if_drained(me);
            }
        }
    }

    fn set_timer(&mut self, me: usize, at: Time) {
        if self.processes[me].timer.is_none_or(|timer| at < timer) {
            self.processes[me].timer = Some(at);
            self.schedule(at, me, Event::Timer);
        }
    }

    pub fn carry_out(&mut self, me: usize, output: Output) {
        match output {
            Output::Send(id, message) => self.send(me, id[1..].parse().unwrap(), Frame::Control(message)),
            Output::Read(number, id, pod) => {
                self.ledger.tally.reads += 1;
                self.ambush_read(me, id[1..].parse().unwrap());
                self.request(me, Request::Read { number, id, pod, deadline: self.now + 3 * SECOND });
            }
            Output::Write(standing) => {
                self.log(|| format!("m{me:02} writes {standing:?}"));
                self.ambush_write(me, &standing);
                self.processes[me].writing = Some(standing.clone());
                self.request(me, Request::Write(standing));
            }
            Output::Relist => self.request(me, Request::List),
        }
    }
}
