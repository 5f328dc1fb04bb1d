use std::time::Duration;

use proptest::prelude::*;
use tokio::time::Instant;

use super::*;
use crate::{
    membership::{
        PROTOCOL, Profiles, View,
        tests::{at, pod, record, seeded},
    },
    ownership::{Timing, token::Tokens},
    placement::{Host, Name},
};

const AN_HOUR: Duration = Duration::from_secs(3600);

/// Members "0" to "2", of which those whose bit is set in `up` are Ready.
fn topology(members: usize, up: u8) -> Topology {
    let mut view = View::new(None);
    for index in 0..members {
        let mut record = record(&index.to_string());
        record.protocol = Some(PROTOCOL);
        let mut pod = pod(&index.to_string(), &record);
        pod.ready = up >> index & 1 == 1;
        view.put(&"ns".into(), &pod, at(200.0));
    }
    view.settle();
    view.topology().clone()
}

fn cart(identity: &str) -> Name<'_> {
    Name { kind: "cart", identity }
}

fn identity_of(owner: &str) -> String {
    (0..).map(|n| n.to_string()).find(|n| topology(3, 0b111).owner("cart", n).unwrap().id() == owner).unwrap()
}

fn member_key(index: usize) -> MemberKey {
    MemberKey::of(&index.to_string())
}

/// One member's claims. Its peers run nothing unless a test says so.
struct Rig {
    claims: Claims,
    peers: Peers,
}

impl Rig {
    fn new(index: usize) -> Self {
        Self { claims: Claims::new("cart", member_key(index)), peers: Peers::default() }
    }

    fn observe(&mut self, topology: &Topology, active: bool, now: Instant) -> Option<u64> {
        self.peers.observe(
            self.claims.me,
            &["cart"],
            topology,
            &Profiles::default(),
            &Tokens::default(),
            now,
        );
        self.claims.observe(topology);
        self.claims.settle(active)
    }

    fn peer(&mut self, index: usize, now: Instant) -> &mut Peer {
        self.peers.entry(member_key(index), &index.to_string(), now)
    }

    /// Links a peer that has a run, and hears all that we will claim.
    fn link(&mut self, index: usize, now: Instant) {
        let peer = self.peer(index, now);
        (peer.unlinked, peer.run) = (None, 1);
        self.claims.heard_by(member_key(index), u64::MAX);
    }

    fn may_start(&mut self, identity: &str, now: Instant) -> bool {
        self.peers.review(true, Timing::default(), now);
        self.claims.review();
        self.claims.snapshot(&self.peers).holders(cart(identity)).is_some_and(|holders| holders.is_empty())
    }
}

#[test]
fn a_lost_host_is_waited_for_until_it_is_known_to_have_stopped_however_long_that_takes() {
    let (now, identity, mut rig) = (Instant::now(), identity_of("0"), Rig::new(0));
    rig.observe(&topology(3, 0b111), true, now);
    rig.link(1, now);
    rig.peer(2, now).run = 1;
    assert!(!rig.may_start(&identity, now + AN_HOUR));
    rig.peers.stop(member_key(2), 1, 0, &Tokens::default());
    assert!(rig.may_start(&identity, now + AN_HOUR));
}

#[test]
fn a_removed_peers_claim_counts_until_that_peer_is_known_to_have_stopped() {
    let (now, identity, mut rig) = (Instant::now(), identity_of("1"), Rig::new(0));
    rig.observe(&topology(2, 0b11), true, now);
    rig.link(1, now);
    let layout = rig.claims.layout.clone();
    let regions = vec![Region { owner: member_key(1).0, layout: layout.clone() }];
    rig.claims.claimed_by(member_key(1), 1, Claim { layout, regions, stopping: 0 });
    rig.peer(1, now).unlinked = Some(now);
    rig.observe(&topology(1, 0b1), true, now);
    assert!(!rig.may_start(&identity, now + AN_HOUR));
    rig.peers.stop(member_key(1), u64::MAX, 0, &Tokens::default());
    assert!(rig.may_start(&identity, now + AN_HOUR));
}

#[test]
fn an_identity_that_a_peer_gives_to_an_unknown_host_is_not_started() {
    let (now, mut rig) = (Instant::now(), Rig::new(0));
    rig.link(1, now);
    rig.observe(&topology(2, 0b01), true, now);
    let hosts =
        [0, 2].map(|index| Host { member: member_key(index).0, seat: member_key(index).0, kept: None });
    rig.claims.claimed_by(member_key(1), 1, Claim { layout: Layout::new(hosts, None), ..Claim::default() });
    assert!(rig.may_start(&identity_of("0"), now) && !rig.may_start(&identity_of("2"), now));
}

