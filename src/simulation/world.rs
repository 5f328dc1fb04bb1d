//! The members, the paths between them, and the queue of events.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    ENTITIES, FAILOVER, FASTEST_CLOCK, KINDS, MILLISECOND, NAMESPACES, SECOND, SLOWEST_CLOCK, Time,
    api::{Api, ApiFault, date},
    broken::BrokenRule,
    callers::Workload,
    candidate::{Candidate, NAME},
    catalog::Host,
    event::{Event, Undo},
    exceptions::Facts,
    ledger::Ledger,
    network::Path,
    process::Process,
    terms::Terms,
};
use crate::{
    membership::{ClockLimit, MemberKey, PROTOCOL, Readiness, Record, Registration, Seating, View},
    mesh::reachability::Reachability,
    ownership::{
        Timing,
        control::PodName,
        first_standing,
        machine::{Ownership, Role, Situation},
    },
    runtime::Condition,
};

pub const TICK: Time = 250 * MILLISECOND;

/// Whether a member hosts each of the `KINDS`, and then whether it is a candidate for the singleton.
pub type Roles = [bool; KINDS.len() + 1];

pub const EVERYTHING: Roles = [true; _];
/// The roles of a front end.
pub const NOTHING: Roles = [false; _];

/// What kind of member to start.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub node: usize,
    pub hosts: Roles,
    /// The member has the previous protocol.
    pub is_older: bool,
    pub failover: Time,
    pub api_outage_limit: Option<Time>,
}

impl Spec {
    /// A host with the present protocol and the default settings.
    pub fn host_on(node: usize) -> Self {
        Self { node, hosts: EVERYTHING, is_older: false, failover: FAILOVER, api_outage_limit: None }
    }
}

pub struct World {
    pub now: Time,
    pub random: Rng,
    pub api: Api,
    pub processes: Vec<Process>,
    pub ids: Vec<String>,
    /// Indexed by sender, and then by receiver.
    pub paths: Vec<Vec<Path>>,
    /// How many links have been opened, and how many questions have been sent over links.
    pub links: u64,
    pub questions: u64,
    /// The name of each entity.
    pub names: [Arc<str>; ENTITIES],
    /// Over how many of the `NAMESPACES` the pods are spread.
    pub namespaces: usize,
    /// The longest time that a frame takes if no packet is lost.
    pub latency: Time,
    /// If not 0, members take their inputs in batches this far apart, as a busy actor does.
    pub batch: Time,
    /// Whether pods have readiness probes.
    pub probes: bool,
    pub workload: Workload,
    /// Whether new casts are sent.
    pub has_senders: bool,
    /// The `stop_timeout` of all kinds, if the application has set one.
    pub stop_timeout: Option<Duration>,
    /// The time that a leave gives the actors.
    pub leave_time: Duration,
    /// Nothing fails in this world, so no cast may be lost and no actor may be killed.
    pub is_graceful: bool,
    /// Whether sleeping lifecycles are asked at each tick if they have missed a wake-up. Asking wakes them, so only half
    /// of the seeds do that.
    pub checks_sleepers: bool,
    /// Whether faults are aimed at the moments of reads and writes.
    pub ambushes: bool,
    /// The rule that all members break, to show that the checker notices.
    pub broken: Option<BrokenRule>,
    /// Whether the test sends messages that a member has to refuse.
    pub has_forgeries: bool,
    /// Whether a listener refuses a dialer whose key it cannot find, as the real mesh does. A test turns this off to show
    /// that a rule of ownership holds without the mesh's help.
    pub checks_keys: bool,
    pub undo: Vec<(Time, Undo)>,
    /// The sides of partitions. Each is a group of members that is also cut off from any newcomer, until the given
    /// time.
    pub islands: Vec<(Vec<usize>, Time)>,
    /// If set, all actors are durable.
    pub store: Option<super::store::Store>,
    /// If set, pods have revisions. The choices that concern seats come from this generator, and all others from `random`.
    pub seats: Option<Rng>,
    pub ledger: Ledger,
    /// Prints what happens.
    pub verbose: bool,
    pub salt: u64,
    epoch: Instant,
    queue: BinaryHeap<Reverse<(Time, u64, usize)>>,
    events: Vec<Option<(usize, Event)>>,
    free: Vec<usize>,
    sequence: u64,
    /// How many changes of the API server's history the watches have been woken for.
    announced: usize,
    announced_leases: usize,
}

