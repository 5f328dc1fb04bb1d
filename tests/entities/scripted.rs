//! An actor that follows the script in each message. It can be an entity, a singleton or a worker.

use std::{sync::MutexGuard, time::Duration};

use futures::future::join_all;
use ractor_kube::{CallError, DeadLetter, EntityRef, Headers, Reply, Subscription, Topic};
use tokio::{sync::Semaphore, time::Instant};

use crate::{clerk::join, worker::timed, *};

pub type Script = Vec<Step>;

pub const ENTITY: Kind<Script> = Kind::new("entity");
pub const SINGLETON: Kind<Script> = Kind::new("singleton");
pub const WORKER: Kind<Script> = Kind::new("worker");
pub const TOPICS: [Topic<u64>; 2] = [Topic::new("prices"), Topic::new("rates")];

/// Times are in milliseconds. "The request" is the `Reply`, or the whole request if the actor has not opened it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Sleep(u64),
    Note(u64),
    /// Takes some time, and counts towards [`Records::most_loading`].
    Load(u64),
    /// Takes some time on one of the database's ten connections.
    Save(u64),
    /// Calls an entity, and sets no timeout.
    Call(String, Script),
    /// Calls an entity with this timeout.
    CallWithin(u64, String, Script),
    /// Casts to an entity, with this delay.
    CastAfter(u64, String, Script),
    /// Calls the singleton, and then a worker.
    CallOthers,
    /// Calls all of these entities at once.
    CallAll(Vec<String>),
    Answer,
    DropRequest,
    /// Gives the request to a task, which drops the request after some time.
    DropInTask(u64),
    /// Puts the request into the actor's state.
    Keep,
    /// Drops the requests and the subscriptions that are in the actor's state.
    Forget,
    /// Sends the actor itself the request and a further script, after some time.
    Later(u64, Script),
    /// Forwards each of [`TOPICS`] to the actor.
    Listen,
    /// Puts a subscription into the actor's state.
    Subscribe,
    Fail,
    Panic,
    Stop,
}

/// The script that takes some time, notes the number and answers.
pub fn work(time: u64, number: u64) -> Script {
    vec![Step::Sleep(time), Step::Note(number), Step::Answer]
}

pub fn ping() -> Script {
    vec![Step::Answer]
}

#[derive(Clone, Debug)]
pub struct Note {
    pub number: u64,
    pub pod: String,
    pub time: Instant,
    pub headers: Headers,
}

/// A topic's message, or the count of a `Missed`.
pub type Heard = Result<u64, Option<u64>>;

/// What one actor is to do, and what it has done.
#[derive(Default)]
pub struct Diary {
    pub on_start: Script,
    pub on_stop: Script,
    /// The actor follows this script for its next request, and does not open that request.
    pub unopened: Option<Script>,
    pub requests: usize,
    pub notes: Vec<Note>,
    /// The pod of each start.
    pub starts: Vec<String>,
    /// For each start, what the actor has heard on each of [`TOPICS`].
    pub heard: Vec<[Vec<Heard>; 2]>,
    pub orderly_stops: usize,
    pub running: usize,
}

#[derive(Default)]
pub struct Records {
    /// By an entity's identity, or by the name of the kind for a singleton and for workers.
    diaries: BTreeMap<String, Diary>,
    loading: BTreeMap<String, usize>,
    /// The most actors that were in [`Step::Load`] at the same time on one pod.
    pub most_loading: usize,
    /// The outcome and the duration of each call that an actor has made.
    pub calls: Vec<(Result<(), CallError>, Duration)>,
    pub dead_letters: Vec<DeadLetter>,
}

pub enum Held {
    Unopened(#[expect(dead_code, reason = "it is only dropped")] Request<Script>),
    Opened(Reply<()>),
}

pub enum Message {
    Request(Request<Script>),
    Resume(Script, Option<Held>),
    Heard(usize, Heard),
}

impl ractor::Message for Message {}

impl From<Request<Script>> for Message {
    fn from(request: Request<Script>) -> Self {
        Self::Request(request)
    }
}

#[derive(Default)]
pub struct State {
    requests: Vec<Held>,
    subscriptions: Vec<Subscription<u64>>,
}

pub struct Player {
    theatre: Theatre,
    cluster: Cluster,
    name: String,
    pod: String,
}

type Outcome<T = ()> = Result<T, ActorProcessingErr>;

impl Player {
    fn new(theatre: &Theatre, cluster: &Cluster, name: &str, pod: &str) -> (Self, ()) {
        theatre.diary(name, |diary| diary.running += 1);
        (Self { theatre: theatre.clone(), cluster: cluster.clone(), name: name.into(), pod: pod.into() }, ())
    }

