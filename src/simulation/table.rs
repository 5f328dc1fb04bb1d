//! The table of outcomes in `docs/guarantees.md`, row by row, on a healthy cluster of any shape.

use super::{
    ENTITIES, MILLISECOND, SECOND, Time,
    api::ApiFault,
    event::Undo,
    faults::FOR_GOOD,
    process::WatchFault,
    world::{EVERYTHING, NOTHING, Spec, World},
};

pub const ROWS: u64 = 15;

/// For each identity, the member that runs it and the serial number of its activation.
pub type Placement = [(usize, u64); ENTITIES];

impl World {
    /// Starts a member on each of these nodes, and waits until all the members are ready. The first three members
    /// host the first kind, whatever `spec` says.
    pub fn deploy(&mut self, nodes: &[usize], spec: impl Fn(&mut Self, usize) -> Spec) {
        let longest = self.random.choice([1, SECOND / 10, SECOND]).unwrap();
        for (index, node) in nodes.iter().enumerate() {
            let mut spec = spec(self, *node);
            spec.hosts[0] |= index < 3;
            self.join(spec);
            let gap = self.random.u64(..longest);
            self.wait(gap);
        }
        let all_ready = |world: &Self| {
            (0..nodes.len()).all(|member| {
                world.api.pod(member).unwrap().ready && world.processes[member].is_ready(world.now)
            })
        };
        self.run(30 * SECOND, |world| !all_ready(world));
        assert!(all_ready(self), "the cluster never came up");
        self.wait(SECOND);
        let phase = self.random.u64(..SECOND);
        self.wait(phase);
    }

    /// Waits until every identity is served through every ready member. Panics if that takes longer than `limit`.
    pub fn served_within(&mut self, limit: Time) {
        let began = self.now;
        self.run(limit, |world| world.now < began + SECOND / 2 || world.unserved().is_some());
        if let Some(failure) = self.unserved() {
            panic!("at {}, {limit} after {began}, {failure}", self.now);
        }
    }

    pub fn placement(&self) -> Placement {
        std::array::from_fn(|identity| {
            let acting =
                |member: usize| Some((member, self.processes[member].acting(identity, self.now)?.serial));
            self.alive().into_iter().find_map(acting).expect("an identity is not running")
        })
    }

    /// Runs for `time`, and checks two things. The identities that were not on `victims` keep their activations, and
    /// are never suspended. From `limit` on, all identities are served.
    pub fn expect(&mut self, before: &Placement, victims: &[usize], limit: Time, time: Time) {
        let began = self.now;
        let check = |world: &mut Self| {
            for (identity, (host, serial)) in
                before.iter().enumerate().filter(|(_, it)| !victims.contains(&it.0))
            {
                let acting = world.processes[*host].acting(identity, world.now).map(|it| it.serial);
                assert_eq!(acting, Some(*serial), "at {}, {identity} on m{host:02} was touched", world.now);
            }
            let failure = (world.now - began >= limit).then(|| world.unserved()).flatten();
            assert_eq!(failure, None, "at {}, after {began}", world.now);
            true
        };
        if limit < time {
            self.run(limit, check);
            check(self);
        }
        self.run(began + time - self.now, check);
    }

    /// Checks that the entities of `victims`, and the singleton too, run elsewhere from `limit` on.
    fn expect_failover(&mut self, before: &Placement, victims: &[usize], limit: Time) {
        self.expect(before, victims, limit, limit);
        let host: Option<usize> = self.singleton_host().filter(|host| !victims.contains(host));
        assert!(host.is_some(), "at {}, the singleton has not failed over", self.now);
        self.expect(before, victims, 0, 3 * SECOND);
    }

    pub fn singleton_runs_within(&mut self, limit: Time) {
        self.run(limit, |world| world.singleton_host().is_none());
        assert!(self.singleton_host().is_some(), "at {}, the singleton does not run", self.now);
    }

    /// Freezes these members, kills them or cuts them off, with no word from Kubernetes.
    fn lose(&mut self, victims: &[usize]) {
        let way = self.random.u8(..4);
        for &victim in victims {
            self.processes[victim].unprobed = true;
            match way {
                0 => self.pause(victim, FOR_GOOD),
                1 | 2 => self.kill(victim, way == 1),
                _ => {}
            }
        }
        if way == 3 {
            self.cut_off(victims, FOR_GOOD);
        }
    }

    /// Adds a host and lets another member leave, three times. The member `spared` never leaves. `between` runs after
    /// each change.
    fn churn(&mut self, spared: usize, mut between: impl FnMut(&mut Self)) {
        for _ in 0..3 {
            let node = self.random.usize(..3);
            self.add(|_| Spec::host_on(node));
            between(self);
            let old = self
                .alive()
                .into_iter()
                .find(|member| *member != spared && self.processes[*member].stop_by.is_none());
            self.leave(old.unwrap());
            between(self);
        }
    }