impl World {
    pub fn new(seed: u64) -> Self {
        // The library's own jitter and salts come from this thread's generator.
        fastrand::seed(seed);
        let mut random = Rng::with_seed(seed);
        let salt: u64 = random.u64(..);
        Self {
            now: 0,
            store: None,
            seats: None,
            api: Api::default(),
            processes: Vec::new(),
            ids: Vec::new(),
            paths: Vec::new(),
            links: 0,
            questions: 0,
            names: std::array::from_fn(|identity| format!("{salt}-{identity}").into()),
            namespaces: 1,
            latency: random.choice([1, 5, 40]).unwrap() * MILLISECOND,
            batch: 0,
            probes: random.bool(),
            workload: Workload::Calm,
            has_senders: true,
            stop_timeout: None,
            leave_time: Duration::from_secs(27),
            is_graceful: false,
            checks_sleepers: random.bool(),
            ambushes: false,
            broken: None,
            has_forgeries: false,
            checks_keys: true,
            undo: Vec::new(),
            islands: Vec::new(),
            ledger: Ledger::default(),
            verbose: std::env::var_os("VERBOSE").is_some(),
            salt,
            random,
            epoch: Instant::now(),
            queue: BinaryHeap::new(),
            events: Vec::new(),
            free: Vec::new(),
            sequence: 0,
            announced: 0,
            announced_leases: 0,
        }
    }

    pub fn log(&self, what: impl FnOnce() -> String) {
        if self.verbose {
            println!("{:9.3} {}", self.now as f64 / 1e6, what());
        }
    }

    pub fn breaks(&self, rule: BrokenRule) -> bool {
        self.broken == Some(rule)
    }

    /// What the member's own clock shows.
    pub fn clock(&self, member: usize) -> Instant {
        self.processes[member].clock(self.now)
    }

    pub fn condition(&self, member: usize) -> Condition {
        self.processes[member].machine.condition(self.clock(member))
    }

    /// Most members host everything, some host nothing, and the others host a random choice.
    pub fn random_roles(&mut self) -> Roles {
        match self.random.u8(..6) {
            0 => NOTHING,
            1 | 2 => std::array::from_fn(|_| self.random.bool()),
            _ => EVERYTHING,
        }
    }