#[test]
fn once_all_agree_a_start_looks_at_no_peer() {
    let (now, mut rig) = (Instant::now(), Rig::new(0));
    rig.observe(&topology(3, 0b111), true, now);
    for peer in [1, 2] {
        let layout = rig.claims.layout.clone();
        rig.link(peer, now);
        rig.claims.claimed_by(
            member_key(peer),
            1,
            Claim {
                layout: layout.clone(),
                regions: vec![Region { owner: member_key(peer).0, layout }],
                stopping: 0,
            },
        );
    }
    assert!(rig.claims.snapshot(&rig.peers).rivals.is_empty());
}

#[test]
fn a_change_to_a_claim_that_we_lack_is_not_taken() {
    let (mut rig, change) = (Rig::new(0), Change::between(&Claim::default(), &Claim::default()));
    assert_eq!(rig.claims.changed_by(member_key(1), 1, &change), None);
    rig.claims.claimed_by(member_key(1), 3, Claim::default());
    assert_eq!(
        [0, 3, 5, 4].map(|number| rig.claims.changed_by(member_key(1), number, &change)),
        [None, None, None, Some(())]
    );
}

enum Message {
    /// With the sender's run.
    Claim(u64, u64, Claim),
    Change(u64, u64, Change),
    Heard(u64),
    /// With the tenure of the member that asks.
    Release(u64),
    Released(u64),
}

#[derive(Clone, Copy, PartialEq)]
enum Entity {
    Absent,
    Running,
    Stopping,
}

/// Three members and one identity.
struct Trio {
    identity: String,
    now: Instant,
    views: Vec<Topology>,
    rigs: [Rig; 3],
    view: [usize; 3],
    entity: [Entity; 3],
    /// It changes whenever a member does not own the identity. With it, who has released the identity since.
    tenure: [(u64, Vec<usize>); 3],
    run: [u64; 3],
    /// When each last had a link.
    linked: [Instant; 3],
    /// By sender and receiver. `None` where there is no link.
    wires: [[Option<VecDeque<Message>>; 3]; 3],
}

