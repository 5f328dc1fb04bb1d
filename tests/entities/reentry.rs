//! An application's factory and `From` may do anything, because no lock of ours is held.

use futures::FutureExt;

use crate::*;

/// A request that calls a function when it is converted into the actor's message.
#[derive(Serialize, Deserialize)]
struct Errand {
    #[serde(skip)]
    run: Option<Box<dyn FnOnce() + Send>>,
}

fn errand(run: impl FnOnce() + Send + 'static) -> Errand {
    Errand { run: Some(Box::new(run)) }
}

const RUNNER: Kind<Errand> = Kind::new("runner");
const BOSS: Kind<Errand> = Kind::new("boss");

struct Done;

impl ractor::Message for Done {}

impl From<Request<Errand>> for Done {
    fn from(request: Request<Errand>) -> Self {
        let (errand, reply) = request.into_parts();
        errand.run.unwrap()();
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
