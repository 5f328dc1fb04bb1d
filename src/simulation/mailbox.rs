//! One identity on one member: the real queue and the real lifecycle, with a model of the flags of `host::Mailbox`.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{actor::Actor, alarm::Alarm, driver::Pending, network::Asker};
use crate::{
    host::{Ahead, Budgets, Queue},
    lifecycle::{ActorStatus, Backlog, LONG_WAIT, Lifecycle},
    message::{
        Envelope, Refused,
        protocol::{Code, Head, Stamp},
    },
};

/// How long a cast that the actor has not opened keeps the actor from being idle.
const OWED: Duration = Duration::from_secs(5);

/// The envelope of the cast with this number, as the member that receives the cast makes it.
pub fn envelope(cast: usize, stamp: Option<Stamp>, delay: Option<Duration>, now: Instant) -> Envelope {
    Envelope::new(Box::new(cast), &[], None, now).with_head(&Head { stamp, delay, ..Head::default() })
}

pub fn number_of(envelope: &Envelope) -> usize {
    *envelope.message.downcast_ref().unwrap()
}

/// The cast that the actor has been given.
pub struct Turn {
    pub cast: Envelope,
    pub stamp: Option<Stamp>,
}

pub struct Mailbox {
    pub queue: Queue,
    pub lifecycle: Lifecycle,
    pub actor: Option<Actor>,
    pub turn: Option<Turn>,
    /// The driver's request that is under way.
    pub pending: Option<Pending>,
    /// The peers that wait to hear that this member no longer has the identity.
    pub askers: Vec<Asker>,
    /// The number of the lease under which the identity was accepted. For the singleton, the lease of its last term.
    pub lease: u64,
    /// The driver has been woken, and has not run yet.
    pub is_woken: bool,
    pub alarm: Alarm,
    pub is_paused: bool,
    /// The pacer has yet to wake the driver.
    pub awaits_pacer: bool,
    pub awaits_idle_stop: bool,
    pub last_used: Instant,
    busy_until: Option<Instant>,
}

impl Mailbox {
    pub fn new(budgets: Arc<Budgets>, lease: u64, now: Instant) -> Box<Self> {
        Box::new(Self {
            queue: Queue::new(budgets),
            lifecycle: Lifecycle::new(now),
            actor: None,
            turn: None,
            pending: None,
            askers: Vec::new(),
            lease,
            is_woken: true,
            alarm: Alarm::default(),
            is_paused: false,
            awaits_pacer: false,
            awaits_idle_stop: false,
            last_used: now,
            busy_until: None,
        })
    }

    pub fn backlog(&self) -> Backlog {
        Backlog { has_waiting: !self.queue.is_empty(), next_due: self.queue.next_due(), ..Backlog::default() }
    }

    pub fn actor_status(&self) -> ActorStatus {
        let actor: Option<&Actor> = self.actor.as_ref();
        let handling_since: Option<Instant> = actor.and_then(|actor| actor.handling_since);
        let unopened: Option<&Turn> = self.turn.as_ref().filter(|_| handling_since.is_none());
        ActorStatus {
            is_loading: actor.is_some_and(Actor::is_loading),
            has_started: self.has_started(),
            is_ending: actor.is_some_and(Actor::is_ending),
            is_paused: self.is_paused,
            has_message: self.turn.is_some(),
            handling_since,
            has_hung: false,
            busy_until: self.busy_until,
            owed_until: unopened.map(|turn| turn.cast.metadata.arrived + OWED),
            last_used: Some(self.last_used),
            awaits_idle_stop: self.awaits_idle_stop,
            awaits_store: false,
        }
    }

    fn has_started(&self) -> bool {
        self.actor.as_ref().is_some_and(|actor| actor.has_started)
    }

    pub fn is_idle(&self) -> bool {
        self.has_started() && self.turn.is_none() && self.queue.is_empty()
    }

    pub fn can_feed(&self) -> bool {
        let takes_messages: bool = self.has_started() && !self.actor.as_ref().is_some_and(Actor::is_ending);
        takes_messages && self.turn.is_none() && !self.is_paused
    }

    /// Queues a cast, and wakes the driver only where the real mailbox does.
    pub fn push(&mut self, cast: Envelope) -> Code {
        let is_delayed: bool = cast.metadata.due.is_some();
        let arrived: Instant = cast.metadata.arrived;
        let ahead: Ahead = match self.turn {
            Some(_) => Ahead::Message,
            None if self.can_feed() => Ahead::Nothing,
            None => Ahead::Start,
        };
        if let Err(Refused(code, _)) = self.queue.push(cast, ahead) {
            return code;
        }
        if is_delayed {
            self.is_woken = true;
            return Code::Done;
        }
        self.last_used = arrived;
        if self.is_paused || !self.has_started() {
            self.is_woken = true;
        } else if ahead != Ahead::Nothing && self.busy_until <= Some(arrived) {
            self.busy_until = Some(arrived + LONG_WAIT);
            self.is_woken = true;
        }
        Code::Done
    }

    pub fn pause(&mut self) {
        self.is_paused = true;
        self.is_woken = true;
    }

    /// Pauses an actor that is doing nothing, and leaves its driver to the pacer. Any other driver is woken now.
    pub fn pause_if_quiet(&mut self) {
        let is_quiet: bool = self.is_idle() && self.queue.next_due().is_none();
        self.is_paused |= is_quiet;
        self.awaits_pacer |= is_quiet;
        self.is_woken |= !is_quiet;
    }

    pub fn stamp(&mut self, time: u64) {
        let first: Stamp = self.queue.stamp(time);
        if let Some(turn) = &mut self.turn {
            turn.stamp.get_or_insert(first);
        }
    }

    /// Gives up the driver's request. Casts that were being forwarded go back into the queue.
    pub fn cancel_request(&mut self) {
        if let Some(Pending::Forward { casts, .. }) = mem::take(&mut self.pending) {
            casts.into_iter().for_each(|sent| self.queue.put_back(sent.cast));
        }
    }

    /// Every cast that this member would lose if its process died now.
    pub fn into_casts(mut self) -> Vec<Envelope> {
        self.cancel_request();
        self.queue.take_all().into_iter().chain(self.turn.map(|turn| turn.cast)).collect()
    }
}
