//! Decides which seat this member holds, so that a rollout moves each entity once.
//!
//! A newcomer begins by *waiting*. If no host is likely to go, the newcomer takes a fresh seat at once. Otherwise it
//! waits until its pod is Ready, and inherits the seat of the next host that goes. If no host goes within 30 s, as with
//! a canary, it takes a fresh seat after all.
//!
//! A host whose pod is terminating *lingers*: it keeps its seat until a successor has taken the seat. The host gives the
//! seat up if no successor is on its way, or if its time is up.
//!
//! Two members may take the same seat. [`Member::seat_rank`] says which of them owns the seat's identities, and the other
//! member waits again. Safety does not depend on anything in this file, because claims carry the seats.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{Member, MemberKey, Pod, Record, Revision, Seat, SeatStage, Status, Topology};

/// How long a newcomer that is up waits for a host to go.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A newcomer takes a seat once its choice has stood for this long. Pods become Ready and are deleted in batches, and
/// newcomers that have seen the whole batch choose different seats.
const SETTLING: Duration = Duration::from_millis(100);
/// The longest that a host lingers. It also leaves half of its grace period for its actors to stop.
const LONGEST_LINGER: Duration = Duration::from_secs(20);
/// A Deployment creates the new pods and deletes the old pods at about the same time. So a lingering host waits this long
/// before it looks for new pods.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const NEXT_LOOK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Seating {
    /// The seats that peers have held since this member began to wait.
    seen: BTreeSet<MemberKey>,
    /// The seat that a newcomer has chosen, and when it takes that seat.
    choice: Option<(MemberKey, Instant)>,
    /// When a newcomer stops waiting, or a host stops lingering.
    deadline: Option<Instant>,
    /// When a lingering host has to look for a successor among the pods that are not members yet.
    next_look: Option<Instant>,
}

/// The members that share a kind of entity with this member, and have a seat in their records.
struct Peers<'a> {
    me: &'a Member,
    all: Vec<(&'a Member, Seat)>,
}

impl Seating {
    /// Updates the seat in this member's `record`, and returns whether the seat has changed. `grace_left` is what remains
    /// of a terminating pod's grace period. Call this after each change of the view, and at the
    /// [`next_deadline`](Self::next_deadline).
    pub fn review(
        &mut self,
        record: &mut Record,
        topology: &Topology,
        grace_left: Duration,
        now: Instant,
    ) -> bool {
        let (Some(seat), Some(me)) = (record.seat, topology.member(&record.id)) else {
            // A deadline that has passed would wake the caller again and again.
            *self = Self::default();
            return false;
        };
        let peers = Peers::of(me, topology);
        let next: Option<Seat> = match (seat.stage, me.status() == Status::Leaving) {
            (SeatStage::Waiting, false) => self.choose(&peers, now),
            (SeatStage::Held, false) => {
                peers.outrank_me_in(seat.number).then(|| Seat::fresh(me.id(), SeatStage::Waiting))
            }
            (SeatStage::Held, true) if self.lingers(seat, &peers, grace_left, now) => None,
            (SeatStage::Held | SeatStage::Waiting, true) => Some(Seat { stage: SeatStage::GivenUp, ..seat }),
            (SeatStage::GivenUp, _) => None,
        };
        if next.is_some() {
            record.seat = next;
            *self = Self::default();
        }
        next.is_some()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.choice.map(|(_, time)| time).or(self.deadline)
    }

    /// When to list the pods of other revisions, and to call [`looked`](Self::looked).
    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// Takes the pods that a list has given, or no pods if the list failed. `revision` is this member's.
    pub fn looked(&mut self, revision: &Revision, pods: &[Pod], now: Instant) {
        let is_coming = |pod: &Pod| {
            let seat: Option<Seat> = pod.decode_record().ok().and_then(|record| record.seat);
            pod.revision
                .as_ref()
                .is_some_and(|it| it.workload == revision.workload && it.hash != revision.hash)
                && pod.grace_ends.is_none()
                && matches!(&*pod.phase, "Pending" | "Running")
                && seat.is_none_or(|seat| seat.stage == SeatStage::Waiting)
        };
        // A newcomer may have joined while the list was under way.
        if self.next_look.is_none() {
            return;
        }
        self.next_look = Some(now + NEXT_LOOK);
        if !pods.iter().any(is_coming) {
            self.deadline = Some(now);
        }
    }

