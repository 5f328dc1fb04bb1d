//! The actor that feeds the [`Ownership`] machine its inputs, and publishes the member's [`ServingState`], which says
//! what the member may do at the moment.

mod recovery;

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep_until},
};
use tokio_util::task::TaskTracker;

use super::{
    Host, Timing,
    control::{Control, PodName},
    handle::{Inbox, Message},
    machine::{Ownership, Role, Situation},
    outputs::{Done, Outputs},
    telemetry::Telemetry,
};
use crate::{
    Event, Events, codec,
    kubernetes::Api,
    membership::{Aside, ClockLimit},
    mesh::{Link, LinkEvent, Links, wire},
    provider::{Registrar, Snapshot, TopologyHandle},
    runtime::{Condition, LocalLease, ServingState, Shutdown, Standby, Supervisor, is_standby_thread},
};

/// The most messages that the machine takes in before it advances.
const BATCH: usize = 256;
/// The actor runs at least four times a second. If it has not run for this long, the standby thread runs it.
const PATIENCE: Duration = Duration::from_millis(500);

/// What the ownership actor is connected to.
pub(crate) struct Wiring {
    pub api: Arc<Api>,
    pub registrar: Arc<Registrar>,
    pub topology: TopologyHandle,
    pub other_namespaces: Vec<String>,
    pub links: Links,
    pub inbox: Inbox,
    pub hosts: Vec<Arc<dyn Host>>,
    /// Tracks the singletons' terms. `None` if this member is a candidate for no singleton.
    pub terms: Option<TaskTracker>,
    /// Whether the application wants this member to stand aside.
    pub requested: watch::Receiver<bool>,
    /// See [`Situation::obstacle`].
    pub obstacles: watch::Receiver<Option<Aside>>,
    pub standby: Standby,
    pub timing: Timing,
    /// See [`Role::time_of_day`].
    pub time_of_day: Duration,
}

pub(crate) struct OwnershipActor {
    machine: Ownership,
    inbox: Inbox,
    snapshots: watch::Receiver<Snapshot>,
    events: Events,
    shutdown: Shutdown,
    terms: Option<TaskTracker>,
    requested: watch::Receiver<bool>,
    obstacles: watch::Receiver<Option<Aside>>,
    outputs: Outputs,
    serving: watch::Sender<ServingState>,
    /// [`Ownership::version_of_peer_runs`] as of the last serving state.
    peer_runs: (u64, usize),
    standby: Standby,
    /// When the actor panicked. `None` again once the machine has been replaced.
    halted: Option<Instant>,
}

impl OwnershipActor {
    pub fn start(wiring: Wiring, supervisor: &Supervisor) -> watch::Receiver<ServingState> {
        let Wiring { api, registrar, topology, links, inbox, hosts, terms, requested, timing, .. } = wiring;
        let Registrar { id, namespace, pod, uid, .. } = &*registrar;
        let started = registrar.record().started;
        let role = Role {
            id: id.clone(),
            pod: PodName { namespace: namespace.clone(), name: pod.clone(), uid: uid.clone(), started },
            kinds: hosts.iter().map(|host| host.kind()).collect(),
            runs_actors: !hosts.is_empty() || terms.is_some(),
            timing,
            time_of_day: wiring.time_of_day,
        };
        let machine = Ownership::new(role, Instant::now());
        let first =
            ServingState { condition: Condition::Aside(Aside::Starting), run: None, peers: Arc::default() };
        let (serving, serving_states) = watch::channel(first);
        let tokens = machine.tokens.clone();
        let lease = LocalLease::suspendable(timing.suspension());
        let snapshots = topology.watch();
        let events = topology.events();
        let telemetry = Telemetry::new(api.cluster.clone());
        let outputs = Outputs {
            api,
            registrar,
            topology,
            other_namespaces: wiring.other_namespaces,
            links,
            hosts,
            tokens,
            timing,
            lease,
            requests: FuturesUnordered::new(),
            reads: 0,
            telemetry,
        };
        let shutdown = supervisor.shutdown.clone();
        let actor = Self {
            machine,
            inbox,
            snapshots,
            events,
            shutdown,
            terms,
            requested,
            obstacles: wiring.obstacles,
            outputs,
            serving,
            peer_runs: (0, 0),
            standby: wiring.standby.clone(),
            halted: None,
        };
        let actor = Arc::new(Mutex::new(actor));
        let run =
            move || wiring.standby.cover(PATIENCE, actor.clone().lock_owned().then(Self::run_and_recover));
        supervisor.keep("ownership", run);
        serving_states
    }