    pub fn alive(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|index| self.processes[*index].alive).collect()
    }

    /// Starts a member, which lists and then writes its record.
    pub fn join(&mut self, spec: Spec) -> usize {
        let index = self.processes.len();
        let rate = SLOWEST_CLOCK + (FASTEST_CLOCK - SLOWEST_CLOCK) * self.random.f64();
        let id = format!("m{index:02}");
        let namespace: usize = self.random.usize(..self.namespaces);
        let now = self.epoch + Duration::from_micros((self.now as f64 * rate) as u64);
        let hosted: Vec<usize> = (0..KINDS.len()).filter(|kind| spec.hosts[*kind]).collect();
        let kinds: Vec<&'static str> = hosted.iter().map(|kind| KINDS[*kind]).collect();
        let started = date(self.now);
        let mut record =
            Record::new(id.clone(), 1, kinds.iter().map(|kind| (*kind).into()).collect(), started);
        record.protocol = Some(if spec.is_older { PROTOCOL - 1 } else { PROTOCOL });
        record.standing = Some(first_standing());
        let singleton = Registration {
            kind: NAME.into(),
            role: "singleton".into(),
            durable: false,
            options: Default::default(),
        };
        record.registered.extend(spec.hosts[KINDS.len()].then_some(singleton));
        record.was_ready = !self.probes && !spec.is_older;
        let revision = if spec.is_older { None } else { self.describe_placement(&mut record) };
        let pod =
            PodName { namespace: NAMESPACES[namespace].into(), name: id.clone(), uid: id.clone(), started };
        let timing = Timing {
            failover: Duration::from_micros(spec.failover),
            api_outage_limit: spec.api_outage_limit.map(Duration::from_micros),
        };
        let api_outage_limit =
            timing.api_outage_limit.filter(|_| !self.breaks(BrokenRule::TheOutageLimitIsIgnored));
        let role = Role {
            id: id.clone(),
            pod: pod.clone(),
            kinds,
            runs_actors: spec.hosts != NOTHING,
            timing: Timing { api_outage_limit, ..timing },
            time_of_day: Duration::from_micros(self.now),
        };
        self.log(|| format!("{id} ({:?}) joins in {}: {spec:?}", MemberKey::of(&id), pod.namespace));
        let machine = Box::new(Ownership::new(role, now));
        machine.tokens.set_limit(ClockLimit::at(started));
        let mut host = Host::new(hosted, machine.tokens.clone(), now);
        host.can_lapse = !self.breaks(BrokenRule::LeasesDoNotRunOut);
        host.relays_changes = !self.breaks(BrokenRule::ChangesWakeNobody);
        if self.breaks(BrokenRule::ActorsOutliveTheLease) {
            host.overrun = Duration::from_secs(2);
        }
        self.processes.push(Process {
            id: id.clone(),
            pod,
            node: spec.node,
            hosts: spec.hosts,
            is_older: spec.is_older,
            timing,
            machine,
            host,
            situation: Situation::default(),
            told: None,
            candidate: spec.hosts[KINDS.len()].then(|| Candidate::new(&id, now)),
            terms: Terms::default(),
            callers: Default::default(),
            alive: true,
            is_leaving: false,
            stop_by: None,
            has_killed_actors: false,
            epoch: self.epoch,
            rate,
            paused_until: 0,
            deferred: Vec::new(),
            timer: None,
            reachability: Reachability::new(now),
            awaited: BTreeMap::new(),
            has_seen_itself: false,
            view: View::new(None),
            watches: Default::default(),
            lists: 0,
            cached_lease: self.api.lease.clone(),
            api_fault: None,
            lag: (0, 0),
            writing: None,
            unprobed: false,
            fails_probe: false,
            wrong_secret: false,
            probe_differs: None,
            readiness: Readiness::default(),
            seating: Seating::default(),
        });
        self.ids.push(id);
        self.ledger.members.push(Facts::default());
        self.paths.iter_mut().for_each(|paths| paths.push(Path::default()));
        self.paths.push((0..=index).map(|_| Path::default()).collect());
        for namespace in 0..self.namespaces {
            self.reply(index, self.list(namespace));
        }
        self.api.create(index, namespace, spec.node, !self.probes, revision, record);
        let phase = self.random.u64(..TICK);
        self.schedule(self.now + phase, index, Event::Tick);
        self.schedule(self.now, index, Event::TendLinks(now));
        index
    }

    pub fn schedule_some(&mut self, at: Option<Time>, process: usize, event: Event) {
        if let Some(at) = at {
            self.schedule(at, process, event);
        }
    }

    pub fn schedule(&mut self, at: Time, process: usize, event: Event) {
        let place = self.free.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[place] = Some((process, event));
        self.sequence += 1;
        self.queue.push(Reverse((at, self.sequence, place)));
    }

    /// Runs the world for `time`. `each_tick` sees the world four times a second, and returns whether to go on.
    pub fn run(&mut self, time: Time, mut each_tick: impl FnMut(&mut Self) -> bool) {
        let end = self.now + time;
        while self.now < end {
            let until = end.min((self.now / TICK + 1) * TICK);
            self.announce();
            while let Some(&Reverse((at, _, place))) = self.queue.peek().filter(|next| next.0.0 <= until) {
                self.queue.pop();
                self.free.push(place);
                let (process, event) = self.events[place].take().unwrap();
                self.now = self.now.max(at);
                self.handle(process, event);
                self.announce();
            }
            self.now = until;
            if until.is_multiple_of(TICK) {
                self.undo_faults();
                self.note_facts();
                if self.random.u8(..4) < if self.workload == Workload::Calm { 1 } else { 2 } {
                    self.send_burst();
                }
                self.probe();
                self.record_readiness();
                if !each_tick(self) {
                    return;
                }
            }
        }
    }

    pub fn wait(&mut self, time: Time) {
        self.run(time, |_| true);
    }

    fn announce(&mut self) {
        if self.announced < self.api.history.len() {
            for namespace in 0..self.namespaces {
                if self.api.history[self.announced..].iter().any(|change| change.namespace == namespace) {
                    self.alive().into_iter().for_each(|index| self.wake_watch(index, namespace));
                }
            }
            self.announced = self.api.history.len();
        }
        if self.announced_leases < self.api.lease_history.len() {
            self.announced_leases = self.api.lease_history.len();
            self.alive().into_iter().for_each(|index| self.wake_lease_watch(index));
        }
    }

    pub fn wake_watch(&mut self, index: usize, namespace: usize) {
        let at: Time = self.watch_arrival(index);
        self.schedule(at, index, Event::Watch { namespace, position: self.api.history.len() });
    }

    pub fn wake_lease_watch(&mut self, index: usize) {
        let at: Time = self.watch_arrival(index);
        self.schedule(at, index, Event::LeaseWatch(self.api.lease_history.len()));
    }

    /// When a change that happens now comes out of one of the member's watches.
    fn watch_arrival(&mut self, index: usize) -> Time {
        let longest = match self.processes[index].api_fault {
            Some(ApiFault::Slow(time)) => time,
            _ => 30 * MILLISECOND,
        };
        self.now + self.random.u64(..longest)
    }

    pub fn api_fault(&self, index: usize) -> Option<ApiFault> {
        (self.api.outages > 0).then_some(ApiFault::Refused).or(self.processes[index].api_fault)
    }

    pub fn can_write(&self, index: usize) -> bool {
        matches!(
            self.api_fault(index),
            None | Some(ApiFault::Slow(_) | ApiFault::SlowWrites(_) | ApiFault::SecondTry(_))
        )
    }

    /// The registrars' writes about readiness and seats.
    fn record_readiness(&mut self) {
        for index in 0..self.processes.len() {
            let can_write = self.can_write(index);
            let process = &mut self.processes[index];
            let is_registering =
                process.is_running(self.now) && process.stop_by.is_none() && !process.is_older;
            let Some(record) = self.api.record(index).filter(|_| is_registering && can_write) else {
                continue;
            };
            let mut record: Record = record.clone();
            let now = process.clock(self.now);
            if process.readiness.review(&mut record, process.view.topology(), now)
                | self.review_seat(index, &mut record)
            {
                self.api.change(index, |_, stored| *stored = Some(record));
            }
        }
    }

    /// The kubelets' readiness probes.
    fn probe(&mut self) {
        for index in 0..self.processes.len() {
            let process = &mut self.processes[index];
            let ready = !process.fails_probe && (!self.probes || process.is_ready(self.now));
            let differs = self.api.pod(index).is_some_and(|pod| pod.ready != ready);
            let reported = process.alive && !process.unprobed && self.api.outages == 0;
            process.probe_differs = (differs && reported).then(|| process.probe_differs.unwrap_or(self.now));
            // A pod becomes Ready at the first probe that passes, and not Ready at the third probe that fails.
            if process
                .probe_differs
                .is_some_and(|since| since + if ready { SECOND / 2 } else { 4 * SECOND } <= self.now)
            {
                self.log(|| format!("m{index:02} is reported ready: {ready}"));
                self.api.set_ready(index, ready);
            }
        }
    }
}
