//! The types and signatures of the feature `cluster`.

use std::{hash::Hash, rc::Rc, sync::Arc};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{
    Accepts, Activation, Builder, CallError, CallErrorKind, Cluster, DeadLetter, EntityRef, Headers, Hosts,
    Kind, Member, MessagesRef, Missed, PerMessage, Replies, Reply, Request, Subscription, Term, Topic,
};
use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};

use crate::{SOON, Value, send};

implements!([Clone] for Activation);
// Neither asks anything of the types of its messages.
implements!([Value + Copy] for Kind<Rc<u8>, Rc<u8>>, Kind<u8>);
implements!([Clone] for EntityRef<Rc<u8>, Rc<u8>>, EntityRef<u8>);
implements!([ractor::Message] for Request<u8, u8>, Request<u8>);
implements!([] for Reply<u8>, DeadLetter, MessagesRef<u8>, Subscription<u8>);
implements!([Clone] for Hosts<Rc<u8>, Rc<u8>>, Hosts<u8>, Topic<Rc<u8>>);
implements!([Clone + Copy] for PerMessage);
implements!([Value + Eq + Default] for Headers);
implements!([Value + Eq + std::error::Error] for Missed);
implements!([std::fmt::Display] for DeadLetter);
implements!([futures::Stream<Item = Result<u8, Missed>>] for Subscription<u8>);
implements!([serde::Serialize + serde::de::DeserializeOwned] for CallError);
implements!([Value + Eq + std::error::Error] for CallError);
implements!([Value + Eq + Copy + Hash] for CallErrorKind);

/// Neither `Sync`, `Clone` nor `Debug`.
#[derive(serde::Serialize, serde::Deserialize)]
struct Number(std::cell::Cell<u32>);

const DOUBLER: Kind<Number, Number> = Kind::new("doubler")
    .idle_timeout(SOON)
    .start_timeout(SOON)
    .stop_timeout(SOON)
    .max_active(100)
    .max_starting(10_usize);
const BOSS: Kind<Number, Number> = Kind::new("boss");
const NAME: &str = DOUBLER.name();

struct Wrapped(Request<Number, Number>);

impl ractor::Message for Wrapped {}

impl From<Request<Number, Number>> for Wrapped {
    fn from(request: Request<Number, Number>) -> Self {
        Self(request)
    }
}

struct Doubler;

impl Actor for Doubler {
    type Msg = Wrapped;
    type State = ();
    type Arguments = String;

    async fn pre_start(&self, _: ActorRef<Wrapped>, _: String) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Wrapped>,
        call: Wrapped,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (number, reply): (Number, Reply<Number>) = call.0.into_parts();
        let (): () = reply.send(Number((2 * number.0.get()).into()));
        Ok(())
    }
}

#[allow(dead_code, reason = "it only has to compile")]
fn bounds_that_generic_code_names<S: Accepts<Number, Reply = u8>, R: Replies<Number>>() {}

fn host() -> Builder {
    Cluster::builder("shop")
        .mesh("secret")
        .entity(DOUBLER, |activation: Activation| {
            let identity: &str = activation.identity();
            let _: &Cluster = activation.cluster();
            (Doubler, identity.to_owned())
        })
        .callable_singleton(BOSS, |_: Term| (Doubler, String::new()))
}

async fn call_and_cast(cluster: Cluster) -> Result<[u32; 2], CallError> {
    let entity: EntityRef<Number, Number> = cluster.entity(DOUBLER, "x").timeout(SOON);
    let (): () = send(entity.cast(Number(1.into()))).await?;
    let first = send(entity.call(Number(2.into()))).await?.0.get();
    Ok([first, cluster.singleton(BOSS).call(Number(3.into())).await?.0.get()])
}

#[allow(dead_code, reason = "it only has to compile")]
async fn every_signature(client: Arc<ClientConfig>, server: Arc<ServerConfig>, name: ServerName<'static>) {
    let _: Builder =
        host().tls_files("/etc/mesh-tls", "shop").previous_secret(String::from("the old secret"));
    let _: Builder = host().failover_time(SOON).api_outage_limit(SOON);
    let cluster = host().tls(client, server, name).join().await.unwrap();
    let _: Result<(), CallError> =
        send(cluster.entity(DOUBLER, "x").cast_after(SOON, Number(1.into()))).await;
    let _: Vec<(Member, Result<usize, CallError>)> =
        send(cluster.hosts(Kind::<u8>::new("a")).cast_to_active(1)).await;
    let error: CallError = tokio::spawn(call_and_cast(cluster)).await.unwrap().unwrap_err();
    let _: (CallErrorKind, bool) = (error.kind(), error.may_have_been_delivered());
}

#[test]
fn the_kinds_of_error_keep_their_numbers() {
    use CallErrorKind::*;
    let kinds = [
        NoHost,
        Unreachable,
        Overloaded,
        TooLarge,
        Undecodable,
        NotDelivered,
        OutcomeUnknown,
        Cycle,
        UnknownMessage,
        Unsupported,
    ];
    assert_eq!((kinds.map(|it| it as u8), NAME), ([0, 1, 2, 3, 4, 5, 6, 7, 8, 9], "doubler"));
}

#[cfg(feature = "local")]
#[tokio::test(start_paused = true)]
async fn an_entity_and_a_singleton_answer_right_after_the_first_join() {
    let pod = ractor_kube::local::Kubernetes::new().add_pod("a");
    let cluster = host().local(&pod).join().await.unwrap();
    let hurried = cluster.entity(DOUBLER, "y").timeout(std::time::Duration::from_secs(1));
    assert_eq!(hurried.call(Number(1.into())).await.unwrap().0.get(), 2);
    assert_eq!(call_and_cast(cluster).await.unwrap(), [4, 6]);
}

#[expect(dead_code, reason = "it only has to compile")]
fn short_ways_to_answer_and_to_read_an_error([one, other]: [Request<Number, Number>; 2], error: &CallError) {
    let mut total = 0;
    let (): () = one.respond(|number: Number| Number((total + number.0.get()).into()));
    drop(send(other.respond_async(async |number: Number| {
        total += 1;
        number
    })));
    let _: (bool, Option<&str>, Option<&str>) =
        (error.is_safe_to_retry(), error.actor_kind(), error.identity());
    let _: fn(&Reply<Number>) -> Headers = Reply::headers;
}

/// ractor can run any actor that has a default as a thread-local actor.
#[derive(Default)]
struct OnOneThread;

struct Tick;

impl ractor::Message for Tick {}

impl Actor for OnOneThread {
    type Msg = Tick;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Tick>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }
}

const _: fn() = ractor_kube::register_thread_local::<OnOneThread>;
