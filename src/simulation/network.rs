//! Links between members: ordered connections that stall, fall silent, are cut and are dialled again. The mesh's real
//! `Pulse`, `Reachability` and `Redial` decide when.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::{
    MILLISECOND, SECOND, SINGLETON, Time,
    broken::BrokenRule,
    event::{Event, Frame, Packet, Question},
    exceptions::AFTER_PEERS_WORD,
    member_index,
    world::World,
};
use crate::{
    LeftReason,
    membership::MemberKey,
    mesh::{
        pulse::{Need, Pulse},
        reachability::TICK,
        redial::{Attempt, Redial, is_deciding},
    },
    message::protocol::Code,
    ownership::control::Control,
};

/// One direction of the network between two members, and what the sender's mesh has for the receiver.
#[derive(Default)]
pub struct Path {
    pub blocks: u32,
    pub loss: f64,
    /// The sender's end of the present link.
    pub link: Option<Link>,
    /// Frames that wait for the path to be unblocked.
    stalled: Vec<Packet>,
    last_arrival: Time,
    /// Set while the receiver is in the sender's view.
    dialer: Option<Box<Dialer>>,
    /// When the API server told the sender that the receiver is no member any more.
    left: Option<Time>,
    /// Since when the sender has been getting the receiver's frames with no long gap, and when it got the last frame.
    pub contact: Option<(Time, Time)>,
}

pub struct Link {
    number: u64,
    opened: Instant,
    pulse: Pulse,
}

struct Dialer {
    redial: Redial,
    due: Time,
}

/// A peer that waits for the answer to its question.
#[derive(Clone, Copy)]
pub struct Asker {
    pub peer: usize,
    link: u64,
    id: u64,
}

#[derive(Clone, Copy)]
pub struct Answer {
    pub id: u64,
    /// `NoReply` means that the outcome is not known.
    pub code: Code,
    /// The clock from which the answering member issues its tokens.
    pub clock: u64,
}

/// A question that has no answer yet.
pub struct Awaited {
    peer: usize,
    waiter: Waiter,
    identity: usize,
}

pub enum Waiter {
    Caller,
    Driver,
}

impl World {
    pub fn is_clear(&self, from: usize, to: usize) -> bool {
        self.paths[from][to].blocks == 0 && self.paths[to][from].blocks == 0
    }

    fn link(&self, me: usize, other: usize) -> Option<u64> {
        self.paths[me][other].link.as_ref().map(|link| link.number)
    }

    pub fn is_linked(&self, one: usize, other: usize) -> bool {
        self.link(one, other).is_some() && self.link(one, other) == self.link(other, one)
    }

    pub fn send(&mut self, from: usize, to: usize, frame: Frame) {
        let now: Instant = self.clock(from);
        if let Some(link) = &mut self.paths[from][to].link {
            link.pulse.sent = now;
            let packet = Packet { from, link: link.number, sent: self.now, frame };
            self.transmit(to, packet);
        }
    }

    /// Sends a question, and returns its id. `None` if there is no link.
    pub fn ask(
        &mut self,
        me: usize,
        peer: usize,
        waiter: Waiter,
        identity: usize,
        question: Question,
    ) -> Option<u64> {
        self.link(me, peer)?;
        self.questions += 1;
        let id: u64 = self.questions;
        self.processes[me].awaited.insert(id, Awaited { peer, waiter, identity });
        self.send(me, peer, Frame::Question { id, identity, question });
        Some(id)
    }

    pub fn can_respond(&self, me: usize, asker: Asker) -> bool {
        self.link(me, asker.peer) == Some(asker.link)
    }

    pub fn respond(&mut self, me: usize, asker: Asker, code: Code) {
        if self.can_respond(me, asker) {
            let clock: u64 = self.processes[me].machine.tokens.clock();
            self.send(me, asker.peer, Frame::Answer(Answer { id: asker.id, code, clock }));
        }
    }

