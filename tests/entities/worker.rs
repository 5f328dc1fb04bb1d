//! An entity that does what real ones do: it calls others, answers later, keeps a timer and fails.

use ractor_kube::{CallError, Reply};
use tokio::time::Instant;

use crate::*;

/// Its actor gets each `Request` whole.
pub const WHOLE: Kind<Job, String> = Kind::new("whole");
/// Its actor's `From` takes each `Request` apart.
pub const OPENED: Kind<Job, String> = Kind::new("opened");
pub const KINDS: [Kind<Job, String>; 2] = [WHOLE, OPENED];

/// Times are in milliseconds. Unless a job says otherwise, the reply is the id of the member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Takes some time, and then notes the number.
    Work(u64, u64),
    /// Takes some time, and then calls another entity and passes on its reply or its error.
    Call(u64, Address, Box<Job>),
    /// Takes some time, and then casts to another entity.
    Cast(u64, Address, Box<Job>),
    /// Replies, and then calls another entity.
    Afterwards(Address, Box<Job>),
    /// Notes the milliseconds that are left of the call, and those until its caller has gone.
    Watch,
    /// Has a task reply after 10 ms, and meanwhile calls another entity.
    Beside(Address, Box<Job>),
    /// Has a task reply after some time.
    Defer(u64),
    /// Takes some time, and then replies from a message to itself that comes after a further time.
    Continue(u64, u64),
    /// Takes some time, and then ends the actor.
    End(u64, Ending),
    /// Replies with this many bytes.
    Fetch(usize),
    Store(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Ending {
    Error,
    Panic,
    Stop,
}

/// A kind's name and an identity.
pub type Address = (String, String);

pub fn address(kind: Kind<Job, String>, identity: &str) -> Address {
    (kind.name().into(), identity.into())
}

pub fn ping() -> Job {
    Job::Work(0, u64::MAX)
}

/// What an identity does besides its jobs.
#[derive(Clone, Default)]
pub struct Habits {
    pub ticks: Option<u64>,
    pub calls_on_start: Option<Address>,
    pub calls_on_stop: Option<Address>,
    pub stops_in: u64,
    /// It keeps each request unopened until its next tick.
    pub stashes: bool,
    /// So many of its first starts never return, and then so many fail.
    pub hanging_starts: usize,
    pub failing_starts: usize,
}

#[derive(Default)]
pub struct Diary {
    pub habits: Habits,
    /// Each number, with the member that noted it.
    pub notes: Vec<(u64, String)>,
    pub starts: Vec<Instant>,
    pub orderly_stops: usize,
    pub running: usize,
}

impl Diary {
    pub fn numbers(&self) -> Vec<u64> {
        self.notes.iter().map(|(number, _)| *number).collect()
    }
}

#[derive(Default)]
pub struct Log {
    pub diaries: BTreeMap<Address, Diary>,
    /// Overlaps, and the failures of what entities sent.
    pub faults: Vec<String>,
}

pub enum Message<const OPEN: bool> {
    Whole(Request<Job, String>),
    Opened(Job, Reply<String>),
    Finish(Reply<String>),
    Tick,
}

impl<const OPEN: bool> ractor::Message for Message<OPEN> {}

impl<const OPEN: bool> From<Request<Job, String>> for Message<OPEN> {
    fn from(request: Request<Job, String>) -> Self {
        if !OPEN {
            return Self::Whole(request);
        }
        let (job, reply) = request.into_parts();
        Self::Opened(job, reply)
    }
}

pub struct Worker<const OPEN: bool> {
    log: Arc<Mutex<Log>>,
    activation: Activation,
}

/// Counts an activation as running for as long as it has its state.
pub struct Running(Arc<Mutex<Log>>, Address, Vec<Request<Job, String>>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().unwrap().diaries.get_mut(&self.1).unwrap().running -= 1;
    }
}

impl<const OPEN: bool> Worker<OPEN> {
    fn address(&self) -> Address {
        address(KINDS[usize::from(OPEN)], self.activation.identity())
    }

    fn diary<T>(&self, access: impl FnOnce(&mut Diary) -> T) -> T {
        access(self.log.lock().unwrap().diaries.entry(self.address()).or_default())
    }

    fn host(&self) -> String {
        self.activation.cluster().id().unwrap().into()
    }

    async fn send(&self, (kind, identity): Address, job: Job, waits: bool) -> String {
        let kind = KINDS.into_iter().find(|it| it.name() == kind).unwrap();
        let entity = self.activation.cluster().entity(kind, identity);
        let outcome: Result<String, CallError> =
            if waits { entity.call(job).await } else { entity.cast(job).await.map(|()| self.host()) };
        outcome.unwrap_or_else(|error| {
            self.log.lock().unwrap().faults.push(error.to_string());
            format!("{:?}: {error}", error.kind())
        })
    }

