//! The members, the paths between them, and the queue of events.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    FAILOVER, KIND, MILLISECOND, SECOND, Time,
    api::{Api, ApiFault, date},
    broken::BrokenRule,
    event::{Event, Frame, Undo},
    ledger::Ledger,
    process::{Host, Process},
};
use crate::{
    membership::{PROTOCOL, Readiness, Record, View, placement},
    ownership::{
        Timing,
        control::PodName,
        first_standing,
        machine::{Ownership, Role, Situation},
    },
};

pub const TICK: Time = 250 * MILLISECOND;

/// One direction of the network between two members, and what the sender knows of the receiver.
#[derive(Default)]
pub struct Path {
    pub blocks: u32,
    pub loss: f64,
    /// The sender's end of the present link.
    pub link: Option<u64>,
    /// Frames that wait for the path to be unblocked.
    pub stalled: Vec<(u64, Frame)>,
    pub last_arrival: Time,
    pub silent_ticks: u8,
    /// When the receiver joined the sender's view, and when it left that view.
    pub joined: Option<Time>,
    pub left: Option<Time>,
    pub next_dial: Time,
    /// When the sender last answered a ping of the receiver with a promise.
    pub promised: Option<Time>,
    /// Since when the sender has been getting the receiver's frames with no long gap, and when it got the last frame.
    pub contact: Option<(Time, Time)>,
}

/// What kind of member to start.
#[derive(Clone, Copy)]
pub struct Spec {
    pub node: usize,
    pub hosts: bool,
    /// The member has the previous protocol.
    pub is_older: bool,
    pub failover: Time,
}

