//! The messages that wait for one actor, within the actor's bounds and the member's bounds.
//!
//! A queue may hold a quarter of the member's free budget. So however many entities are stuck, each of them leaves
//! more room than it takes.

mod delayed;

use std::{
    collections::VecDeque,
    iter,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::time::Instant;

use self::delayed::Delayed;
use super::pace::Pace;
use crate::message::{
    CallId, Envelope, Refused,
    protocol::{Code, Stamp},
};

/// The limits for one actor. The message that the actor is handling counts towards `COUNT_LIMIT`.
const COUNT_LIMIT: usize = 1024;
const BYTE_LIMIT: usize = 32 << 20;
/// For all actors of a member. Their delayed casts have a second budget of this size.
const MEMBER_LIMIT: usize = 256 << 20;
/// The part of `MEMBER_LIMIT` that only a small message to an empty queue may use.
const RESERVE: usize = 32 << 20;
const SMALL: usize = 64 << 10;
/// What a waiting message costs besides its bytes.
const OVERHEAD: usize = 256;

/// Delayed casts have a budget of their own, so that timers never take the room of ordinary messages.
#[derive(Default)]
pub(crate) struct Budgets {
    pub waiting: Budget,
    pub delayed: Arc<Budget>,
}

/// The bytes in all queues of a member.
#[derive(Default)]
pub(crate) struct Budget(AtomicUsize);

impl Budget {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn free(&self) -> usize {
        MEMBER_LIMIT.saturating_sub(self.bytes())
    }

    fn charge(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    fn refund(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

/// What a new message has to wait for, besides the queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ahead {
    Nothing,
    Start,
    Message,
}

/// Envelopes are in the order of their stamps. Envelopes with no stamp come last, in the order of their arrival.
pub(crate) struct Queue {
    /// Each envelope, with the bytes that it is charged.
    envelopes: VecDeque<(Envelope, usize)>,
    bytes: usize,
    delayed: Option<Box<Delayed>>,
    /// Set from the first backlog on.
    pace: Option<Box<Pace>>,
    /// The last stamp that this queue has given out.
    last_stamp: Option<Stamp>,
    budgets: Arc<Budgets>,
}

impl Queue {
    pub fn new(budgets: Arc<Budgets>) -> Self {
        Self { envelopes: VecDeque::new(), bytes: 0, delayed: None, pace: None, last_stamp: None, budgets }
    }

    /// The number of messages, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.envelopes.len(), self.bytes)
    }

    /// Whether no message waits. Delayed casts do not count.
    pub fn is_empty(&self) -> bool {
        self.envelopes.is_empty()
    }

    /// The number of delayed casts.
    pub fn delayed(&self) -> usize {
        self.delayed.as_ref().map_or(0, |delayed| delayed.len())
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.as_ref()?.next_due()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Envelope> {
        self.envelopes.iter().map(|(envelope, _)| envelope)
    }

    pub fn push(&mut self, mut envelope: Envelope, ahead: Ahead) -> Result<(), Refused> {
        // The earlier owner keeps its copy of a forwarded cast until our answer arrives, and may still deliver that copy.
        envelope.metadata.in_doubt |= envelope.is_forwarded();
        if let Some(due) = envelope.metadata.due {
            return self.delayed_casts().push(due, envelope);
        }
        if let Some(pace) = self.pace.as_mut().filter(|_| self.envelopes.is_empty()) {
            pace.note_first_arrival(envelope.metadata.arrived);
        }
        let stamp: Option<Stamp> = envelope.metadata.stamp;
        if self.is_empty() && ahead == Ahead::Nothing {
            self.envelopes.push_back((envelope, 0));
            return Ok(());
        }
        let place = stamp.map_or(self.envelopes.len(), |stamp| self.place(stamp));
        if stamp.is_some() && self.envelopes.get(place).is_some_and(|(next, _)| next.metadata.stamp == stamp)
        {
            return Err(Refused(Code::Done, envelope));
        }
        let cost: usize = cost(&envelope);
        if !self.has_room(cost, stamp.is_some(), ahead) || !self.has_time_for(&envelope) {
            return Err(Refused(Code::Overloaded, envelope));
        }
        self.insert(place, envelope, cost);
        Ok(())
    }

    fn has_time_for(&self, envelope: &Envelope) -> bool {
        let Some((pace, deadline)) = self.pace.as_ref().zip(envelope.sheddable_until()) else { return true };
        let has_time_behind = |ahead: usize| pace.admits(ahead, deadline - envelope.metadata.arrived);
        has_time_behind(self.envelopes.len()) || {
            // A call passes stored messages, which get only every second turn.
            let others: usize = self.iter().filter(|waiting| !waiting.is_from_inbox()).count();
            others == 0 || has_time_behind(2 * others)
        }
    }

    /// Takes the envelope at `place` out for one of the queue's `actors`. If the queue is overloaded and the envelope is a
    /// call that would not finish in time, marks the envelope as too late.
    pub fn start(&mut self, place: usize, actors: u32) -> Option<Envelope> {
        let mut envelope: Envelope = self.remove(place)?;
        let has_backlog: bool = !self.is_empty();
        match &mut self.pace {
            Some(pace) => {
                let is_in_time: bool =
                    pace.start(envelope.metadata.arrived, envelope.sheddable_until(), Instant::now());
                envelope.metadata.is_too_late = !is_in_time;
            }
            None => self.pace = has_backlog.then(|| Box::new(Pace::new(actors, Instant::now()))),
        }
        Some(envelope)
    }

    /// A message with a stamp was already accepted by an earlier owner, so only the member's bound can refuse it.
    fn has_room(&self, cost: usize, is_stamped: bool, ahead: Ahead) -> bool {
        let free = self.budgets.waiting.free();
        if is_stamped || (self.is_empty() && cost <= SMALL) {
            return cost <= free;
        }
        let count = self.envelopes.len() + usize::from(ahead == Ahead::Message);
        count < COUNT_LIMIT && self.bytes + cost <= BYTE_LIMIT.min(free.saturating_sub(RESERVE) / 4)
    }

    /// Puts an envelope that was taken out back in its place. An envelope with no stamp goes to the front.
    pub fn put_back(&mut self, envelope: Envelope) {
        if let Some(due) = envelope.metadata.due {
            return self.delayed_casts().insert(due, envelope);
        }
        let stamp = envelope.metadata.stamp;
        let cost = cost(&envelope);
        self.insert(stamp.map_or(0, |stamp| self.place(stamp)), envelope, cost);
    }

    /// Moves the delayed casts that are due to the end of the queue. They were accepted earlier, so no bound refuses
    /// them.
    pub fn queue_due_casts(&mut self, now: Instant) {
        while self.next_due().is_some_and(|due| due <= now)
            && let Some(mut cast) = self.pop_delayed()
        {
            cast.metadata.due = None;
            cast.metadata.stamp = None;
            cast.metadata.arrived = now;
            let cost: usize = cost(&cast);
            self.insert(self.envelopes.len(), cast, cost);
        }
    }

    /// Call this when an actor starts. No earlier owner can deliver its copy of a forwarded cast any more.
    pub fn settle_doubts(&mut self) {
        let waiting = self.envelopes.iter_mut().map(|(envelope, _)| envelope);
        for envelope in waiting.chain(self.delayed.iter_mut().flat_map(|delayed| delayed.iter_mut())) {
            envelope.metadata.in_doubt = false;
        }
    }

    fn delayed_casts(&mut self) -> &mut Delayed {
        self.delayed.get_or_insert_with(|| Box::new(Delayed::new(self.budgets.delayed.clone())))
    }

    fn pop_delayed(&mut self) -> Option<Envelope> {
        let cast: Option<Envelope> = self.delayed.as_mut()?.pop();
        self.delayed.take_if(|delayed| delayed.len() == 0);
        cast
    }

    fn place(&self, stamp: Stamp) -> usize {
        self.envelopes.partition_point(|(envelope, _)| envelope.metadata.stamp.is_some_and(|it| it < stamp))
    }

    fn insert(&mut self, place: usize, envelope: Envelope, cost: usize) {
        self.bytes += cost;
        self.budgets.waiting.charge(cost);
        self.envelopes.insert(place, (envelope, cost));
    }

    pub fn remove(&mut self, place: usize) -> Option<Envelope> {
        let (envelope, cost) = self.envelopes.remove(place)?;
        if cost > 0 {
            self.bytes -= cost;
            self.budgets.waiting.refund(cost);
        }
        if self.is_empty() {
            self.envelopes.shrink_to(8);
        }
        Some(envelope)
    }

    pub fn take_call(&mut self, id: CallId) -> Option<Envelope> {
        let place = self.iter().position(|envelope| envelope.call().is_some_and(|call| call.id == id))?;
        self.remove(place)
    }

    /// Takes out the first `count` envelopes that are wanted.
    pub fn take(&mut self, count: usize, is_wanted: impl Fn(&Envelope) -> bool) -> Vec<Envelope> {
        let mut taken: Vec<Envelope> = Vec::new();
        let mut place: usize = 0;
        while let Some((envelope, _)) = self.envelopes.get(place).filter(|_| taken.len() < count) {
            if is_wanted(envelope) {
                taken.extend(self.remove(place));
            } else {
                place += 1;
            }
        }
        taken
    }

    /// Takes out what was stamped by `time`. Delayed casts have no order, so they stay unless another member may have a
    /// copy.
    pub fn take_stamped_by(&mut self, time: u64) -> Vec<Envelope> {
        let is_old = |envelope: &Envelope| envelope.metadata.stamp.is_some_and(|stamp| stamp.time <= time);
        let mut taken: Vec<Envelope> = self.take(usize::MAX, is_old);
        for cast in iter::from_fn(|| self.pop_delayed()).collect::<Vec<Envelope>>() {
            if is_old(&cast) && cast.metadata.in_doubt {
                taken.push(cast);
            } else {
                self.put_back(cast);
            }
        }
        taken
    }

    /// Takes out everything, delayed casts too.
    pub fn take_all(&mut self) -> Vec<Envelope> {
        let mut all: Vec<Envelope> = self.take(usize::MAX, |_| true);
        all.extend(iter::from_fn(|| self.pop_delayed()));
        all
    }

    /// Takes out the first `count` casts for another member, and delayed casts after those. If the queue has been
    /// stamped, whatever has come since is stamped too.
    pub fn take_casts(&mut self, count: usize) -> Vec<Envelope> {
        self.stamp_waiting();
        let mut casts: Vec<Envelope> =
            self.take(count, |envelope| envelope.call().is_none() && !envelope.is_broadcast());
        while casts.len() < count
            && let Some(mut cast) = self.pop_delayed()
        {
            cast.metadata.stamp = cast.metadata.stamp.or_else(|| next_stamp(&mut self.last_stamp));
            casts.push(cast);
        }
        casts
    }

    /// Stamps the waiting envelopes that have no stamp yet. Returns a stamp that comes before those stamps, for the
    /// envelope that the actor has already been sent.
    pub fn stamp(&mut self, time: u64) -> Stamp {
        let first: Stamp = *self.last_stamp.insert(Stamp { time, place: 0 });
        self.stamp_waiting();
        first
    }

    fn stamp_waiting(&mut self) {
        for (envelope, _) in &mut self.envelopes {
            envelope.metadata.stamp = envelope.metadata.stamp.or_else(|| next_stamp(&mut self.last_stamp));
        }
    }
}

fn next_stamp(last: &mut Option<Stamp>) -> Option<Stamp> {
    last.as_mut().map(|stamp| {
        stamp.place += 1;
        *stamp
    })
}

fn cost(envelope: &Envelope) -> usize {
    envelope.metadata.size + envelope.metadata.headers.size() + OVERHEAD
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.budgets.waiting.refund(self.bytes);
    }
}
