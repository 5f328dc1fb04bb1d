//! A member with two threads, whose entities keep those threads busy. It takes one command on each line, and answers in JSON.
//! With the argument `caller`, it hosts no entity.
//!
//! - `tokens`: the tokens of 20 idle entities.
//! - `block COUNT SECONDS`: that many entities each block a thread.
//! - `crowd CALLERS CALLS`: that many callers each make that many calls of 10 ms, one after another.
//! - `load CALLS SECONDS`: that many calls a second go to 600 entities, and each call takes a thread for 10 ms.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{CallErrorKind, Cluster, Error, Kind, Request};
use serde_json::{Value, json};
use tokio::{runtime::Handle, task::JoinHandle};

/// A message takes a thread for that long, and is answered with the activation's token.
const STONE: Kind<Duration, u64> = Kind::new("stone");
const WORK: Duration = Duration::from_millis(10);

struct Stone(u64);

impl Actor for Stone {
    type Msg = Request<Duration, u64>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        // A sleep takes the thread as computing would, and leaves the CPU to the other tests.
        request.respond(|time| {
            std::thread::sleep(time);
            self.0
        });
        Ok(())
    }
}

type Call = JoinHandle<Result<u64, CallErrorKind>>;

struct Grinder {
    cluster: Arc<Cluster>,
    runtime: Handle,
}

impl Grinder {
    fn call(&self, identity: String, time: Duration) -> Call {
        let cluster: Arc<Cluster> = self.cluster.clone();
        self.runtime.spawn(async move {
            cluster.entity(STONE, identity).call(time).await.map_err(|error| error.kind())
        })
    }

    fn outcomes(&self, calls: impl IntoIterator<Item = Call>) -> Vec<Result<u64, CallErrorKind>> {
        self.runtime.block_on(join_all(calls)).into_iter().map(Result::unwrap).collect()
    }

    fn tokens(&self) -> Value {
        let outcomes =
            self.outcomes((0..20).map(|number| self.call(format!("idle-{number}"), Duration::ZERO)));
        json!({"tokens": Vec::from_iter(outcomes.into_iter().map(Result::ok))})
    }

    fn block(&self, count: u32, time: Duration) -> Value {
        self.outcomes((0..count).map(|number| self.call(format!("blocker-{number}"), time)));
        json!({"blocked": count})
    }

    fn crowd(&self, callers: u32, calls: u32) -> Value {
        let caller = async |number: u32| {
            for _ in 0..calls {
                let _ = self.call(format!("busy-{number}"), WORK).await;
            }
        };
        self.runtime.block_on(join_all((0..callers).map(caller)));
        json!({"crowd": callers})
    }

    /// Counts only the calls of the last two thirds of the time.
    fn load(&self, per_second: u32, seconds: u32) -> Value {
        let began = std::time::Instant::now();
        let calls = Vec::from_iter((0..per_second * seconds).map(|number| {
            std::thread::sleep(
                (Duration::from_secs(number.into()) / per_second).saturating_sub(began.elapsed()),
            );
            self.call(format!("busy-{}", number % 600), WORK)
        }));
        let outcomes = self.outcomes(calls);
        let counted = &outcomes[outcomes.len() / 3..];
        let served: usize = counted.iter().filter(|outcome| outcome.is_ok()).count();
        let refused: usize =
            counted.iter().filter(|outcome| **outcome == Err(CallErrorKind::Overloaded)).count();
        json!({"served": served, "refused": refused, "failed": counted.len() - served - refused})
    }
}

fn main() -> Result<(), Error> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let mut builder = Cluster::builder("shop").port(0).mesh(std::env::var("RACTOR_KUBE_COOKIE").unwrap());
    if std::env::args().nth(1).as_deref() != Some("caller") {
        builder = builder.entity(STONE, |activation| (Stone(activation.token()), ()));
    }
    let cluster = Arc::new(runtime.block_on(builder.join())?);
    let grinder = Grinder { cluster, runtime: runtime.handle().clone() };
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let words: Vec<&str> = line.split(' ').collect();
        let number = |index: usize| -> u32 { words[index].parse().unwrap() };
        let answer: Value = match words[0] {
            "block" => grinder.block(number(1), Duration::from_secs(number(2).into())),
            "crowd" => grinder.crowd(number(1), number(2)),
            "load" => grinder.load(number(1), number(2)),
            _ => grinder.tokens(),
        };
        println!("{answer}");
    }
    Ok(())
}