impl Spec {
    /// A host with the present protocol and the default settings.
    pub fn host_on(node: usize) -> Self {
        Self { node, hosts: true, is_older: false, failover: FAILOVER }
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
    pub links: u64,
    /// The longest time that a frame takes if no packet is lost.
    pub latency: Time,
    /// If not 0, members take their inputs in batches this far apart, as a busy actor does.
    pub batch: Time,
    /// Whether pods have readiness probes.
    pub probes: bool,
    /// Whether entities go idle, and so start again and again.
    pub idling: bool,
    /// Whether faults are aimed at the moments of reads and writes.
    pub ambushes: bool,
    /// The rule that all members break, to show that the checker notices.
    pub broken: Option<BrokenRule>,
    /// Whether the test sends messages that a member has to refuse.
    pub has_forgeries: bool,
    pub undo: Vec<(Time, Undo)>,
    /// The sides of partitions. Each is a group of members that is also cut off from any newcomer, until the given
    /// time.
    pub islands: Vec<(Vec<usize>, Time)>,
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
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            now: 0,
            api: Api::default(),
            processes: Vec::new(),
            ids: Vec::new(),
            paths: Vec::new(),
            links: 0,
            latency: random.choice([1, 5, 40]).unwrap() * MILLISECOND,
            batch: 0,
            probes: random.bool(),
            idling: false,
            ambushes: false,
            broken: None,
            has_forgeries: false,
            undo: Vec::new(),
            islands: Vec::new(),
            ledger: Ledger::default(),
            verbose: std::env::var_os("VERBOSE").is_some(),
            salt: random.u64(..),
            random,
            epoch: Instant::now(),
            queue: BinaryHeap::new(),
            events: Vec::new(),
            free: Vec::new(),
            sequence: 0,
            announced: 0,
        }
    }

    pub fn log(&self, what: impl FnOnce() -> String) {
        if self.verbose {
            println!("{:9.3} {}", self.now as f64 / 1e6, what());
        }
    }

    pub fn identity(&self, identity: usize) -> String {
        format!("{}-{identity}", self.salt)
    }

    pub fn alive(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|index| self.processes[*index].alive).collect()
    }

    /// Starts a member, which lists and then writes its record.
    pub fn join(&mut self, spec: Spec) -> usize {
        let index = self.processes.len();
        let rate = 0.953 + 0.095 * self.random.f64();
        let id = format!("m{index:02}");
        let now = self.epoch + Duration::from_micros((self.now as f64 * rate) as u64);
        let kinds = if spec.hosts { vec![KIND] } else { vec![] };
        let started = date(self.now);
        let mut record =
            Record::new(id.clone(), 1, kinds.iter().map(|kind| (*kind).into()).collect(), started);
        record.protocol = Some(if spec.is_older { PROTOCOL - 1 } else { PROTOCOL });
        record.standing = Some(first_standing());
        record.was_ready = !self.probes && !spec.is_older;
        let pod = PodName { namespace: "ns".into(), name: id.clone(), uid: id.clone(), started };
        let timing = Timing { failover: Duration::from_micros(spec.failover), api_outage_limit: None };
        let time_of_day = Duration::from_micros(self.now);
        let role = Role { id: id.clone(), pod, kinds, runs_actors: spec.hosts, timing, time_of_day };
        let keys = std::array::from_fn(|identity| placement::key(KIND, &self.identity(identity)));
        self.log(|| {
            format!(
                "{id} ({:?}) joins on node {}, hosts: {}, older: {}",
                crate::membership::MemberKey::of(&id),
                spec.node,
                spec.hosts,
                spec.is_older
            )
        });
        let mut host = Host::new(keys, now);
        if self.broken == Some(BrokenRule::ActorsOutliveTheLease) {
            host.overrun = Duration::from_secs(2);
        }
        self.processes.push(Process {
            id: id.clone(),
            node: spec.node,
            hosts: spec.hosts,
            is_older: spec.is_older,
            machine: Box::new(Ownership::new(role, now)),
            host,
            situation: Situation::default(),
            alive: true,
            ending: None,
            epoch: self.epoch,
            rate,
            paused_until: 0,
            deferred: Vec::new(),
            timer: None,
            view: View::new(None),
            version: 0,
            lists: 0,
            watch_fault: None,
            api_fault: None,
            lag: (0, 0),
            writing: None,
            unprobed: false,
            fails_probe: false,
            wrong_secret: false,
            probe_differs: None,
            readiness: Readiness::default(),
        });
        self.ids.push(id);
        self.paths.iter_mut().for_each(|paths| paths.push(Path::default()));
        self.paths.push((0..=index).map(|_| Path::default()).collect());
        let list = self.list();
        self.reply(index, list);
        self.api.create(index, spec.node, !self.probes, record);
        let phase = self.random.u64(..TICK);
        self.schedule(self.now + phase, index, Event::Tick);
        index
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
                self.flush_paths();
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
            self.announced = self.api.history.len();
            self.alive().into_iter().for_each(|index| self.wake_watch(index));
        }
    }

    pub fn wake_watch(&mut self, index: usize) {
        let longest = match self.processes[index].api_fault {
            Some(ApiFault::Slow(time)) => time,
            _ => 30 * MILLISECOND,
        };
        let delay = self.random.u64(..longest);
        self.schedule(self.now + delay, index, Event::Watch(self.api.history.len()));
    }

    pub fn api_fault(&self, index: usize) -> Option<ApiFault> {
        (self.api.outages > 0).then_some(ApiFault::Refused).or(self.processes[index].api_fault)
    }

    pub fn can_write(&self, index: usize) -> bool {
        matches!(self.api_fault(index), None | Some(ApiFault::Slow(_)))
    }

    /// The registrars' writes about readiness.
    fn record_readiness(&mut self) {
        for index in 0..self.processes.len() {
            let can_write = self.can_write(index);
            let process = &mut self.processes[index];
            let is_registering =
                process.is_running(self.now) && process.ending.is_none() && !process.is_older;
            let Some(mut record) = self.api.record(index).filter(|_| is_registering && can_write).cloned()
            else {
                continue;
            };
            let now = process.clock(self.now);
            if process.readiness.review(&mut record, process.view.topology(), now) {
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