    async fn work(&self, myself: ActorRef<Message<OPEN>>, job: Job, reply: Reply<String>) -> Outcome {
        if let Job::Work(time @ 1.., _)
        | Job::Call(time, ..)
        | Job::Cast(time, ..)
        | Job::Continue(time, _)
        | Job::End(time, _) = job
        {
            sleep(millis(time)).await;
        }
        let host = self.host();
        match job {
            Job::Work(_, u64::MAX) | Job::Store(_) => reply.send(host),
            Job::Work(_, number) => {
                self.diary(|diary| diary.notes.push((number, host.clone())));
                reply.send(host);
            }
            Job::Call(_, to, job) => reply.send(self.send(to, *job, true).await),
            Job::Cast(_, to, job) => reply.send(self.send(to, *job, false).await),
            Job::Afterwards(to, job) => {
                reply.send(host);
                self.send(to, *job, true).await;
            }
            Job::Beside(to, job) => {
                tokio::spawn(async move {
                    sleep(millis(10)).await;
                    reply.send(host);
                });
                self.send(to, *job, true).await;
            }
            Job::Watch => {
                let began = Instant::now();
                let left = reply.time_left().unwrap();
                while !reply.is_abandoned() {
                    sleep(millis(10)).await;
                }
                let times = [left, began.elapsed()].map(|time| (time.as_millis() as u64, host.clone()));
                self.diary(|diary| diary.notes.extend(times));
            }
            Job::Defer(time) => drop(tokio::spawn(async move {
                sleep(millis(time)).await;
                reply.send(host);
            })),
            Job::Continue(_, 0) => myself.cast(Message::Finish(reply)).map_err(|_| "no mailbox")?,
            Job::Continue(_, time) => drop(myself.send_after(millis(time), || Message::Finish(reply))),
            Job::End(_, Ending::Error) => return Err("an entity's error".into()),
            Job::End(_, Ending::Panic) => panic!("an entity's bug"),
            Job::End(_, Ending::Stop) => myself.stop(None),
            Job::Fetch(bytes) => reply.send("x".repeat(bytes)),
        }
        Ok(())
    }
}

type Outcome<T = ()> = Result<T, ActorProcessingErr>;

impl<const OPEN: bool> Actor for Worker<OPEN> {
    type Msg = Message<OPEN>;
    type State = Running;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Outcome<Running> {
        let (habits, earlier, running) = self.diary(|diary| {
            diary.starts.push(Instant::now());
            diary.running += 1;
            (diary.habits.clone(), diary.starts.len() - 1, diary.running)
        });
        let state = Running(self.log.clone(), self.address(), Vec::new());
        if running > 1 {
            self.log.lock().unwrap().faults.push(format!("{:?} runs twice", self.address()));
        }
        if earlier < habits.hanging_starts {
            std::future::pending::<()>().await;
        } else if earlier < habits.failing_starts {
            return Err("no state".into());
        }
        if let Some(other) = habits.calls_on_start {
            self.send(other, ping(), true).await;
        }
        if let Some(period) = habits.ticks {
            myself.send_interval(millis(period), || Message::Tick);
        }
        Ok(state)
    }

    async fn handle(&self, myself: ActorRef<Self::Msg>, message: Self::Msg, state: &mut Running) -> Outcome {
        match message {
            Message::Whole(request) if self.diary(|diary| diary.habits.stashes) => state.2.push(request),
            Message::Whole(request) => {
                let (job, reply) = request.into_parts();
                self.work(myself, job, reply).await?;
            }
            Message::Opened(job, reply) => self.work(myself, job, reply).await?,
            Message::Finish(reply) => reply.send(self.host()),
            Message::Tick => {
                while !state.2.is_empty() {
                    let (job, reply) = state.2.remove(0).into_parts();
                    self.work(myself.clone(), job, reply).await?;
                }
            }
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, _: &mut Running) -> Outcome {
        let habits = self.diary(|diary| diary.habits.clone());
        sleep(millis(habits.stops_in)).await;
        if let Some(other) = habits.calls_on_stop {
            self.send(other, ping(), true).await;
        }
        self.diary(|diary| diary.orderly_stops += 1);
        Ok(())
    }
}

/// A cluster of members that host both kinds of worker.
#[derive(Clone, Default)]
pub struct Works {
    pub kubernetes: Kubernetes,
    pub log: Arc<Mutex<Log>>,
}

impl Works {
    pub fn front(&self, name: &str) -> Builder {
        Cluster::builder("shop").local(&self.kubernetes.add_pod(name)).mesh("secret")
    }

    /// `tune` may change the settings of both kinds.
    pub fn hosting(&self, builder: Builder, tune: fn(Kind<Job, String>) -> Kind<Job, String>) -> Builder {
        let one = self.log.clone();
        let other = self.log.clone();
        builder
            .entity(tune(WHOLE), move |activation| (Worker::<false> { log: one.clone(), activation }, ()))
            .entity(tune(OPENED), move |activation| (Worker::<true> { log: other.clone(), activation }, ()))
    }

    pub async fn host(&self, name: &str) -> Cluster {
        self.hosting(self.front(name), |kind| kind).join().await.unwrap()
    }

    /// Two hosts and a member that only calls.
    pub async fn trio(&self) -> [Cluster; 3] {
        let members = [self.host("a").await, self.host("b").await, self.front("web").join().await.unwrap()];
        sleep(seconds(1)).await;
        members
    }

    pub fn diary<T>(
        &self,
        kind: Kind<Job, String>,
        identity: &str,
        access: impl FnOnce(&mut Diary) -> T,
    ) -> T {
        access(self.log.lock().unwrap().diaries.entry(address(kind, identity)).or_default())
    }

    pub fn assert_no_faults(&self) {
        let faults = self.log.lock().unwrap().faults.clone();
        assert_eq!(faults, [""; 0]);
    }
}

/// Some identities that a member owns.
pub fn owned<const N: usize>(owner: &Cluster, kind: Kind<Job, String>) -> [String; N] {
    let topology = owner.topology();
    let is_owned = |it: &String| Some(topology.owner(kind.name(), it).unwrap().id()) == owner.id();
    let mut identities = (0..).map(|number| format!("e{number}")).filter(is_owned);
    std::array::from_fn(|_| identities.next().unwrap())
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, std::time::Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

/// Has a member leave after a delay in milliseconds.
pub async fn leave_after(member: &Cluster, delay: u64) {
    sleep(millis(delay)).await;
    member.leave().await.unwrap();
}