    fn diary<T>(&self, access: impl FnOnce(&mut Diary) -> T) -> T {
        self.theatre.diary(&self.name, access)
    }

    async fn call(&self, entity: EntityRef<Script>, script: Script) {
        let outcome = timed(entity.call(script)).await;
        self.theatre.records().calls.push(outcome);
    }

    async fn load(&self, time: u64) {
        {
            let records = &mut *self.theatre.records();
            let loading = records.loading.entry(self.pod.clone()).or_default();
            *loading += 1;
            records.most_loading = records.most_loading.max(*loading);
        }
        sleep(millis(time)).await;
        *self.theatre.records().loading.get_mut(&self.pod).unwrap() -= 1;
    }

    async fn follow(
        &self,
        myself: &ActorRef<Message>,
        script: Script,
        mut request: Option<Held>,
        state: &mut State,
    ) -> Outcome {
        let entity = |identity: String| self.cluster.entity(ENTITY, identity);
        for step in script {
            match step {
                Step::Sleep(time) => sleep(millis(time)).await,
                Step::Note(number) => {
                    let note = Note {
                        number,
                        pod: self.pod.clone(),
                        time: Instant::now(),
                        headers: Headers::current(),
                    };
                    self.diary(|diary| diary.notes.push(note));
                }
                Step::Load(time) => self.load(time).await,
                Step::Save(time) => {
                    let _connection = self.theatre.database.acquire().await?;
                    sleep(millis(time)).await;
                }
                Step::Call(identity, script) => self.call(entity(identity), script).await,
                Step::CallWithin(time, identity, script) => {
                    self.call(entity(identity).timeout(millis(time)), script).await;
                }
                Step::CastAfter(delay, identity, script) => {
                    entity(identity).cast_after(millis(delay), script).await?
                }
                Step::CallOthers => {
                    self.call(self.cluster.singleton(SINGLETON), ping()).await;
                    self.call(self.cluster.worker(WORKER), ping()).await;
                }
                Step::CallAll(identities) => {
                    join_all(identities.into_iter().map(|identity| self.call(entity(identity), ping())))
                        .await;
                }
                Step::Answer => match request.take() {
                    Some(Held::Opened(reply)) => reply.send(()),
                    _ => panic!("the script has no `Reply` here"),
                },
                Step::DropRequest => drop(request.take()),
                Step::DropInTask(time) => {
                    let request = request.take();
                    tokio::spawn(async move {
                        sleep(millis(time)).await;
                        drop(request);
                    });
                }
                Step::Keep => state.requests.extend(request.take()),
                Step::Forget => *state = State::default(),
                Step::Later(time, script) => {
                    let message = Message::Resume(script, request.take());
                    myself.send_after(millis(time), || message);
                }
                Step::Listen => {
                    for (index, topic) in TOPICS.iter().enumerate() {
                        self.cluster.subscribe_to(topic).await?.forward(myself, move |item| {
                            Message::Heard(index, item.map_err(|missed| missed.count()))
                        });
                    }
                }
                Step::Subscribe => state.subscriptions.push(self.cluster.subscribe_to(&TOPICS[0]).await?),
                Step::Fail => return Err("the script fails".into()),
                Step::Panic => panic!("the script panics"),
                Step::Stop => myself.stop(None),
            }
        }
        Ok(())
    }
}

impl Actor for Player {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Message>, (): ()) -> Outcome<State> {
        let script = self.diary(|diary| {
            diary.starts.push(self.pod.clone());
            diary.heard.push(Default::default());
            diary.on_start.clone()
        });
        let mut state = State::default();
        self.follow(&myself, script, None, &mut state).await?;
        Ok(state)
    }