    /// The seat that a waiting member takes now.
    fn choose(&mut self, peers: &Peers<'_>, now: Instant) -> Option<Seat> {
        let me: &Member = peers.me;
        let fresh = Seat::fresh(me.id(), SeatStage::Held);
        let last_choice: Option<(MemberKey, Instant)> = self.choice.take();
        let to_be_replaced: usize = peers.count_to_be_replaced();
        let mut open: Vec<MemberKey> = peers.lingering().collect();
        if to_be_replaced + open.len() > 0 {
            let had_seats = peers.all.iter().filter(|(_, seat)| seat.stage != SeatStage::Waiting);
            self.seen.extend(had_seats.map(|(_, seat)| seat.number));
        }
        open.extend(self.seen.iter().filter(|number| !peers.hold(**number)));
        if to_be_replaced + open.len() == 0 {
            return Some(fresh);
        }
        if me.status() != Status::Up {
            self.deadline = None;
            return None;
        }
        // The newcomers take the open seats in order of rank, so they rarely choose the same seat.
        let is_ahead = |peer: &&Member| peer.status() == Status::Up && peer.seat_rank() < me.seat_rank();
        let ahead: usize = peers.waiting().filter(is_ahead).count();
        let is_surplus: bool = ahead >= open.len() + to_be_replaced;
        let has_waited: bool = *self.deadline.get_or_insert(now + LONGEST_WAIT) <= now;
        let number: MemberKey =
            open.get(ahead).copied().or((is_surplus || has_waited).then_some(fresh.number))?;
        let (_, time) = *self
            .choice
            .insert(last_choice.filter(|(last, _)| *last == number).unwrap_or((number, now + SETTLING)));
        (time <= now).then_some(Seat { number, ..fresh })
    }

    /// Whether a host whose pod is terminating keeps its seat.
    fn lingers(&mut self, seat: Seat, peers: &Peers<'_>, grace_left: Duration, now: Instant) -> bool {
        // A second deletion can shorten the grace period.
        let latest: Instant = now + LONGEST_LINGER.min(grace_left / 2);
        let deadline: Instant =
            *self.deadline.insert(self.deadline.map_or(latest, |known| known.min(latest)));
        let has_successor_in_view: bool = peers.waiting().next().is_some();
        self.next_look = (!has_successor_in_view).then(|| self.next_look.unwrap_or(now + FIRST_LOOK));
        now < deadline && peers.me.is_lingering() && !peers.outrank_me_in(seat.number)
    }
}

impl<'a> Peers<'a> {
    fn of(me: &'a Member, topology: &'a Topology) -> Self {
        let shares_kind = |peer: &&Member| {
            peer.id() != me.id() && peer.entity_kinds().any(|kind| me.entity_kinds().any(|own| own == kind))
        };
        let with_seat = |peer: &'a Member| Some((peer, peer.seat()?));
        Self { me, all: topology.members().filter(shares_kind).filter_map(with_seat).collect() }
    }

    /// The peers that hold a seat, and are not about to go.
    fn seated(&self) -> impl Iterator<Item = (&'a Member, Seat)> {
        let is_seated = |(peer, seat): &(&Member, Seat)| {
            seat.stage == SeatStage::Held && peer.status() != Status::Leaving
        };
        self.all.iter().copied().filter(is_seated)
    }

    fn waiting(&self) -> impl Iterator<Item = &'a Member> {
        let is_waiting = |(peer, seat): &&(&Member, Seat)| {
            seat.stage == SeatStage::Waiting && !matches!(peer.status(), Status::Leaving | Status::Down)
        };
        self.all.iter().filter(is_waiting).map(|(peer, _)| *peer)
    }

    /// The seats whose holders wait for a successor.
    fn lingering(&self) -> impl Iterator<Item = MemberKey> {
        let lingering = self.all.iter().filter(|(peer, _)| peer.is_lingering()).map(|(_, seat)| seat.number);
        lingering.filter(|number| self.seated().all(|(_, seat)| seat.number != *number))
    }

    /// Whether a peer holds the seat, or lingers in the seat.
    fn hold(&self, number: MemberKey) -> bool {
        self.all.iter().any(|(peer, seat)| {
            seat.number == number
                && seat.stage == SeatStage::Held
                && (peer.status() != Status::Leaving || peer.is_lingering())
        })
    }

    fn outrank_me_in(&self, number: MemberKey) -> bool {
        self.seated().any(|(peer, seat)| seat.number == number && peer.seat_rank() < self.me.seat_rank())
    }

    /// How many hosts a rollout to this member's revision is likely to replace. Hosts of another workload count only
    /// until this revision has a host. From then on they are a canary, or the hosts beside a canary.
    fn count_to_be_replaced(&self) -> usize {
        let Some(own) = self.me.revision() else { return 0 };
        let revisions = || self.seated().filter_map(|(peer, _)| peer.revision());
        let is_first: bool = revisions().all(|revision| revision != own);
        revisions().filter(|it| it.hash != own.hash && (is_first || it.workload == own.workload)).count()
    }
}
