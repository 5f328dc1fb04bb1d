//! The messages that wait for one actor, within the actor's bounds and the member's bounds.
//!
//! A queue may hold a quarter of the member's free budget. So however many entities are stuck, each of them leaves
//! more room than it takes.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::{
    letter::{Letter, Refused},
    protocol::{Code, Stamp},
    reply_to::CallId,
};

/// The limits for one actor. The message that the actor is handling counts towards `COUNT_LIMIT`.
const COUNT_LIMIT: usize = 1024;
const BYTE_LIMIT: usize = 32 << 20;
/// For all actors of a member.
const MEMBER_LIMIT: usize = 256 << 20;
/// The part of `MEMBER_LIMIT` that only a small message to an empty queue may use.
const RESERVE: usize = 32 << 20;
const SMALL: usize = 64 << 10;
/// What a waiting message costs besides its bytes.
const OVERHEAD: usize = 256;

/// The bytes in all queues of a member.
#[derive(Default)]
pub(crate) struct Budget(AtomicUsize);

impl Budget {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// What a new message has to wait for, besides the queue.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ahead {
    Nothing,
    Start,
    Message,
}

/// Letters are in the order of their stamps. Letters with no stamp come last, in the order of their arrival.
pub(super) struct Queue {
    /// Each letter, with the bytes that it is charged.
    letters: VecDeque<(Letter, usize)>,
    bytes: usize,
    budget: Arc<Budget>,
}

impl Queue {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { letters: VecDeque::new(), bytes: 0, budget }
    }

    /// The number of messages, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.letters.len(), self.bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Letter> {
        self.letters.iter().map(|(letter, _)| letter)
    }

    pub fn push(&mut self, letter: Letter, ahead: Ahead) -> Result<(), Refused> {
        let stamp: Option<Stamp> = letter.envelope.stamp;
        if self.is_empty() && ahead == Ahead::Nothing {
            self.letters.push_back((letter, 0));
            return Ok(());
        }
        let place = stamp.map_or(self.letters.len(), |stamp| self.place(stamp));
        if stamp.is_some() && self.letters.get(place).is_some_and(|(next, _)| next.envelope.stamp == stamp) {
            return Err(Refused(Code::Done, letter));
        }
        let cost: usize = cost(&letter);
        if !self.has_room(cost, stamp.is_some(), ahead) {
            return Err(Refused(Code::Overloaded, letter));
        }
        self.insert(place, letter, cost);
        Ok(())
    }

    /// A message with a stamp was already accepted by an earlier owner, so only the member's bound can refuse it.
    fn has_room(&self, cost: usize, is_stamped: bool, ahead: Ahead) -> bool {
        let free = MEMBER_LIMIT.saturating_sub(self.budget.0.load(Relaxed));
        if is_stamped || (self.is_empty() && cost <= SMALL) {
            return cost <= free;
        }
        let count = self.letters.len() + usize::from(ahead == Ahead::Message);
        count < COUNT_LIMIT && self.bytes + cost <= BYTE_LIMIT.min(free.saturating_sub(RESERVE) / 4)
    }

    /// Puts a letter that was taken out back in its place. A letter with no stamp goes to the front.
    pub fn put_back(&mut self, letter: Letter) {
        let stamp = letter.envelope.stamp;
        let cost = cost(&letter);
        self.insert(stamp.map_or(0, |stamp| self.place(stamp)), letter, cost);
    }

    fn place(&self, stamp: Stamp) -> usize {
        self.letters.partition_point(|(letter, _)| letter.envelope.stamp.is_some_and(|it| it < stamp))
    }

    fn insert(&mut self, place: usize, letter: Letter, cost: usize) {
        self.bytes += cost;
        self.budget.0.fetch_add(cost, Relaxed);
        self.letters.insert(place, (letter, cost));
    }

    pub fn remove(&mut self, place: usize) -> Option<Letter> {
        let (letter, cost) = self.letters.remove(place)?;
        if cost > 0 {
            self.bytes -= cost;
            self.budget.0.fetch_sub(cost, Relaxed);
        }
        if self.is_empty() {
            self.letters.shrink_to(8);
        }
        Some(letter)
    }

    pub fn take_call(&mut self, id: CallId) -> Option<Letter> {
        let place = self.iter().position(|letter| letter.call().is_some_and(|call| call.id == id))?;
        self.remove(place)
    }

    /// Takes out the first `count` letters that are wanted.
    pub fn take(&mut self, count: usize, is_wanted: impl Fn(&Letter) -> bool) -> Vec<Letter> {
        let mut taken: Vec<Letter> = Vec::new();
        let mut place: usize = 0;
        while let Some((letter, _)) = self.letters.get(place).filter(|_| taken.len() < count) {
            if is_wanted(letter) {
                taken.extend(self.remove(place));
            } else {
                place += 1;
            }
        }
        taken
    }

    /// Stamps the letters that have no stamp yet. Place 0 is left for the letter that the actor has already been
    /// sent.
    pub fn stamp(&mut self, time: u64) {
        for (place, (letter, _)) in (1..).zip(&mut self.letters) {
            letter.envelope.stamp.get_or_insert(Stamp { time, place });
        }
    }
}

fn cost(letter: &Letter) -> usize {
    letter.envelope.size + letter.envelope.headers.size() + OVERHEAD
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.bytes, Relaxed);
    }
}