    async fn handle(&self, myself: ActorRef<Message>, message: Message, state: &mut State) -> Outcome {
        match message {
            Message::Request(request) => {
                self.diary(|diary| diary.requests += 1);
                if let Some(script) = self.diary(|diary| diary.unopened.take()) {
                    return self.follow(&myself, script, Some(Held::Unopened(request)), state).await;
                }
                let (script, reply) = request.into_parts();
                self.follow(&myself, script, Some(Held::Opened(reply)), state).await
            }
            Message::Resume(script, request) => self.follow(&myself, script, request, state).await,
            Message::Heard(topic, item) => {
                self.diary(|diary| diary.heard.last_mut().unwrap()[topic].push(item));
                Ok(())
            }
        }
    }

    async fn post_stop(&self, myself: ActorRef<Message>, state: &mut State) -> Outcome {
        self.follow(&myself, self.diary(|diary| diary.on_stop.clone()), None, state).await?;
        self.diary(|diary| diary.orderly_stops += 1);
        Ok(())
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        self.diary(|diary| diary.running -= 1);
    }
}

/// A stand-in for Kubernetes, and the records of the scripted actors on all of its pods.
#[derive(Clone)]
pub struct Theatre {
    pub kubernetes: Kubernetes,
    records: Arc<Mutex<Records>>,
    database: Arc<Semaphore>,
}