impl Trio {
    fn new(number: u64) -> Self {
        let (now, views) = (Instant::now(), (0..8).map(|up| topology(3, up)).collect());
        let (rigs, entity, wires) = ([0, 1, 2].map(Rig::new), [Entity::Absent; 3], Default::default());
        let mut trio = Self {
            identity: number.to_string(),
            now,
            views,
            rigs,
            view: [7; 3],
            entity,
            tenure: Default::default(),
            run: [1; 3],
            linked: [now; 3],
            wires,
        };
        for (me, other) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
            trio.rigs[me].peer(other, now).run = 1;
            trio.link(me, other);
        }
        trio
    }

    fn link(&mut self, me: usize, other: usize) {
        if me != other && self.wires[me][other].is_none() {
            for (from, to) in [(me, other), (other, me)] {
                let rig = &mut self.rigs[from];
                rig.peer(to, self.now).unlinked = None;
                rig.claims.linked(member_key(to));
                let claim = Message::Claim(self.run[from], rig.claims.number, rig.claims.claim.clone());
                self.wires[from][to] = Some([claim].into());
            }
        }
    }

    fn cut(&mut self, me: usize, other: usize) {
        for (from, to) in [(me, other), (other, me)].into_iter().filter(|_| me != other) {
            (self.wires[from][to], self.rigs[from].peer(to, self.now).unlinked) = (None, Some(self.now));
        }
    }

    /// A second passes. A member that has had no link for a lease ends its run, and begins the next. The
    /// others learn of the end, and of the next run only from its claims.
    fn tick(&mut self) {
        self.now += Duration::from_secs(1);
        for me in 0..3 {
            if self.wires[me].iter().any(Option::is_some) {
                self.linked[me] = self.now;
            } else if self.linked[me] + Timing::default().lease() <= self.now {
                self.rigs[me].claims.settle(false);
                self.rigs[me].claims.held.clear();
                self.tenure[me] = (self.tenure[me].0 + 1, Vec::new());
                (self.entity[me], self.run[me], self.linked[me]) =
                    (Entity::Absent, self.run[me] + 1, self.now);
                for other in (0..3).filter(|other| *other != me) {
                    // Of two runs, the later one's member sees the earlier.
                    self.rigs[me].peer(other, self.now).run = self.run[other];
                    self.rigs[other].peers.stop(member_key(me), self.run[me] - 1, 0, &Tokens::default());
                }
            }
        }
    }

    fn deliver(&mut self, me: usize, from: usize) {
        match self.wires[from][me].as_mut().and_then(VecDeque::pop_front) {
            Some(Message::Claim(run, number, claim)) => {
                let peer = self.rigs[me].peer(from, self.now);
                peer.run = peer.run.max(run);
                self.rigs[me].claims.claimed_by(member_key(from), number, claim);
                self.wires[me][from].as_mut().unwrap().push_back(Message::Heard(number));
            }
            Some(Message::Change(run, number, change)) => {
                let peer = self.rigs[me].peer(from, self.now);
                peer.run = peer.run.max(run);
                self.rigs[me].claims.changed_by(member_key(from), number, &change).unwrap();
                self.wires[me][from].as_mut().unwrap().push_back(Message::Heard(number));
            }
            Some(Message::Heard(number)) => self.rigs[me].claims.heard_by(member_key(from), number),
            // An ask that has to wait is dropped here, and made again.
            Some(Message::Release(tenure)) if self.entity[me] == Entity::Absent => {
                self.wires[me][from].as_mut().unwrap().push_back(Message::Released(tenure));
            }
            Some(Message::Released(tenure)) if tenure == self.tenure[me].0 => self.tenure[me].1.push(from),
            _ => {}
        }
    }

    fn finish_stopping(&mut self, me: usize) {
        // Other entities can keep the region held for longer than this one.
        match self.entity[me] {
            Entity::Stopping => self.entity[me] = Entity::Absent,
            _ => self.rigs[me].claims.held.clear(),
        }
    }

    /// Returns how many members run the identity.
    fn advance(&mut self, me: usize) -> usize {
        let (rig, name, now) = (&mut self.rigs[me], cart(&self.identity), self.now);
        let ended = rig.observe(&self.views[self.view[me]], true, now);
        let snapshot = rig.claims.snapshot(&rig.peers);
        if let Some(epoch) = ended.filter(|_| self.entity[me] == Entity::Running && !snapshot.owns(name)) {
            rig.claims.hold(epoch);
            self.entity[me] = Entity::Stopping;
        }
        if let Some(change) = rig.claims.review() {
            let claim = || Message::Change(self.run[me], rig.claims.number, change.clone());
            self.wires[me].iter_mut().flatten().for_each(|wire| wire.push_back(claim()));
        }
        if !snapshot.owns(name) {
            self.tenure[me] = (self.tenure[me].0 + 1, Vec::new());
        }
        if let Some(holders) = snapshot.holders(name).filter(|_| self.entity[me] == Entity::Absent) {
            let (tenure, released) = &self.tenure[me];
            match holders.iter().map(|id| id.parse::<usize>().unwrap()).find(|it| !released.contains(it)) {
                Some(holder) => {
                    let wire = self.wires[me][holder].as_mut().filter(|wire| wire.is_empty());
                    wire.into_iter().for_each(|wire| wire.push_back(Message::Release(*tenure)));
                }
                None => self.entity[me] = Entity::Running,
            }
        }
        self.entity.iter().filter(|entity| **entity != Entity::Absent).count()
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 500, ..seeded() })]

    /// Views change at will, messages arrive late, links are lost, and an entity takes its time to stop.
    #[test]
    fn two_members_never_run_one_identity_and_one_does_in_the_end(
        number: u64,
        steps in prop::collection::vec((0..3usize, 0..3usize, 0..12u8, 0..8usize), 0..300),
    ) {
        let mut trio = Trio::new(number);
        for (me, other, action, view) in steps {
            match action {
                0 => trio.view[me] = view,
                1 => trio.finish_stopping(me),
                2 | 3 => trio.cut(me, other),
                4 => trio.link(me, other),
                5 | 6 => trio.tick(),
                _ => trio.deliver(me, other),
            }
            prop_assert!(trio.advance(me) <= 1);
        }
        trio.view = [7; 3];
        for step in 0..900 {
            let (me, other) = (step % 3, step / 3 % 3);
            trio.link(me, other);
            trio.deliver(me, other);
            trio.finish_stopping(me);
            prop_assert!(trio.advance(me) <= 1);
        }
        prop_assert_eq!(trio.entity.iter().filter(|entity| **entity == Entity::Running).count(), 1);
    }
}
