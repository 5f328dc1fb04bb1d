//! The senders of casts. A sender awaits each cast before it sends the next, so its casts have to keep their order.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    ENTITIES, MILLISECOND, SECOND, SINGLETON, Time,
    delivery::Sender,
    event::{Event, Question},
    mailbox::envelope,
    network::{Answer, Waiter},
    world::World,
};
use crate::message::protocol::{Code, Stamp};

/// How long a sender keeps trying to have a cast accepted.
const TIMEOUT: Time = 4 * SECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// Hooks are quick, and no entity goes idle.
    Calm,
    /// Some hooks are slow, entities go idle, and casts come in bursts.
    Busy,
    /// As `Busy`, and actors also fail, hang or stop themselves.
    Faulty,
}

/// One member's sender for one identity.
#[derive(Default)]
pub struct Caller {
    /// How many more casts to send.
    remaining: u32,
    current: Option<Outgoing>,
}

#[derive(Clone, Copy)]
struct Outgoing {
    cast: usize,
    began: Time,
    due: Option<Instant>,
}

/// What a cast carries if an earlier owner has forwarded it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forwarded {
    pub stamp: Option<Stamp>,
    pub last_term: Option<u64>,
}

impl World {
    pub fn set_workload(&mut self, workload: Workload) {
        self.workload = workload;
        // The idle timeout has changed.
        self.processes.iter_mut().for_each(|process| process.host.wake_all());
    }

    /// Has a random member send a few casts to a random identity.
    pub fn send_burst(&mut self) {
        let Some(me) = self.random.choice(self.alive()).filter(|_| self.has_senders) else { return };
        let identity: usize = self.random.usize(..ENTITIES + 3).min(SINGLETON);
        self.processes[me].callers[identity].remaining = self.random.u32(1..10);
        if self.processes[me].callers[identity].current.is_none() {
            self.schedule(self.now, me, Event::Burst(identity));
        }
    }

    /// Casts to each entity that the member owns and does not run. So an entity starts as soon as its member lets it,
    /// which is when an overlap is most likely.
    pub fn rouse_entities(&mut self, me: usize) {
        if !self.has_senders {
            return;
        }
        for identity in 0..ENTITIES {
            let mailbox = self.processes[me].host.mailboxes[identity].as_ref();
            let is_asleep: bool =
                mailbox.is_none_or(|mailbox| mailbox.actor.is_none() && mailbox.queue.is_empty());
            if is_asleep && self.owner(me, identity) == Some(me) {
                let cast: usize = self.ledger.casts.add(Sender::Rouser(me), identity, self.now);
                if self.deliver_cast(me, identity, me, cast, Forwarded::default(), None) != Code::Done {
                    self.ledger.casts.forget_last();
                }
            }
        }
    }

    /// Queues a cast on the member `me`, and returns the code of the answer.
    pub fn deliver_cast(
        &mut self,
        me: usize,
        identity: usize,
        sender: usize,
        cast: usize,
        Forwarded { stamp, last_term }: Forwarded,
        delay: Option<Duration>,
    ) -> Code {
        let envelope = envelope(cast, stamp, delay, self.clock(me));
        let code: Code = match identity {
            SINGLETON => self.deliver_to_singleton(me, envelope, sender, last_term),
            _ => self.deliver_to_entity(me, identity, envelope, sender),
        };
        if code == Code::Done {
            self.note_accepted(me, cast);
            if self.mailbox(me, identity).can_feed() && delay.is_none() {
                self.feed(me, identity);
            }
        }
        code
    }

    /// Begins the sender's next cast, unless the sender still awaits an earlier cast.
    pub fn send_next(&mut self, me: usize, identity: usize) {
        let now: Instant = self.clock(me);
        let caller: &mut Caller = &mut self.processes[me].callers[identity];
        if caller.current.is_some() || caller.remaining == 0 || !self.has_senders {
            return;
        }
        caller.remaining -= 1;
        let delay: Option<Time> = (self.random.u8(..8) == 0).then(|| self.random.u64(..8 * SECOND));
        let cast: usize = self.ledger.casts.add(Sender::Caller(me), identity, self.now);
        self.ledger.casts.set_delay(cast, delay);
        let due: Option<Instant> = delay.map(|delay| now + Duration::from_micros(delay));
        caller.current = Some(Outgoing { cast, began: self.now, due });
        self.attempt_cast(me, identity);
    }

    pub fn attempt_cast(&mut self, me: usize, identity: usize) {
        let Outgoing { cast, due, .. } = self.processes[me].callers[identity].current.unwrap();
        let delay: Option<Duration> = due.map(|due| due.saturating_duration_since(self.clock(me)));
        let code: Code = match self.owner(me, identity) {
            Some(owner) if owner == me => {
                self.deliver_cast(me, identity, me, cast, Forwarded::default(), delay)
            }
            Some(owner) => match self.ask(
                me,
                owner,
                Waiter::Caller,
                identity,
                Question::Cast { cast, forwarded: Forwarded::default(), delay },
            ) {
                Some(_) => return,
                None => Code::NotHere,
            },
            None => Code::NotHere,
        };
        self.answer_caller(me, identity, Answer { id: 0, code, clock: 0 });
    }

    pub fn answer_caller(&mut self, me: usize, identity: usize, answer: Answer) {
        let caller: &mut Caller = &mut self.processes[me].callers[identity];
        let Outgoing { cast, began, .. } = caller.current.unwrap();
        let waited: Time = self.now - began;
        match answer.code {
            Code::Done => {}
            Code::NoReply => self.ledger.casts.note_unknown_outcome(cast),
            _ if waited < TIMEOUT && self.has_senders => {
                return self.schedule(
                    self.now + 2 * MILLISECOND + waited / 2,
                    me,
                    Event::RetryCast(identity),
                );
            }
            _ => caller.remaining = 0,
        }
        caller.current = None;
        self.send_next(me, identity);
    }
}