impl Theatre {
    pub fn new() -> Self {
        Self {
            kubernetes: Kubernetes::new(),
            records: Arc::default(),
            database: Arc::new(Semaphore::new(10)),
        }
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        // A failed assertion must not make the actors panic as they are dropped.
        self.records.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn diary<T>(&self, name: &str, access: impl FnOnce(&mut Diary) -> T) -> T {
        access(self.records().diaries.entry(name.into()).or_default())
    }

    pub fn notes(&self, name: &str) -> Vec<Note> {
        self.diary(name, |diary| diary.notes.clone())
    }

    pub fn numbers(&self, name: &str) -> Vec<u64> {
        self.notes(name).iter().map(|note| note.number).collect()
    }

    pub fn starts(&self, name: &str) -> Vec<String> {
        self.diary(name, |diary| diary.starts.clone())
    }

    /// Waits until the actor has noted `count` numbers, or some cast is a dead letter.
    pub async fn await_notes(&self, name: &str, count: usize) {
        let has_notes = || self.diary(name, |diary| diary.notes.len()) >= count;
        eventually("the notes", || has_notes() || !self.records().dead_letters.is_empty()).await;
    }

    #[track_caller]
    pub fn assert_no_dead_letters(&self) {
        let letters: Vec<String> = self.records().dead_letters.iter().map(ToString::to_string).collect();
        assert!(letters.is_empty(), "{} dead letters, such as: {}", letters.len(), letters[0]);
    }

    fn member(&self, pod: &Pod) -> Builder {
        let theatre = self.clone();
        let builder = Cluster::builder("shop").local(pod).mesh("secret");
        builder.on_dead_letter(move |letter| theatre.records().dead_letters.push(letter))
    }

    /// A member that only calls.
    pub fn front(&self, pod: &str) -> Builder {
        self.member(&self.kubernetes.add_pod(pod))
    }

    /// A host of [`ENTITY`], of [`SINGLETON`] and of one [`WORKER`].
    pub fn host(&self, pod: &str) -> Builder {
        self.host_with(&self.kubernetes.add_pod(pod), |kind| kind)
    }

    /// `tune` may change the settings of the entities and of the singleton.
    pub fn host_with(&self, pod: &Pod, tune: fn(Kind<Script>) -> Kind<Script>) -> Builder {
        let factory = || {
            let theatre = self.clone();
            let pod = pod.name().to_owned();
            move |cluster: &Cluster, name: &str| Player::new(&theatre, cluster, name, &pod)
        };
        let [entity, singleton, worker] = [factory(), factory(), factory()];
        self.member(pod)
            .entity(tune(ENTITY), move |activation| entity(activation.cluster(), activation.identity()))
            .callable_singleton(tune(SINGLETON), move |term| singleton(term.cluster(), SINGLETON.name()))
            .workers(WORKER, 1, move |cluster| worker(&cluster, WORKER.name()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Entity,
    Singleton,
    Worker,
}

pub const ROLES: [Role; 3] = [Role::Entity, Role::Singleton, Role::Worker];
/// The roles whose actors move from one member to another.
pub const MOVING_ROLES: [Role; 2] = [Role::Entity, Role::Singleton];

/// The hosts `a` and `b`, the caller `web`, and one actor that runs on `a`.
pub struct Scene {
    pub theatre: Theatre,
    pub a: Cluster,
    pub b: Cluster,
    pub web: Cluster,
    /// The name of the actor's diary.
    pub name: String,
    role: Role,
    pod_of_a: Pod,
}

impl Scene {
    pub async fn new(role: Role) -> Self {
        Self::with(role, |theatre, pod| theatre.host_with(pod, |kind| kind)).await
    }

    pub async fn with(role: Role, host: fn(&Theatre, &Pod) -> Builder) -> Self {
        let theatre = Theatre::new();
        let pod_of_a = theatre.kubernetes.add_pod("a");
        let [a] = join([host(&theatre, &pod_of_a)]).await;
        let [b, web] = join([host(&theatre, &theatre.kubernetes.add_pod("b")), theatre.front("web")]).await;
        assert_eq!(theatre.starts(SINGLETON.name()), ["a"]);
        let [name] = match role {
            Role::Entity => worker::owned(&a, Kind::new(ENTITY.name())),
            Role::Singleton => [SINGLETON.name().into()],
            Role::Worker => [WORKER.name().into()],
        };
        Self { theatre, a, b, web, name, role, pod_of_a }
    }

    pub fn actor_from(&self, caller: &Cluster) -> EntityRef<Script> {
        match self.role {
            Role::Entity => caller.entity(ENTITY, &self.name),
            Role::Singleton => caller.singleton(SINGLETON),
            Role::Worker => caller.worker_on(WORKER, self.a.id().unwrap()),
        }
    }

    pub fn actor(&self) -> EntityRef<Script> {
        self.actor_from(&self.web)
    }

    pub fn diary<T>(&self, access: impl FnOnce(&mut Diary) -> T) -> T {
        self.theatre.diary(&self.name, access)
    }

    pub fn notes(&self) -> Vec<Note> {
        self.theatre.notes(&self.name)
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.theatre.numbers(&self.name)
    }

    pub async fn await_notes(&self, count: usize) {
        self.theatre.await_notes(&self.name, count).await;
    }

    /// Waits until the actor has been given a request, and then disturbs `a`.
    pub async fn disturb(&self, disturbance: Disturbance) {
        eventually("a request", || self.diary(|diary| diary.requests > 0)).await;
        match disturbance {
            Disturbance::Leave => self.a.leave().await.unwrap(),
            Disturbance::StandAside => stand_aside(&self.a).await,
            Disturbance::LoseLease => {
                self.theatre.kubernetes.partition([&self.pod_of_a]);
                self.pod_of_a.break_api(ractor_kube::local::Fault::Down);
                sleep(seconds(12)).await;
                self.theatre.kubernetes.heal();
                self.theatre.kubernetes.repair_api();
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disturbance {
    Leave,
    StandAside,
    /// The member is cut off from its peers and from the API server for a while, and lives on.
    LoseLease,
}

pub const MOVES: [Disturbance; 2] = [Disturbance::Leave, Disturbance::StandAside];

/// The request stands even if `Cluster::stand_aside` gives up waiting for a slow actor.
pub async fn stand_aside(member: &Cluster) {
    if let Err(error) = member.stand_aside().await {
        assert_eq!(error.kind(), ractor_kube::ErrorKind::Timeout, "{error}");
    }
}

/// Stands for a handler that has hung.
pub const AN_HOUR: u64 = 3_600_000;

pub fn identities(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

/// Calls all the entities at once, and expects each call to succeed.
pub async fn ping_all(caller: &Cluster, identities: &[String]) {
    let calls = identities.iter().map(async |identity| caller.entity(ENTITY, identity).call(ping()).await);
    join_all(calls).await.into_iter().for_each(Result::unwrap);
}

/// Waits up to ten minutes for a condition.
pub async fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + seconds(600);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(millis(50)).await;
    }
}
