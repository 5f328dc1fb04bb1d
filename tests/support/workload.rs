//! Entities that chain calls, defer replies, keep timers and build backlogs, and a load that checks them.
//!
//! The same code runs on the stand-in, as processes and on kind. Entities report to an auditor, which is
//! itself an entity, on the member that makes the load.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Activation, Builder, CallError, CallErrorKind, Cluster, Kind, Reply, Request};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

const BUSY: Kind<Task> = Kind::new("busy");
const AUDITOR: Kind<(String, Fact)> = Kind::new("auditor");

type Outcome = Result<(), ActorProcessingErr>;

#[derive(Serialize, Deserialize)]
enum Task {
    Ping,
    /// Calls the first of these identities with the rest.
    Chain(Vec<String>),
    /// Replies from a task, or from a later message to itself.
    Defer,
    Continue,
    /// Takes a while, and reports the number.
    Note(u64),
    /// Casts a `Note` to this identity.
    Relay(String, u64),
}

/// A start and a stop give the activation's token.
#[derive(Clone, Serialize, Deserialize)]
pub enum Fact {
    Start(u64),
    Stop(u64),
    Note(u64),
    Fault(String),
}

enum Message {
    Request(Request<Task>),
    Finish(Reply<()>),
    Tick,
}

impl ractor::Message for Message {}

impl From<Request<Task>> for Message {
    fn from(request: Request<Task>) -> Self {
        Self::Request(request)
    }
}

async fn pause(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await;
}

struct Busy(Activation);

