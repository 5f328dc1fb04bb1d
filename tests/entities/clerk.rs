//! An actor with several messages, which can be an entity, a worker or a singleton.

use ractor_kube::{CallError, EntityRef, Headers, PerMessage};
use tokio::time::Instant;

use crate::*;

pub type ClerkKind = Kind<ClerkMessage, PerMessage>;

pub const DESK: ClerkKind = Kind::new("desk").idle_timeout(std::time::Duration::from_secs(60));
pub const POOL: ClerkKind = Kind::new("pool");
pub const CHIEF: ClerkKind = Kind::new("chief");

ractor_kube::messages! {
    pub enum ClerkMessage {
        /// Gives the name of its pod.
        Task(Task) -> String,
        /// Gives the headers at the end of the path.
        Relay(Relay) -> Result<Pairs, CallError>,
        Fail(Fail) -> (),
        /// Its handler never opens the request.
        Ring(Ring) -> (),
        /// Notes the headers of a message of its own.
        Tick,
    }
}

pub type Pairs = BTreeMap<String, String>;

/// Takes so many milliseconds, and then notes the number.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task(pub u64, pub u64);

/// Calls each of these in turn: the name of a kind, and an identity.
#[derive(Clone, Serialize, Deserialize)]
pub struct Relay(pub Vec<(String, String)>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Fail;

#[derive(Serialize, Deserialize)]
pub struct Ring;

pub fn relay(path: &[(ClerkKind, &str)]) -> Relay {
    Relay(path.iter().map(|(kind, identity)| (kind.name().into(), identity.to_string())).collect())
}

pub fn current_headers() -> Pairs {
    Headers::current().iter().map(|(name, value)| (name.into(), value.into())).collect()
}

#[derive(Clone, Debug)]
pub struct Note {
    pub identity: String,
    pub pod: String,
    pub number: u64,
    pub headers: Pairs,
}

#[derive(Default)]
pub struct Book {
    pub notes: Vec<Note>,
    /// The time and the pod of each start of an identity. A worker's is empty.
    pub starts: BTreeMap<String, Vec<(Instant, String)>>,
    pub running: BTreeMap<String, Vec<String>>,
    pub overlaps: Vec<String>,
    /// These fail to start, stop at once, or take a second to start.
    pub broken: Vec<String>,
    pub quitting: Vec<String>,
    pub slow: Vec<String>,
    pub dead_letters: Vec<Option<u64>>,
}

pub struct Clerk {
    book: Arc<Mutex<Book>>,
    cluster: Cluster,
    identity: String,
    pod: String,
}

impl Clerk {
    fn note(&self, number: u64) {
        let identity = self.identity.clone();
        let pod = self.pod.clone();
        self.book.lock().unwrap().notes.push(Note { identity, pod, number, headers: current_headers() });
    }
}

pub fn reach(cluster: &Cluster, kind: &str, identity: &str) -> EntityRef<ClerkMessage, PerMessage> {
    match kind {
        "desk" => cluster.entity(DESK, identity),
        "chief" => cluster.singleton(CHIEF),
        _ if identity.is_empty() => cluster.worker(POOL),
        _ => cluster.worker_on(POOL, identity),
    }
}

impl Actor for Clerk {
    type Msg = ClerkMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<ClerkMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        let [is_broken, is_quitting, is_slow] = {
            let book = &mut *self.book.lock().unwrap();
            let Self { identity, pod, .. } = self;
            book.starts.entry(identity.clone()).or_default().push((Instant::now(), pod.clone()));
            let running = book.running.entry(identity.clone()).or_default();
            book.overlaps.extend((!running.is_empty() && !identity.is_empty()).then(|| identity.clone()));
            running.push(pod.clone());
            [&book.broken, &book.quitting, &book.slow]
                .map(|these| these.contains(identity) || these.contains(pod))
        };
        if is_quitting {
            myself.stop(None);
        } else if is_slow {
            sleep(seconds(1)).await;
        }
        if is_broken { Err("no state".into()) } else { Ok(()) }
    }

    async fn handle(
        &self,
        myself: ActorRef<ClerkMessage>,
        message: ClerkMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match message {
            ClerkMessage::Task(request) => {
                let (Task(time, number), reply) = request.into_parts();
                sleep(millis(time)).await;
                self.note(number);
                reply.send(self.pod.clone());
            }
            ClerkMessage::Relay(request) => {
                let (Relay(mut path), reply) = request.into_parts();
                myself.cast(ClerkMessage::Tick).unwrap();
                if path.is_empty() {
                    reply.send(Ok(current_headers()));
                    return Ok(());
                }
                let (kind, identity) = path.remove(0);
                reply.send(reach(&self.cluster, &kind, &identity).call(Relay(path)).await.flatten());
            }
            ClerkMessage::Fail(request) => {
                request.into_parts();
                return Err("a clerk's bug".into());
            }
            ClerkMessage::Ring(_) => self.note(0),
            ClerkMessage::Tick => self.note(u64::MAX),
        }
        Ok(())
    }
}

