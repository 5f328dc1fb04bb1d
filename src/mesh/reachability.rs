//! Tracks which peers should be linked, and decides when a missing link makes a peer unreachable.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

/// The longest time between two reviews of the links.
pub(crate) const TICK: Duration = Duration::from_millis(250);
/// How long a missing link is excused: after a join, after a farewell, and after our own pause.
const GRACE: Duration = Duration::from_millis(2750);
/// A gap this long between reviews means that this process was paused.
const PAUSE: Duration = Duration::from_millis(1500);
/// A member that has left gets this long to say farewell.
const LINGER: Duration = Duration::from_secs(2);
/// If a linked peer is missing from the view for this long, the view is behind.
const STRANGER: Duration = Duration::from_secs(1);
/// How many former members are remembered, to refuse their links.
const REMEMBERED: usize = 1024;

pub(crate) struct Reachability {
    members: BTreeMap<String, Presence>,
    outsiders: BTreeMap<String, Outsider>,
    former: VecDeque<String>,
    reviewed: Instant,
    excused_until: Instant,
}

/// A linked peer that is not a member in our view.
struct Outsider {
    /// When to cut the peer's link or to refresh the view. `None` once that is done.
    due: Option<Instant>,
    was_member: bool,
}

#[derive(PartialEq)]
enum Presence {
    Linked,
    AwaitedUntil(Instant),
    Reported,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Review {
    pub unreachable: Vec<String>,
    pub unwanted: Vec<String>,
    pub view_is_behind: bool,
}

impl Reachability {
    pub fn new(now: Instant) -> Self {
        Self {
            members: BTreeMap::new(),
            outsiders: BTreeMap::new(),
            former: VecDeque::new(),
            reviewed: now,
            excused_until: now,
        }
    }

    /// Only former members are refused. A peer that only other members' views show is admitted, because that peer
    /// must learn what we are running.
    pub fn admits(&self, id: &str) -> bool {
        !self.former.iter().any(|former| former == id)
    }

    pub fn is_member(&self, id: &str) -> bool {
        self.members.contains_key(id)
    }

    pub fn joined(&mut self, id: &str, now: Instant) {
        self.former.retain(|former| former != id);
        let presence =
            self.outsiders.remove(id).map_or(Presence::AwaitedUntil(now + GRACE), |_| Presence::Linked);
        self.members.entry(id.into()).or_insert(presence);
    }

    pub fn left(&mut self, id: &str, now: Instant) {
        if self.members.remove(id) == Some(Presence::Linked) {
            self.outsiders.insert(id.into(), Outsider { due: Some(now + LINGER), was_member: true });
        }
        self.former.push_front(id.into());
        self.former.truncate(REMEMBERED);
    }

    pub fn linked(&mut self, id: &str, now: Instant) {
        match self.members.get_mut(id) {
            Some(presence) => *presence = Presence::Linked,
            None => drop(
                self.outsiders.insert(id.into(), Outsider { due: Some(now + STRANGER), was_member: false }),
            ),
        }
    }

    pub fn unlinked(&mut self, id: &str, farewell: bool, now: Instant) {
        self.outsiders.remove(id);
        if let Some(presence) = self.members.get_mut(id) {
            *presence = Presence::AwaitedUntil(if farewell { now + GRACE } else { now });
        }
    }

    pub fn review(&mut self, now: Instant) -> Review {
        if now - std::mem::replace(&mut self.reviewed, now) > PAUSE {
            self.excused_until = now + GRACE;
        }
        let mut review = Review::default();
        for (id, presence) in &mut self.members {
            if matches!(*presence, Presence::AwaitedUntil(due) if due.max(self.excused_until) <= now) {
                *presence = Presence::Reported;
                review.unreachable.push(id.clone());
            }
        }
        for (id, Outsider { due, was_member }) in &mut self.outsiders {
            match due.take_if(|due| *due <= now) {
                Some(_) if *was_member => review.unwanted.push(id.clone()),
                Some(_) => review.view_is_behind = true,
                None => {}
            }
        }
        review
    }
}

#[cfg(test)]
mod tests;
