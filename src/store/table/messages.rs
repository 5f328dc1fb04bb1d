//! The rules for stored messages, in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    ops::Bound::{Excluded, Unbounded},
    time::SystemTime,
};

use bytes::Bytes;

use crate::{
    message::MessageId,
    store::{
        Effects, Inspection, Key, Message, Move, Page, Place, Progress, READ_LIMIT, Scan, Scanned, Sighting,
        Stage,
    },
    time::from_micros,
};

#[derive(Clone, Default)]
pub(in crate::store) struct Messages {
    /// The messages of each stage.
    stages: [BTreeMap<Place, Message>; 3],
    /// The timed messages, by their `not_before`.
    timers: BTreeSet<(SystemTime, Place)>,
}

fn first_place(receiver: Key) -> Place {
    Place { receiver, due: SystemTime::UNIX_EPOCH, id: MessageId(0) }
}

fn last_place(receiver: Key) -> Place {
    Place { receiver, due: from_micros(u64::MAX), id: MessageId(u128::MAX) }
}

fn sighting(Message { place, address, progress, .. }: &Message) -> Sighting {
    Sighting {
        receiver: place.receiver,
        address: address.clone(),
        due: place.due,
        not_before: progress.not_before,
    }
}

impl Messages {
    fn stage(&self, stage: Stage) -> &BTreeMap<Place, Message> {
        &self.stages[stage as usize]
    }

    fn of(&self, stage: Stage, receiver: Key) -> impl Iterator<Item = &Message> {
        self.stage(stage).range(first_place(receiver)..=last_place(receiver)).map(|(_, message)| message)
    }

    /// The first ready message of each receiver from `first` on.
    fn heads(&self, first: Key) -> impl Iterator<Item = &Message> {
        let ready: &BTreeMap<Place, Message> = self.stage(Stage::Ready);
        let next = |(place, _): &(&Place, &Message)| {
            ready.range((Excluded(last_place(place.receiver)), Unbounded)).next()
        };
        iter::successors(ready.range(first_place(first)..).next(), next).map(|(_, message)| message)
    }

    fn insert(&mut self, message: Message) {
        if message.progress.stage == Stage::Timed {
            self.timers.insert((message.progress.not_before, message.place));
        }
        self.stages[message.progress.stage as usize].insert(message.place, message);
    }

    fn remove(&mut self, stage: Stage, place: Place) -> Option<Message> {
        let message: Message = self.stages[stage as usize].remove(&place)?;
        self.timers.remove(&(message.progress.not_before, place));
        Some(message)
    }

    pub fn len(&self) -> usize {
        self.stages.iter().map(BTreeMap::len).sum()
    }

    pub fn finds(&self, change: &Move) -> bool {
        self.stage(change.from).contains_key(&change.place)
    }

    pub fn apply_move(&mut self, Move { place, from, to }: &Move) -> bool {
        let Some(message) = self.remove(*from, *place) else { return false };
        if let Some(progress) = to.clone() {
            self.insert(Message { progress, ..message });
        }
        true
    }

    /// `owner` is the key of the row that is written.
    pub fn apply(&mut self, owner: Key, effects: &Effects) {
        effects.moves.iter().for_each(|change| _ = self.apply_move(change));
        if effects.cancels_all || !effects.cancelled.is_empty() {
            let is_cancelled = |message: &&Message| {
                message
                    .reminder
                    .as_ref()
                    .is_some_and(|name| effects.cancels_all || effects.cancelled.contains(name))
            };
            for stage in [Stage::Timed, Stage::Ready, Stage::Parked] {
                let places: Vec<Place> =
                    self.of(stage, owner).filter(is_cancelled).map(|it| it.place).collect();
                places.into_iter().for_each(|place| _ = self.remove(stage, place));
            }
        }
        effects.messages.iter().for_each(|message| self.insert(message.clone()));
    }

    pub fn read(&self, receivers: &[Key], limit: usize) -> Vec<Page> {
        let mut bytes: usize = 0;
        let mut read_page = |receiver: Key| {
            let mut page = Page::default();
            for message in self.of(Stage::Ready, receiver) {
                page.has_more = page.messages.len() == limit || bytes >= READ_LIMIT;
                if page.has_more {
                    break;
                }
                bytes += message.body.len() + message.address.len();
                page.messages.push(message.clone());
            }
            page
        };
        receivers.iter().map(|receiver| read_page(*receiver)).collect()
    }

    pub fn scan(&mut self, Scan { sweep, limit, .. }: &Scan, now: SystemTime) -> Scanned {
        let in_sweep = sweep.iter().flat_map(|sweep| {
            self.heads(*sweep.start()).take_while(|head| sweep.contains(&head.place.receiver))
        });
        let mut scanned = Scanned {
            heads: in_sweep.take(*limit).map(sighting).collect(),
            next_timer: self.next_timer(now),
            ..Scanned::default()
        };
        while scanned.timers.len() < *limit
            && let Some(&(_, place)) = self.timers.first().filter(|(time, _)| *time <= now)
            && let Some(message) = self.remove(Stage::Timed, place)
        {
            scanned.timers.push(sighting(&message));
            self.insert(Message {
                progress: Progress { stage: Stage::Ready, ..message.progress },
                ..message
            });
        }
        scanned
    }

    fn next_timer(&self, now: SystemTime) -> Option<SystemTime> {
        self.timers
            .range((Excluded((now, last_place(Key([u8::MAX; 32])))), Unbounded))
            .next()
            .map(|(time, _)| *time)
    }

    pub fn inspect(&self, after: Option<Place>, limit: usize) -> Inspection {
        let all = self.stages.iter().flat_map(BTreeMap::values).filter(|_| limit > 0);
        let mut failing: Vec<&Message> =
            all.filter(|it| it.progress.error.is_some() && Some(it.place) > after).collect();
        failing.sort_by_key(|message| message.place);
        Inspection {
            ready: self.stage(Stage::Ready).len() as u64,
            parked: self.stage(Stage::Parked).len() as u64,
            failing: failing
                .into_iter()
                .take(limit)
                .map(|it| Message { body: Bytes::new(), ..it.clone() })
                .collect(),
        }
    }

    /// The next time at which a message falls due or may be tried again.
    pub fn next_wake(&self, now: SystemTime) -> Option<SystemTime> {
        let retries =
            self.heads(Key([0; 32])).map(|head| head.progress.not_before).filter(|time| *time > now);
        retries.chain(self.next_timer(now)).min()
    }

    /// The messages that are due or are being delivered. Of a receiver's ready messages, only the first is given.
    pub fn unfinished(&self, now: SystemTime) -> impl Iterator<Item = Place> {
        let is_due = move |message: &&Message| message.progress.not_before <= now;
        // Only a relay puts a message off with no error.
        let is_taken = |message: &&Message| {
            message.progress.error.is_none() && message.progress.not_before != message.place.due
        };
        let timed =
            self.stage(Stage::Timed).values().filter(move |message| is_due(message) || is_taken(message));
        self.heads(Key([0; 32])).filter(is_due).chain(timed).map(|message| message.place)
    }
}
