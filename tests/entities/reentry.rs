//! An application's factory and `From` may do anything, because no lock of ours is held.

use futures::FutureExt;

use crate::*;

type Task = Option<Box<dyn FnOnce() + Send>>;

static TASKS: Mutex<Vec<Task>> = Mutex::new(Vec::new());

/// A request that runs one of `TASKS` when it is converted into the actor's message.
#[derive(Serialize, Deserialize)]
struct Errand(usize);

fn errand(run: impl FnOnce() + Send + 'static) -> Errand {
    let mut tasks = TASKS.lock().unwrap();
    tasks.push(Some(Box::new(run)));
    Errand(tasks.len() - 1)
}

const RUNNER: Kind<Errand> = Kind::new("runner");
const BOSS: Kind<Errand> = Kind::new("boss");

struct Done;

impl ractor::Message for Done {}

impl From<Request<Errand>> for Done {
    fn from(request: Request<Errand>) -> Self {
        let (errand, reply) = request.into_parts();
        let task = TASKS.lock().unwrap()[errand.0].take();
        task.unwrap()();
        reply.send(());
        Self
    }
}

struct Runner;

impl Actor for Runner {
    type Msg = Done;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Done>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }
}

fn runners() -> Builder {
    Cluster::builder("shop").local(&Kubernetes::new().add_pod("a")).mesh("secret")
}

#[test]
fn a_factory_may_send_to_its_own_kind() {
    without_deadlock(async || {
        let builder = runners().entity(RUNNER, |activation| {
            if activation.identity() == "first" {
                let second = activation.cluster().entity(RUNNER, "second");
                second.cast(errand(|| ())).now_or_never().unwrap().unwrap();
            }
            (Runner, ())
        });
        builder.join().await.unwrap().entity(RUNNER, "first").call(errand(|| ())).await.unwrap();
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_factory_that_outlasts_the_leave_starts_nothing() {
    let fixture = Fixture::default();
    let journal = fixture.journal.clone();
    let (entered, blocked) = std::sync::mpsc::channel();
    let gate = Arc::new(std::sync::Barrier::new(2));
    let shared = gate.clone();
    let builder = runners().leave_timeout(millis(200)).entity(PROBE, move |_| {
        entered.send(()).unwrap();
        tokio::task::block_in_place(|| shared.wait());
        (Probe::singleton(&journal, "x", "a"), ())
    });
    let cluster = builder.join().await.unwrap();
    let entity = cluster.entity(PROBE, "x");
    let call = tokio::spawn(async move { entity.call(Order::Note(0)).await });
    tokio::task::block_in_place(|| blocked.recv_timeout(seconds(60))).unwrap();
    let _ = cluster.leave().await;
    tokio::task::block_in_place(|| gate.wait());
    assert!(!call.await.unwrap().unwrap_err().may_have_been_delivered());
    assert_eq!(fixture.journal.lock().unwrap().starts, 0);
}

#[test]
fn a_conversion_may_send_to_its_own_actor_and_may_panic() {
    without_deadlock(async || {
        let builder = runners().entity(RUNNER, |_| (Runner, ())).callable_singleton(BOSS, |_| (Runner, ()));
        let cluster = builder.join().await.unwrap();
        for target in [cluster.entity(RUNNER, "x"), cluster.singleton(BOSS)] {
            let same = target.clone();
            let resend = move || same.cast(errand(|| ())).now_or_never().unwrap().unwrap();
            target.call(errand(resend)).await.unwrap();
            let error = target.call(errand(|| panic!("a conversion's bug"))).await.unwrap_err();
            assert!(error.may_have_been_delivered(), "{error}");
            target.call(errand(|| ())).await.unwrap();
        }
    });
}
