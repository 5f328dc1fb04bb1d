//! Queues the events that a subscriber has not read yet. When the queue grows long, events are merged, so that its
//! memory stays bounded.

use std::collections::{HashMap, VecDeque};

use super::Event;

/// How far a reader may fall behind and still see every event.
const EXACT: usize = 1024;

#[derive(Default)]
pub(crate) struct Backlog {
    events: VecDeque<Event>,
    /// The queue's length after events were last merged. The size of the cluster bounds this length.
    floor: usize,
}

/// During a merge, the positions of the events that are kept for one member.
#[derive(Default)]
struct Places {
    /// The position of the member's `Joined` or `Changed`.
    presence: Option<usize>,
    /// The position of the member's `Unreachable` or `Reachable`.
    link: Option<usize>,
}

impl Backlog {
    pub fn push(&mut self, event: Event) {
        self.events.push_back(event);
        if self.events.len() > EXACT + 2 * self.floor {
            self.coalesce();
            self.floor = self.events.len();
        }
    }

    pub fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front();
        if self.events.is_empty() && self.events.capacity() > EXACT {
            *self = Self::default();
        }
        event
    }

    /// Merges each member's events into the few that have the same effect.
    fn coalesce(&mut self) {
        let mut kept: Vec<Option<Event>> = Vec::new();
        let mut members: HashMap<String, Places> = HashMap::new();
        let mut synced: Option<usize> = None;
        let mut stale: Option<usize> = None;
        for event in std::mem::take(&mut self.events) {
            let next = kept.len();
            let mut take = |place: Option<usize>| place.and_then(|place| kept[place].take());
            let places = event.member().map(|member| members.entry(member.id().to_owned()).or_default());
            match (&event, places) {
                (Event::Joined(_), Some(places)) => places.presence = Some(next),
                (Event::Changed(newer), Some(places)) => {
                    match places.presence.map(|place| &mut kept[place]) {
                        Some(Some(Event::Joined(member) | Event::Changed(member))) => {
                            *member = newer.clone();
                            continue;
                        }
                        _ => places.presence = Some(next),
                    }
                }
                (Event::Left(..), Some(places)) => {
                    take(places.link.take());
                    if let Some(Event::Joined(_)) = take(places.presence.take()) {
                        continue;
                    }
                }
                // `Unreachable` and `Reachable` alternate, so two in a row cancel out.
                (_, Some(places)) => match take(places.link.take()) {
                    Some(_) => continue,
                    None => places.link = Some(next),
                },
                (Event::Synced, None) => drop((take(stale.take()), take(synced.replace(next)))),
                (Event::Stale(_), None) => drop(take(stale.replace(next))),
                _ => {}
            }
            kept.push(Some(event));
        }
        self.events = kept.into_iter().flatten().collect();
    }
}

#[cfg(test)]
mod tests;
