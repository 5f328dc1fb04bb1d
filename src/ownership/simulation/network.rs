//! Links between members: ordered connections that stall, fall silent, are cut and are dialled again.

use super::{
    MILLISECOND, SECOND, Time,
    api::date,
    event::{Event, Frame},
    world::World,
};
use crate::{membership::ClockLimit, ownership::control::Control};

/// These three values are as in `mesh`.
const SILENT_TICKS: u8 = 10;
const LINGER: Time = 2 * SECOND;
const DEFERENCE: Time = SECOND;

impl World {
    pub fn is_clear(&self, from: usize, to: usize) -> bool {
        self.paths[from][to].blocks == 0 && self.paths[to][from].blocks == 0
    }

    pub fn is_linked(&self, one: usize, other: usize) -> bool {
        self.paths[one][other].link.is_some() && self.paths[one][other].link == self.paths[other][one].link
    }

    pub fn send(&mut self, from: usize, to: usize, frame: Frame) {
        if let Some(link) = self.paths[from][to].link {
            self.transmit(from, to, link, frame);
        }
    }

    fn transmit(&mut self, from: usize, to: usize, link: u64, frame: Frame) {
        let path = &mut self.paths[from][to];
        if path.blocks > 0 || !path.stalled.is_empty() {
            return path.stalled.push((link, frame));
        }
        // TCP sends a lost segment again, after delays that double.
        let mut delay = 50 + self.random.u64(..self.latency);
        let mut timeout = 200 * MILLISECOND;
        while path.loss > 0.0 && self.random.f64() < path.loss && timeout < 60 * SECOND {
            delay += timeout;
            timeout *= 2;
        }
        path.last_arrival = path.last_arrival.max(self.now + delay);
        let arrival = path.last_arrival;
        self.schedule(arrival, to, Event::Frame { from, link, frame });
    }

    pub fn receive(&mut self, me: usize, from: usize, link: u64, frame: Frame) {
        let now = self.now;
        let path = &mut self.paths[me][from];
        if path.link != Some(link) {
            return;
        }
        let since = path.contact.filter(|(_, last)| now < last + 3 * SECOND).map_or(now, |(since, _)| since);
        path.silent_ticks = 0;
        path.contact = Some((since, now));
        match frame {
            Frame::Control(message) => {
                self.ledger.tally.messages += 1;
                let reply = self.deliver(me, from, message);
                if matches!(&reply, Some(Control::Answer(answer)) if answer.promised) {
                    self.paths[me][from].promised = Some(now);
                }
                reply.into_iter().for_each(|reply| self.send(me, from, Frame::Control(reply)));
            }
            Frame::Release { identity, tenure } => self.asked_to_release(me, from, identity, tenure),
            Frame::Released { identity, tenure, clock } => {
                self.released_by(me, from, identity, tenure, clock)
            }
            Frame::Disown => self.disown(me),
            Frame::Farewell => self.unlink(me, from, true),
            Frame::Close => self.unlink(me, from, false),
        }
    }

    /// Hands a control message to the machine, and returns the reply.
    fn deliver(&mut self, me: usize, from: usize, mut message: Control) -> Option<Control> {
        if let Some(reply) = self.broken.and_then(|rule| rule.intercept(&mut message)) {
            return Some(reply);
        }
        let process = &mut self.processes[me];
        process.machine.tokens.set_limit(ClockLimit::at(date(self.now)));
        process.machine.receive(&self.ids[from], message, process.clock(self.now)).unwrap_or_else(|cause| {
            assert!(self.has_forgeries, "m{me:02} refuses an honest message of m{from:02}: {cause}");
            self.send(me, from, Frame::Close);
            self.unlink(me, from, false);
            None
        })
    }

    pub fn disown(&mut self, me: usize) {
        let clock = self.processes[me].clock(self.now);
        self.processes[me].machine.disowned(clock);
    }

    fn unlink(&mut self, me: usize, other: usize, farewell: bool) {
        self.paths[me][other].link = None;
        self.paths[me][other].next_dial = self.now + self.random.u64(..100 * MILLISECOND);
        let clock = self.processes[me].clock(self.now);
        self.processes[me].machine.unlinked(&self.ids[other], farewell, clock);
    }

    /// Ends all of a member's links, as its process does when it ends.
    pub fn hang_up(&mut self, me: usize, farewell: bool) {
        for other in 0..self.processes.len() {
            self.send(me, other, if farewell { Frame::Farewell } else { Frame::Close });
            self.paths[me][other].link = None;
        }
    }

    /// What the network does at each tick.
    pub fn flush_paths(&mut self) {
        for (from, to) in (0..self.paths.len())
            .flat_map(|from| (0..self.paths.len()).map(move |to| (from, to)))
            .collect::<Vec<_>>()
        {
            if self.paths[from][to].blocks == 0 {
                for (link, frame) in std::mem::take(&mut self.paths[from][to].stalled) {
                    self.transmit(from, to, link, frame);
                }
            }
        }
    }

    /// What a member's mesh does at each tick.
    pub fn tend_links(&mut self, me: usize) {
        for other in (0..self.processes.len()).filter(|other| *other != me) {
            if self.paths[me][other].link.is_none() {
                self.dial(me, other);
                continue;
            }
            let back = &self.paths[other][me];
            let flows = back.blocks == 0 && back.loss == 0.0 && back.last_arrival < self.now + SECOND / 2;
            let heartbeat = flows && self.is_linked(me, other) && self.processes[other].is_running(self.now);
            let path = &mut self.paths[me][other];
            path.silent_ticks = if heartbeat { 0 } else { path.silent_ticks + 1 };
            if path.silent_ticks > SILENT_TICKS || path.left.is_some_and(|at| at + LINGER <= self.now) {
                self.send(me, other, Frame::Close);
                self.unlink(me, other, false);
            }
        }
    }

    pub fn dial(&mut self, me: usize, other: usize) {
        let path = &self.paths[me][other];
        let now = self.now;
        let due = path.joined.is_some_and(|at| me < other || at + DEFERENCE <= now) && path.next_dial <= now;
        if !due || path.left.is_some() || path.link.is_some() {
            return;
        }
        let loss = 1.0 - (1.0 - path.loss).powi(4) * (1.0 - self.paths[other][me].loss).powi(4);
        self.paths[me][other].next_dial = now + self.random.u64(..2 * SECOND);
        if !self.can_meet(me, other) || self.random.f64() < loss {
            return;
        } else if self.paths[other][me].left.is_some() {
            return self.disown(me);
        } else if other < me && self.paths[other][me].link.is_some() {
            return;
        }
        self.links += 1;
        for (one, other) in [(me, other), (other, me)] {
            let path = &mut self.paths[one][other];
            path.link = Some(self.links);
            path.silent_ticks = 0;
            path.last_arrival = now;
            path.stalled.clear();
            let clock = self.processes[one].clock(now);
            let first = self.processes[one].machine.linked(&self.ids[other], clock);
            first.into_iter().for_each(|message| self.send(one, other, Frame::Control(message)));
        }
        self.schedule(now, other, Event::Nudge);
    }

    /// Whether a handshake between the two members can succeed.
    pub fn can_meet(&self, me: usize, other: usize) -> bool {
        let ours = &self.processes[me];
        let theirs = &self.processes[other];
        theirs.is_running(self.now)
            && self.is_clear(me, other)
            && ours.wrong_secret == theirs.wrong_secret
            && ours.is_older == theirs.is_older
    }
}