impl Drop for Clerk {
    fn drop(&mut self) {
        let book = &mut *self.book.lock().unwrap();
        let Some(pods) = book.running.get_mut(&self.identity) else { return };
        pods.iter().position(|pod| *pod == self.pod).map(|place| pods.remove(place));
    }
}

#[derive(Clone, Default)]
pub struct Office {
    pub kubernetes: Kubernetes,
    book: Arc<Mutex<Book>>,
    pods: Arc<Mutex<BTreeMap<String, Pod>>>,
}

impl Office {
    pub fn book(&self) -> std::sync::MutexGuard<'_, Book> {
        self.book.lock().unwrap()
    }

    pub fn pod(&self, name: &str) -> Pod {
        self.pods.lock().unwrap().entry(name.into()).or_insert_with(|| self.kubernetes.add_pod(name)).clone()
    }

    pub fn front(&self, pod: &str) -> Builder {
        let book = self.book.clone();
        Cluster::builder("shop").local(&self.pod(pod)).mesh("secret").on_dead_letter(move |mut letter| {
            book.lock().unwrap().dead_letters.push(letter.take::<Task>().map(|task| task.1));
        })
    }

    pub fn clerk(&self, pod: &str) -> impl Fn(&Cluster, &str) -> (Clerk, ()) + use<> {
        let book = self.book.clone();
        let pod = pod.to_owned();
        move |cluster, identity| {
            (
                Clerk {
                    book: book.clone(),
                    cluster: cluster.clone(),
                    identity: identity.into(),
                    pod: pod.clone(),
                },
                (),
            )
        }
    }

    /// A host of desks, and of two workers.
    pub fn host(&self, pod: &str) -> Builder {
        let desk = self.clerk(pod);
        let worker = self.clerk(pod);
        let builder = self.front(pod).entity(DESK, move |it| desk(it.cluster(), it.identity()));
        builder.workers(POOL, 2, move |cluster| worker(&cluster, ""))
    }

    pub async fn hosts<const N: usize>(&self, pods: [&str; N]) -> [Cluster; N] {
        join(pods.map(|pod| self.host(pod))).await
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.book().notes.iter().map(|note| note.number).collect()
    }
}

/// Returns once all the members know each other.
pub async fn join<const N: usize>(builders: [Builder; N]) -> [Cluster; N] {
    let mut members = Vec::new();
    for builder in builders {
        members.push(builder.join().await.unwrap());
    }
    sleep(seconds(1)).await;
    members.try_into().unwrap()
}

pub fn desks<const N: usize>(owner: &Cluster) -> [String; N] {
    worker::owned(owner, Kind::new(DESK.name()))
}

pub fn assert_fails<T: std::fmt::Debug>(
    outcome: Result<T, CallError>,
    kind: ractor_kube::CallErrorKind,
    words: &str,
) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