    async fn run(this: &mut Self) {
        let mut messages: Vec<Message> = Vec::new();
        let shutdown = this.shutdown.clone();
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut evicted = pin!(shutdown.evicted.cancelled().fuse());
        let mut draining = pin!(shutdown.next_stop_by(None).fuse());
        let mut drained = pin!(shutdown.drained.cancelled().fuse());
        loop {
            let mut view_changed = false;
            // A runtime that is starved fires no timers.
            let due: Instant = timer.deadline();
            let overdue = poll_fn(|_| {
                if is_standby_thread() && due <= Instant::now() { Poll::Ready(()) } else { Poll::Pending }
            });
            tokio::select! {
                biased;
                () = &mut evicted => {}
                _ = &mut draining => {}
                () = &mut drained => {}
                Some(done) = this.outputs.requests.next() => this.finish(done),
                1.. = this.inbox.0.recv_many(&mut messages, BATCH) => {}
                Ok(()) = this.snapshots.changed() => view_changed = true,
                Ok(()) = this.requested.changed() => {}
                Ok(()) = this.obstacles.changed() => {}
                () = &mut timer => {}
                () = overdue => {}
            }
            this.machine.tokens.set_limit(ClockLimit::at(this.outputs.api.now()));
            messages.drain(..).for_each(|message| this.handle(message));
            if view_changed || this.snapshots.has_changed().unwrap_or(false) {
                this.observe();
            }
            let next = this.advance();
            if next != timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(next);
            }
        }
    }

    fn observe(&mut self) {
        let Snapshot { topology, profiles, versions, lists, .. } = self.snapshots.borrow_and_update().clone();
        self.machine.observe(&topology, &profiles, &versions, lists, Instant::now());
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Read(number, pod_state) => self.machine.read(number, pod_state.as_ref(), Instant::now()),
            Done::Listed(run, runners) => self.machine.listed_runners(run, runners, Instant::now()),
            Done::Written(date) => self.machine.written(date, Instant::now(), &mut self.outputs),
        }
    }

    fn handle(&mut self, message: Message) {
        let now = Instant::now();
        match message {
            Message::Link(LinkEvent::Linked(link)) => {
                self.machine.linked(&link.peer, now).iter().for_each(|message| reply(&link, message));
            }
            Message::Link(LinkEvent::Unlinked { peer, farewell }) => {
                self.machine.unlinked(&peer, farewell, now)
            }
            Message::Link(LinkEvent::Disowned) => self.machine.disowned(now),
            Message::Frame(link, ..) if link.is_replaced() => {}
            Message::Frame(link, message, _room) => match self.machine.receive(&link.peer, message, now) {
                Ok(Some(message)) => reply(&link, &message),
                Ok(None) => {}
                Err(_) => link.cut(),
            },
            Message::Released(kind, epoch) => {
                self.outputs.telemetry.handover_ends(kind, epoch);
                self.machine.released(kind, epoch, now);
            }
        }
    }

    fn advance(&mut self) -> Instant {
        let now = Instant::now();
        while let Some(Some(event)) = self.events.recv().now_or_never() {
            if let Event::Left(member, reason) = event {
                self.machine.left(member.id(), reason, now);
            }
        }
        let situation = Situation {
            draining: self.shutdown.stop_by().is_some(),
            leaving: self.shutdown.drained.is_cancelled(),
            evicted: self.shutdown.evicted.is_cancelled(),
            requested: *self.requested.borrow(),
            obstacle: *self.obstacles.borrow(),
            has_terms: self.terms.as_ref().is_some_and(|terms| !terms.is_empty()),
            is_starved: self.standby.is_active(),
        };
        let next = self.machine.advance(situation, now, &mut self.outputs);
        self.publish(now);
        next
    }

    fn publish(&mut self, now: Instant) {
        let condition = self.machine.condition(now);
        let run = self.machine.active_run();
        let peer_runs = self.machine.version_of_peer_runs();
        let old = self.serving.borrow().clone();
        if (condition, run, peer_runs) == (old.condition, old.run.map(|(run, _)| run), self.peer_runs) {
            return;
        }
        if condition != old.condition && !self.shutdown.is_ending() {
            log(condition, old.condition);
        }
        self.peer_runs = peer_runs;
        if run.is_some() {
            *self.inbox.1.lock() = Some(self.outputs.lease.clone());
        }
        let run = run.map(|run| (run, self.outputs.lease.clone()));
        let peers = Arc::new(self.machine.peer_runs());
        self.serving.send_replace(ServingState { condition, run, peers });
    }
}

/// Sends a reply on the link that it belongs to, even if the table of links has a newer link to that peer by now.
fn reply(link: &Link, message: &Control) {
    link.send(wire::CONTROL, &[&codec::encode(message).unwrap_or_default()]);
}

fn log(condition: Condition, before: Condition) {
    match (condition, before) {
        (Condition::Serving, Condition::Aside(Aside::Starting)) => tracing::debug!("this member takes part"),
        (Condition::Serving, Condition::Aside(Aside::Protocol)) => tracing::info!("this member takes part"),
        (Condition::Serving, _) => tracing::info!("this member takes part again"),
        (Condition::Suspended, _) => {
            tracing::warn!("this member's lease has run out; its actors are suspended")
        }
        (Condition::Aside(Aside::Starting), Condition::Aside(Aside::Protocol)) => {
            tracing::info!("this member no longer waits for members of an older release")
        }
        (Condition::Aside(Aside::Starting) | Condition::Changing, _) => {}
        (Condition::Aside(reason), _) => tracing::warn!("this member stands aside: {reason}"),
        (Condition::Drained, _) => tracing::info!("this member stands aside: {}", Aside::Requested),
    }
}