    fn transmit(&mut self, to: usize, packet: Packet) {
        let path = &mut self.paths[packet.from][to];
        if path.blocks > 0 || !path.stalled.is_empty() {
            return path.stalled.push(packet);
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
        self.schedule(arrival, to, Event::Packet(Box::new(packet)));
    }

    pub fn receive(&mut self, me: usize, Packet { from, link, sent, frame }: Packet) {
        let now: Time = self.now;
        let clock: Instant = self.clock(me);
        let path = &mut self.paths[me][from];
        let Some(open) = path.link.as_mut().filter(|open| open.number == link) else { return };
        open.pulse.heard = clock;
        let since = path.contact.filter(|(_, last)| now < last + 3 * SECOND).map_or(now, |(since, _)| since);
        path.contact = Some((since, now));
        if self.paths[from][me].left.is_some_and(|left| left < sent) {
            self.note_told(me, AFTER_PEERS_WORD);
        }
        match frame {
            Frame::Control(message) => {
                self.ledger.tally.messages += 1;
                if let Some(reply) = self.deliver(me, from, message) {
                    self.send(me, from, Frame::Control(reply));
                }
            }
            Frame::Question { id, identity, question } => {
                let asker = Asker { peer: from, link, id };
                match question {
                    Question::Cast { cast, forwarded, delay } => {
                        let code: Code = self.deliver_cast(me, identity, from, cast, forwarded, delay);
                        self.respond(me, asker, code);
                    }
                    Question::Release => self.answer_when_gone(me, identity, asker),
                    Question::NextTerm(token) => self.answer_next_holder(me, token, asker),
                }
            }
            Frame::Answer(answer) => self.take_answer(me, answer),
            Frame::Heartbeat => {}
            Frame::Disown => self.disown(me),
            Frame::Farewell => self.unlink(me, from, true),
            Frame::Close => self.unlink(me, from, false),
        }
    }

    fn take_answer(&mut self, me: usize, answer: Answer) {
        match self.processes[me].awaited.remove(&answer.id) {
            Some(Awaited { waiter: Waiter::Caller, identity, .. }) => {
                self.answer_caller(me, identity, answer)
            }
            Some(Awaited { waiter: Waiter::Driver, identity, .. }) => {
                self.answer_driver(me, identity, answer)
            }
            None => {}
        }
    }

    /// Hands a control message to the machine, and returns the reply.
    fn deliver(&mut self, me: usize, from: usize, mut message: Control) -> Option<Control> {
        if let Control::Gone(members) = &message
            && members.iter().any(|(_, member)| *member == MemberKey::of(&self.ids[me]))
        {
            self.note_told(me, AFTER_PEERS_WORD);
        }
        if let Some(reply) = self.broken.and_then(|rule| rule.intercept(&mut message)) {
            return Some(reply);
        }
        let process = &mut self.processes[me];
        process.told = None;
        process.machine.receive(&self.ids[from], message, process.clock(self.now)).unwrap_or_else(|cause| {
            assert!(self.has_forgeries, "m{me:02} refuses an honest message of m{from:02}: {cause}");
            self.cut(me, from);
            None
        })
    }

    /// A peer tells the member that the member has left the peer's view.
    pub fn disown(&mut self, me: usize) {
        self.note_told(me, AFTER_PEERS_WORD);
        if !self.breaks(BrokenRule::NewsOfRemovalIsIgnored) {
            let clock = self.clock(me);
            self.processes[me].machine.disowned(clock);
            self.processes[me].told = None;
            self.schedule(self.now, me, Event::Nudge);
        }
    }

    fn cut(&mut self, me: usize, other: usize) {
        self.send(me, other, Frame::Close);
        self.unlink(me, other, false);
    }

    fn unlink(&mut self, me: usize, other: usize, farewell: bool) {
        let now: Instant = self.clock(me);
        let path = &mut self.paths[me][other];
        let Some(link) = path.link.take() else { return };
        if let Some(dialer) = &mut path.dialer {
            let delay: Duration = dialer.redial.link_ended(now - link.opened);
            self.dial_after(me, other, delay);
        }
        let process = &mut self.processes[me];
        process.reachability.unlinked(&self.ids[other], farewell, now);
        process.machine.unlinked(&self.ids[other], farewell, now);
        process.told = None;
        process.host.note_cluster_change();
        // A farewell says which questions were never read, and the peer has answered every cast that it read.
        self.fail_questions(me, other, if farewell { Code::NotHere } else { Code::NoReply });
    }

    fn fail_questions(&mut self, me: usize, peer: usize, code: Code) {
        let awaited = self.processes[me].awaited.iter().filter(|(_, awaited)| awaited.peer == peer);
        for id in awaited.map(|(id, _)| *id).collect::<Vec<u64>>() {
            self.take_answer(me, Answer { id, code, clock: 0 });
        }
    }

    /// Ends all of a member's links, as its process does when it ends.
    pub fn hang_up(&mut self, me: usize, farewell: bool) {
        for other in 0..self.processes.len() {
            self.send(me, other, if farewell { Frame::Farewell } else { Frame::Close });
            self.paths[me][other].link = None;
        }
    }

    /// Sends the frames that have waited for a path which is clear again.
    pub fn flush_path(&mut self, from: usize, to: usize) {
        if self.paths[from][to].blocks == 0 {
            mem::take(&mut self.paths[from][to].stalled)
                .into_iter()
                .for_each(|packet| self.transmit(to, packet));
        }
    }

    /// Sends heartbeats, and cuts the links that are silent or unwanted. The timer was set for `due`.
    pub fn tend_links(&mut self, me: usize, due: Instant) {
        let now: Instant = self.clock(me);
        let mut next: Instant = now + TICK;
        for other in 0..self.processes.len() {
            let Some(link) = &mut self.paths[me][other].link else { continue };
            let need: Need = link.pulse.review(now - due, now);
            next = next.min(link.pulse.due());
            match need {
                Need::Nothing => {}
                Need::Heartbeat => self.send(me, other, Frame::Heartbeat),
                Need::Cut => self.cut(me, other),
            }
        }
        for id in self.processes[me].reachability.review(now).unwanted {
            self.cut(me, member_index(&id));
        }
        self.schedule(self.processes[me].when(next), me, Event::TendLinks(next));
    }

    /// A member has joined the view of `me`.
    pub fn mesh_sees_join(&mut self, me: usize, other: usize) {
        if other == me {
            self.processes[me].has_seen_itself = true;
            return (0..self.processes.len()).for_each(|peer| self.dial_after(me, peer, Duration::ZERO));
        }
        let now: Instant = self.clock(me);
        self.processes[me].reachability.joined(&self.ids[other], now);
        let redial = Redial::new(&self.ids[me], &self.ids[other]);
        self.paths[me][other].dialer = Some(Box::new(Dialer { redial, due: 0 }));
        self.paths[me][other].left = None;
        self.dial_after(me, other, Duration::ZERO);
    }

    /// Another member has left the view of `me`, and is told so.
    pub fn mesh_sees_leave(&mut self, me: usize, other: usize, reason: LeftReason) {
        let now: Instant = self.clock(me);
        self.processes[me].reachability.left(&self.ids[other], now);
        self.paths[me][other].dialer = None;
        self.paths[me][other].left = Some(self.now);
        if self.link(me, other).is_some() {
            self.send(me, other, Frame::Disown);
        } else if !reason.is_final() && self.can_meet(me, other) {
            self.disown(other);
        }
    }

    fn dial_after(&mut self, me: usize, other: usize, delay: Duration) {
        let due: Time = self.processes[me].when(self.clock(me) + delay);
        if let Some(dialer) = &mut self.paths[me][other].dialer {
            dialer.due = due;
            self.schedule(due, me, Event::Dial(other));
        }
    }

    /// A handshake takes no time here. It succeeds or fails at once.
    pub fn dial(&mut self, me: usize, other: usize) {
        let path = &mut self.paths[me][other];
        let may_dial: bool = path.link.is_none() && self.processes[me].has_seen_itself;
        let Some(dialer) = path.dialer.as_mut().filter(|dialer| may_dial && dialer.due <= self.now) else {
            return;
        };
        match dialer.redial.next_attempt() {
            Attempt::Defer(time) => return self.dial_after(me, other, time),
            Attempt::Dial(delay) => self.dial_after(me, other, delay),
        }
        let success = (1.0 - self.paths[me][other].loss).powi(4) * (1.0 - self.paths[other][me].loss).powi(4);
        if !self.can_meet(me, other) || self.random.f64() >= success {
            return;
        }
        if !self.processes[other].reachability.admits(&self.ids[me]) {
            return self.disown(me);
        }
        if self.checks_keys && !self.can_find_key(other, me) {
            return;
        }
        if self.link(other, me).is_some() && is_deciding(&self.ids[other], &self.ids[me]) {
            return;
        }
        self.links += 1;
        self.install(me, other);
        self.install(other, me);
        self.schedule(self.now, other, Event::Nudge);
    }

    /// Whether the `listener` finds the key of the `dialer`, in its own view or in the view of a linked peer.
    fn can_find_key(&self, listener: usize, dialer: usize) -> bool {
        let shows =
            |member: usize| self.processes[member].view.topology().member(&self.ids[dialer]).is_some();
        let vouches = |peer: usize| {
            peer != dialer && self.is_linked(listener, peer) && self.can_meet(listener, peer) && shows(peer)
        };
        shows(listener) || (0..self.processes.len()).any(vouches)
    }

    /// Gives `me` its end of the newest link, which replaces any earlier link to `other`.
    fn install(&mut self, me: usize, other: usize) {
        let now: Instant = self.clock(me);
        let path = &mut self.paths[me][other];
        path.link = None;
        path.last_arrival = self.now;
        path.stalled.clear();
        self.fail_questions(me, other, Code::NoReply);
        self.paths[me][other].link = Some(Link { number: self.links, opened: now, pulse: Pulse::new(now) });
        let process = &mut self.processes[me];
        process.reachability.linked(&self.ids[other], now);
        process.host.note_cluster_change();
        process.told = None;
        for message in process.machine.linked(&self.ids[other], now) {
            self.send(me, other, Frame::Control(message));
        }
        (0..SINGLETON).for_each(|identity| self.ask_for_release(me, identity));
    }

    /// Whether a handshake between the two members can succeed.
    fn can_meet(&self, me: usize, other: usize) -> bool {
        let ours = &self.processes[me];
        let theirs = &self.processes[other];
        theirs.is_running(self.now)
            && self.ledger.members[other].frozen_since.is_none()
            && self.is_clear(me, other)
            && ours.wrong_secret == theirs.wrong_secret
            && ours.is_older == theirs.is_older
    }
}
