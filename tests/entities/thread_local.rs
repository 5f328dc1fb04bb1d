//! Topics that are forwarded to a `ThreadLocalActor`. These tests run in real time, because the actor has its own thread.

use std::{process::Command, time::Duration};

use ractor::{
    Actor, ActorProcessingErr, ActorRef,
    thread_local::{ThreadLocalActor, ThreadLocalActorSpawner},
};
use ractor_kube::{Cluster, Missed, Topic, local::Kubernetes};
use tokio::{
    sync::{mpsc, oneshot},
    task::yield_now,
    time::timeout,
};

const NUMBERS: Topic<u64> = Topic::new("numbers");
const PATIENCE: Duration = Duration::from_secs(30);

struct Item(Result<u64, Missed>);

impl ractor::Message for Item {}

/// An item that the reader is handling. The handler returns when this is dropped.
struct Handling {
    /// A number, or the size of a gap.
    item: Result<u64, Option<u64>>,
    _release: oneshot::Sender<()>,
}

/// ractor can run this actor as an ordinary actor, and also as a thread-local actor.
#[derive(Default)]
struct Reader;

impl Actor for Reader {
    type Msg = Item;
    type State = mpsc::Sender<Handling>;
    type Arguments = mpsc::Sender<Handling>;

    async fn pre_start(
        &self,
        _: ActorRef<Item>,
        test: Self::State,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(test)
    }

    async fn handle(
        &self,
        _: ActorRef<Item>,
        Item(item): Item,
        test: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (release, released) = oneshot::channel::<()>();
        test.send(Handling { item: item.map_err(|missed| missed.count()), _release: release }).await?;
        let _ = released.await;
        Ok(())
    }
}

async fn next(handled: &mut mpsc::Receiver<Handling>) -> Handling {
    timeout(PATIENCE, handled.recv()).await.expect("no item came").expect("the reader has stopped")
}

/// Publishes 100 numbers while the reader is busy with the first. The subscription keeps only the last two.
async fn overwhelm(reader: &ActorRef<Item>, mut handled: mpsc::Receiver<Handling>) {
    let kubernetes = Kubernetes::default();
    let pod = kubernetes.add_pod("a");
    let cluster: Cluster = Cluster::builder("shop").local(&pod).mesh("secret").join().await.unwrap();
    cluster.subscribe_to(&NUMBERS.capacity(2)).await.unwrap().forward(reader, Item);

    cluster.publish(&NUMBERS, &0).await.unwrap();
    let first: Handling = next(&mut handled).await;
    assert_eq!(first.item, Ok(0));
    for number in 1..100 {
        cluster.publish(&NUMBERS, &number).await.unwrap();
        yield_now().await;
    }
    drop(first);

    for expected in [Err(Some(97)), Ok(98), Ok(99)] {
        assert_eq!(next(&mut handled).await.item, expected);
    }
}

#[tokio::test]
async fn a_thread_local_actor_gets_a_topics_messages_one_at_a_time() {
    let (test, handled) = mpsc::channel::<Handling>(1);
    let spawner = ThreadLocalActorSpawner::new();
    let (reader, _) = <Reader as ThreadLocalActor>::spawn(None, test, spawner.clone()).await.unwrap();
    overwhelm(&reader, handled).await;
}

/// The choice between `tracing` and `log` holds for a whole process, so the scenario runs in a process of its own.
#[test]
fn forwarding_does_not_silence_a_program_that_uses_the_log_crate() {
    let program = std::env::current_exe().unwrap();
    let output = Command::new(program).args(["--ignored", "with_only_the_log_crate"]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

#[tokio::test]
#[ignore = "the test above runs it"]
async fn with_only_the_log_crate() {
    log::set_max_level(log::LevelFilter::Info);
    let (test, handled) = mpsc::channel::<Handling>(1);
    let (reader, _) = <Reader as Actor>::spawn(None, Reader, test).await.unwrap();
    overwhelm(&reader, handled).await;
    assert!(!tracing::dispatcher::has_been_set(), "tracing no longer passes its events to the log crate");
}