impl Busy {
    /// When several hosts stop a thousand entities each, the auditor's queue can be full for a moment.
    async fn report(&self, fact: Fact) -> Outcome {
        let auditor = self.0.cluster().entity(AUDITOR, "");
        let deadline = Instant::now() + Duration::from_secs(10);
        loop {
            match auditor.call((self.0.identity().into(), fact.clone())).await {
                Err(error) if error.kind() == CallErrorKind::Overloaded && Instant::now() < deadline => {
                    pause(20).await
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    async fn check(&self, outcome: Result<(), CallError>) -> Outcome {
        let Err(error) = outcome else { return Ok(()) };
        self.report(Fact::Fault(error.to_string())).await
    }
}

impl Actor for Busy {
    type Msg = Message;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Message>, (): ()) -> Outcome {
        if !self.0.identity().starts_with("idle") {
            myself.send_interval(Duration::from_millis(100), || Message::Tick);
        }
        self.report(Fact::Start(self.0.token())).await
    }

    async fn handle(&self, myself: ActorRef<Message>, message: Message, (): &mut ()) -> Outcome {
        let (task, reply) = match message {
            Message::Request(request) => request.into_parts(),
            Message::Finish(reply) => (Task::Ping, reply),
            Message::Tick => return Ok(()),
        };
        let entity = |identity: String| self.0.cluster().entity(BUSY, identity);
        match task {
            Task::Ping => reply.send(()),
            Task::Chain(mut rest) => {
                pause(10).await;
                if !rest.is_empty() {
                    self.check(entity(rest.remove(0)).call(Task::Chain(rest)).await).await?;
                }
                reply.send(());
            }
            Task::Defer => drop(tokio::spawn(async move {
                pause(700).await;
                reply.send(());
            })),
            Task::Continue => drop(myself.send_after(Duration::from_millis(300), || Message::Finish(reply))),
            Task::Note(number) => {
                pause(100).await;
                self.report(Fact::Note(number)).await?;
            }
            Task::Relay(to, number) => self.check(entity(to).cast(Task::Note(number)).await).await?,
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Message>, (): &mut ()) -> Outcome {
        pause(20).await;
        self.report(Fact::Stop(self.0.token())).await
    }
}

pub fn host(builder: Builder) -> Builder {
    builder.entity(BUSY, |activation| (Busy(activation), ()))
}

/// What the load and the auditor have seen.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings {
    pub calls: u64,
    pub casts: u64,
    /// Starts that were not the first of their identity.
    pub moves: u64,
    /// In seconds, of the calls to entities that were idle or not running.
    pub slowest_idle: f64,
    pub faults: Vec<String>,
    /// For each identity: its last token and whether that has stopped, and the next number that is due.
    #[serde(skip)]
    identities: BTreeMap<String, (Option<(u64, bool)>, u64)>,
}

#[derive(Clone, Default)]
pub struct Audit(Arc<Mutex<Findings>>);

impl Actor for Audit {
    type Msg = Request<(String, Fact)>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Outcome {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Self::Msg>, request: Self::Msg, (): &mut ()) -> Outcome {
        let ((identity, fact), reply) = request.into_parts();
        let findings = &mut *self.0.lock().unwrap();
        let (last, due) = findings.identities.entry(identity.clone()).or_default();
        let fault = match fact {
            Fact::Start(token) => last.replace((token, false)).and_then(|(earlier, has_stopped)| {
                findings.moves += 1;
                (!has_stopped || earlier >= token)
                    .then(|| format!("{token} starts after {earlier}, stopped: {has_stopped}"))
            }),
            Fact::Stop(token) => {
                (last.replace((token, true)) != Some((token, false))).then(|| "a late stop".into())
            }
            Fact::Note(number) => {
                let expected = std::mem::replace(due, number + 1);
                (number != expected).then(|| format!("cast {number} came in place of {expected}"))
            }
            Fact::Fault(fault) => Some(fault),
        };
        findings.faults.extend(fault.map(|fault| format!("{identity}: {fault}")));
        reply.send(());
        Ok(())
    }
}

impl Audit {
    /// For the member that makes the load.
    pub fn host(&self, builder: Builder) -> Builder {
        let audit = self.clone();
        builder.entity(AUDITOR, move |_| (audit.clone(), ()))
    }

    pub fn findings(&self) -> Findings {
        self.0.lock().unwrap().clone()
    }

    fn count(&self, outcome: Result<(), CallError>, count: impl FnOnce(&mut Findings)) {
        let findings = &mut *self.0.lock().unwrap();
        count(findings);
        findings.faults.extend(outcome.err().map(|error| error.to_string()));
    }

    /// Calls each of `count` entities again and again, until `done` is set.
    #[allow(dead_code, reason = "only the test on kind sweeps")]
    pub async fn sweep(&self, cluster: &Cluster, count: usize, done: watch::Receiver<bool>) {
        let mut is_last = false;
        while !is_last {
            is_last = *done.borrow();
            for batch in Vec::from_iter(0..count).chunks(100) {
                let call = async |number: &usize| {
                    cluster.entity(BUSY, format!("idle-{number}")).call(Task::Ping).await
                };
                for outcome in join_all(batch.iter().map(call)).await {
                    self.count(outcome, |findings| findings.calls += 1);
                }
                pause(20).await;
            }
        }
    }

    /// Runs until `done` is set, and then waits for the backlogs. `width` is the number of callers of each sort.
    pub async fn load(&self, cluster: &Cluster, width: usize, done: watch::Receiver<bool>) {
        let rounds = || (0_usize..).take_while(|_| !*done.borrow());
        let call = async |identity: String, task: Task| {
            self.count(cluster.entity(BUSY, identity).call(task).await, |findings| findings.calls += 1);
        };
        let chains = (0..width).map(async |caller| {
            for round in rounds() {
                let rest = ["second", "third"].map(|tier| format!("{tier}-{}", (caller + round) % width));
                call(format!("first-{caller}"), Task::Chain(rest.into())).await;
                pause(50).await;
            }
        });
        let deferred = (0..width).map(async |caller| {
            for round in rounds() {
                call(format!("later-{caller}"), if round % 2 == 0 { Task::Defer } else { Task::Continue })
                    .await;
            }
        });
        let idle = (0..width).map(async |caller| {
            for round in rounds() {
                let began = Instant::now();
                // Every tenth identity has never run.
                call(
                    format!("idle-{caller}-{}", if round % 10 == 0 { round } else { round % 10 }),
                    Task::Ping,
                )
                .await;
                self.count(Ok(()), |it| it.slowest_idle = it.slowest_idle.max(began.elapsed().as_secs_f64()));
                pause(50).await;
            }
        });
        // A backlog takes longer than an entity has to stop.
        let backlogs = (0..width).map(async |caller| {
            let sink = format!("sink-{caller}");
            let mut sent = 0;
            let handled = || self.0.lock().unwrap().identities.get(&sink).map_or(0, |(_, due)| *due);
            for _ in rounds() {
                while sent < handled() + 60 {
                    let outcome = match caller % 2 {
                        0 => cluster.entity(BUSY, &sink).cast(Task::Note(sent)).await,
                        _ => {
                            cluster
                                .entity(BUSY, format!("relay-{caller}"))
                                .cast(Task::Relay(sink.clone(), sent))
                                .await
                        }
                    };
                    self.count(outcome, |findings| findings.casts += 1);
                    sent += 1;
                }
                pause(50).await;
            }
            let deadline = Instant::now() + Duration::from_secs(30);
            while handled() < sent && Instant::now() < deadline {
                pause(50).await;
            }
            let missing =
                (handled() != sent).then(|| format!("{sink} handled {} casts of {sent}", handled()));
            self.0.lock().unwrap().faults.extend(missing);
        });
        tokio::join!(join_all(chains), join_all(deferred), join_all(idle), join_all(backlogs));
    }
}