    /// A cluster of this size comes up, is idle, replaces a member and loses a member. Returns how many control
    /// messages each link carried each way in an idle second, and how long the lost member's identities took to move.
    pub fn check_size(&mut self, count: usize) -> (f64, Time) {
        self.batch = 20 * MILLISECOND;
        self.latency = MILLISECOND;
        self.probes = false;
        for index in 0..count {
            self.join(Spec::host_on(index % count.div_ceil(5)));
        }
        self.run(30 * SECOND, |world| !world.processes.iter().all(|it| it.is_ready(world.now)));
        self.served_within(5 * SECOND);
        self.wait(3 * SECOND);

        let before = self.placement();
        let tally = self.ledger.tally;
        self.expect(&before, &[], 0, 7 * SECOND);
        let idle = self.ledger.tally;
        assert_eq!((idle.reads, idle.writes), (tally.reads, tally.writes), "an idle cluster made requests");

        self.join(Spec::host_on(0));
        self.wait(SECOND);
        self.leave(before[0].0);
        self.wait(SECOND);
        self.served_within(2 * SECOND);

        let victim = self.placement()[0].0;
        let began = self.now;
        self.processes[victim].unprobed = true;
        self.pause(victim, FOR_GOOD);
        self.served_within(5 * SECOND);
        ((idle.messages - tally.messages) as f64 / (7 * count * (count - 1)) as f64, self.now - began)
    }

