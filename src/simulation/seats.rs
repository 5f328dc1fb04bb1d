//! Seeds in which the pods have revisions. Seats are inherited, contested and given up, and the hosts disagree about
//! placement groups and about the identities that always run.

use std::time::Duration;

use fastrand::Rng;

use super::{
    ENTITIES, KINDS, api::date, for_each_seed, graceful::only_graceful_events, kind_of, many_faults,
    world::World,
};
use crate::{
    membership::{Pod, Record, Registration, Revision, Seat, SeatStage},
    placement::{Group, KeptKeys, KindPlacement, Name},
};

impl World {
    /// In a world with seats, gives a new member a revision, and perhaps groups and identities that always run.
    pub fn describe_placement(&mut self, record: &mut Record) -> Option<Revision> {
        let random: &mut Rng = self.seats.as_mut()?;
        let groups = [None, None, None, Some(None), Some(Some('-'))];
        let group: Option<Group> =
            random.choice(groups).unwrap().map(|up_to| Group { name: "g".into(), up_to });
        let keeps: bool = random.bool();
        for kind in &record.kinds {
            let role: String = "entity".into();
            record.registered.push(Registration {
                kind: kind.clone(),
                role,
                durable: false,
                options: [].into(),
            });
            let kept = (0..ENTITIES).filter(|it| KINDS[kind_of(*it)] == kind && keeps && random.bool());
            let kept =
                KeptKeys::new(kept.map(|it| Name { kind, identity: &self.names[it] }.key(group.as_ref())));
            record.placement.insert(kind.clone(), KindPlacement { group: group.clone(), kept });
        }
        let hash: &str =
            random.choice([None, Some("a"), Some("a"), Some("b"), Some("b"), Some("c")]).unwrap()?;
        record.seat = (!record.kinds.is_empty()).then(|| Seat::fresh(&record.id, SeatStage::Waiting));
        Some(Revision::new(hash.into(), ""))
    }

    /// The work of `provider/seat_keeper.rs`. Returns whether the member's `record` has changed.
    pub fn review_seat(&mut self, me: usize, record: &mut Record) -> bool {
        let (Some(before), Some(pod)) = (record.seat, self.api.pod(me)) else { return false };
        let now = self.clock(me);
        let grace_left: Duration = pod
            .grace_ends
            .map_or(Duration::MAX, |end| end.duration_since(date(self.now)).try_into().unwrap_or_default());
        let process = &mut self.processes[me];
        if process.seating.next_look().is_some_and(|time| time <= now) {
            let pods: Vec<Pod> = self.api.listed.values().map(|version| version.pod.clone()).collect();
            process.seating.looked(pod.revision.as_ref().unwrap(), &pods, now);
        }
        let topology = process.view.topology();
        process.seating.review(record, topology, grace_left, now);

        // Newcomers choose the same seat only in a narrow race, so some take a peer's seat for no reason.
        let random: &mut Rng = self.seats.as_mut().unwrap();
        if record.seat.is_some_and(|seat| seat.stage == SeatStage::Waiting) && random.u8(..24) == 0 {
            let held: Vec<Seat> = topology.members().filter_map(|peer| peer.seat()).collect();
            record.seat = random.choice(held).filter(|seat| seat.stage == SeatStage::Held).or(record.seat);
        }

        let after: Seat = record.seat.unwrap();
        let tally = &mut self.ledger.tally;
        match (before.stage, after.stage) {
            (SeatStage::Waiting, SeatStage::Held) => {
                tally.seats_inherited += u64::from(before.number != after.number)
            }
            (SeatStage::Held, SeatStage::Waiting) => tally.seats_lost_in_contests += 1,
            (SeatStage::Held, SeatStage::GivenUp) => tally.seats_given_up += 1,
            _ => {}
        }
        before != after
    }

    /// Whether the member's pod is terminating, and the member still has a seat to hand over.
    pub fn lingers(&self, member: usize) -> bool {
        let seat: Option<Seat> = self.api.record(member).and_then(|record| record.seat);
        self.processes[member].is_running(self.now)
            && self.can_write(member)
            && self.processes[member].stop_by.is_none()
            && seat.is_some_and(|seat| seat.stage == SeatStage::Held)
    }
}

pub fn many_faults_with_seats(world: &mut World, seed: u64) {
    world.seats = Some(Rng::with_seed(!seed));
    many_faults(world, seed);
}

#[test]
fn no_two_activations_overlap_while_seats_are_inherited_contested_and_given_up() {
    let (seeds, tally) = for_each_seed(60, many_faults_with_seats);
    if seeds >= 60 {
        let counts = [tally.seats_inherited, tally.seats_lost_in_contests, tally.seats_given_up];
        assert!(counts.iter().all(|count| *count > seeds / 8), "too little happened: {tally}");
    }
}

#[test]
fn nothing_is_lost_or_killed_while_seats_change_hands() {
    let (seeds, tally) = for_each_seed(24, |world, seed| {
        world.seats = Some(Rng::with_seed(!seed));
        only_graceful_events(world, seed);
    });
    assert!(seeds < 24 || tally.seats_inherited > seeds / 2, "too little happened: {tally}");
}

/// In this seed a member is evicted during its last term, which brings the deadline of its leave forward.
#[test]
fn a_last_term_learns_of_an_earlier_deadline() {
    many_faults_with_seats(&mut World::new(41725), 41725);
}

/// In this seed a member joins and is removed within one second, and its successor knows of it only from a briefing.
#[test]
fn a_briefing_passes_on_the_tokens_of_a_member_that_the_newcomer_never_saw() {
    many_faults_with_seats(&mut World::new(65878), 65878);
}