    pub fn check_row(&mut self, row: u64) {
        let count = self.random.usize(3..=12);
        let node_count = self.random.usize(3..=count.min(5));
        let nodes: Vec<usize> = match row {
            2 => self.random.choice([&[0, 1][..], &[0, 0], &[0, 0, 1], &[1, 0, 0]]).unwrap().into(),
            _ => (0..count).map(|index| index % node_count).collect(),
        };
        self.namespaces = self.random.usize(1..=2);
        self.deploy(&nodes, |world, node| {
            let hosts = if world.processes.len() < 3 { EVERYTHING } else { world.random_roles() };
            Spec { hosts, ..Spec::host_on(node) }
        });
        self.singleton_runs_within(15 * SECOND);
        let before = self.placement();
        let all = self.alive();
        let victim = self.random.usize(..nodes.len().min(3));
        let writes = self.ledger.tally.writes;
        self.log(|| format!("row {row}, with the victim m{victim:02}"));
        match row {
            // A steady cluster writes nothing, and then one member or one node is lost.
            0 | 1 => {
                self.expect(&before, &[], 0, 3 * SECOND);
                assert_eq!(self.ledger.tally.writes, writes, "a steady cluster wrote");
                let victims = if row == 0 { vec![victim] } else { self.on_node_of(victim) };
                self.lose(&victims);
                self.expect_failover(&before, &victims, 5 * SECOND);
            }
            // One of two members, or two of three that share a node.
            2 => {
                let victims: Vec<usize> = match nodes.len() {
                    2 => vec![victim],
                    _ => all.into_iter().filter(|it| nodes[*it] == 0).collect(),
                };
                self.lose(&victims);
                self.expect_failover(&before, &victims, 5 * SECOND);
            }
            // A force delete, which the process may or may not learn of.
            3 => {
                match self.random.u8(..3) {
                    0 => self.break_api(victim, ApiFault::Silent, FOR_GOOD),
                    1 => self.lose(&[victim]),
                    _ => {}
                }
                self.force_delete(victim);
                self.expect_failover(&before, &[victim], 5 * SECOND);
            }
            // One member stalls again and again, or all do together.
            4 => {
                if self.random.bool() {
                    for _ in 0..5 {
                        let stall = self.random.u64(SECOND..2 * SECOND);
                        let gap = self.random.u64(SECOND / 5..SECOND);
                        self.pause(victim, stall);
                        self.expect(&before, &[], FOR_GOOD, stall + gap);
                    }
                } else {
                    for member in all {
                        let lag = self.random.u64(..SECOND / 2);
                        // Their kubelets stall too. A pod that stays not Ready gives up its identities.
                        self.processes[member].unprobed = true;
                        self.pause(member, 60 * SECOND + lag);
                    }
                    self.wait(62 * SECOND);
                }
                self.expect(&before, &[], 2 * SECOND, 6 * SECOND);
            }
            // A dead pod lingers while others join and leave.
            5 => {
                self.kill(victim, false);
                self.undo.push((self.now + self.random.u64(..30 * SECOND), Undo::NotReady(victim)));
                self.expect(&before, &[victim], 5 * SECOND, 6 * SECOND);
                self.churn(victim, |world| {
                    for _ in 0..3 {
                        world.wait(SECOND);
                        world.served_within(SECOND);
                    }
                });
            }
            // The API server is out, and perhaps a member dies.
            6 => {
                self.outage(14 * SECOND);
                let terms = self.ledger.tally.terms;
                self.expect(&before, &[], 0, 4 * SECOND);
                let victims = if self.random.bool() { vec![victim] } else { vec![] };
                self.lose(&victims);
                self.expect(&before, &victims, if victims.is_empty() { 0 } else { 15 * SECOND }, 17 * SECOND);
                self.singleton_runs_within(3 * SECOND);
                assert!(
                    !victims.is_empty() || self.ledger.tally.terms == terms,
                    "the outage has ended a term"
                );
            }
            // A member reaches the API server and no peer.
            7 => {
                self.partition(&[victim], FOR_GOOD);
                self.expect(&before, &[victim], 10 * SECOND, 14 * SECOND);
                assert!(!self.processes[victim].is_ready(self.now));
            }
            // A newcomer can link to nobody.
            8 => {
                let hosts = if self.random.bool() { EVERYTHING } else { NOTHING };
                let newcomer = self.join(Spec { hosts, ..Spec::host_on(0) });
                self.processes[newcomer].wrong_secret = true;
                for _ in 0..12 {
                    self.expect(&before, &[], 0, SECOND);
                    assert!(!self.processes[newcomer].is_ready(self.now));
                }
            }
            // One link is bad.
            9 => {
                let other = (victim + self.random.usize(1..all.len())) % all.len();
                let way = self.random.u8(..4);
                let both = vec![(victim, other), (other, victim)];
                match way {
                    0 => self.block(vec![(victim, other)], FOR_GOOD),
                    1 => self.block(both.clone(), FOR_GOOD),
                    2 => self.lose_packets(victim, other, 0.8, FOR_GOOD),
                    _ => self.block(both.clone(), 20 * SECOND),
                }
                self.expect(&before, &[victim, other], 10 * SECOND, 11 * SECOND);
                let settled = self.placement();
                if way == 3 {
                    self.expect(&settled, &[], 0, 29 * SECOND);
                    self.block(both, 20 * SECOND);
                }
                self.expect(&settled, &[], 0, 12 * SECOND);
            }
            // One member's view is stale while others join and leave.
            10 => {
                match self.random.u8(..4) {
                    0 => self.break_watch(victim, WatchFault::Silent, FOR_GOOD),
                    1 => self.break_watch(victim, WatchFault::StaleCache, FOR_GOOD),
                    2 => self.break_api(victim, ApiFault::Silent, FOR_GOOD),
                    _ => self.break_api(victim, ApiFault::Refused, FOR_GOOD),
                }
                let gap = self.random.choice([SECOND / 2, 3 * SECOND]).unwrap();
                self.churn(victim, |world| world.wait(gap));
                self.expect(
                    &before,
                    &self.alive().into_iter().chain(all).collect::<Vec<_>>(),
                    10 * SECOND - gap,
                    12 * SECOND,
                );
            }
            // A third of the members are lost at once, some with their witnesses.
            11 => {
                let mut victims = self.with_witnesses(victim);
                victims.sort_by_key(|it| *it != victim);
                victims.extend(all.iter().filter(|it| !victims.contains(it)).collect::<Vec<_>>());
                victims.truncate(all.len() / 3);
                let survives =
                    |member: &usize| !victims.contains(member) && self.processes[*member].hosts == EVERYTHING;
                if !all.iter().any(survives) {
                    victims.truncate(1);
                }
                self.lose(&victims);
                self.expect(&before, &victims, FOR_GOOD, 6 * SECOND);
                victims.iter().for_each(|victim| self.api.set_ready(*victim, false));
                self.expect(&before, &victims, 10 * SECOND, 11 * SECOND);
            }
            // A member or a node is lost while each write takes 1 s or 3 s.
            13 => {
                let write_time: Time = self.random.choice([SECOND, 3 * SECOND]).unwrap();
                all.into_iter()
                    .for_each(|member| self.break_api(member, ApiFault::SlowWrites(write_time), FOR_GOOD));
                let victims = if self.random.bool() { vec![victim] } else { self.on_node_of(victim) };
                self.lose(&victims);
                self.expect_failover(&before, &victims, 4 * SECOND + write_time);
            }
            // A member is lost, and each member's next request meets a silent connection or a 429.
            14 => {
                let delay: Time = self.random.choice([400 * MILLISECOND, SECOND]).unwrap();
                all.into_iter()
                    .for_each(|member| self.break_api(member, ApiFault::SecondTry(delay), FOR_GOOD));
                self.lose(&[victim]);
                self.expect_failover(&before, &[victim], 5 * SECOND);
            }
            // A crash that the kubelet reports.
            _ => {
                self.kill(victim, true);
                self.api.report_exit(victim, self.now);
                self.expect_failover(&before, &[victim], SECOND);
            }
        }
    }
}
