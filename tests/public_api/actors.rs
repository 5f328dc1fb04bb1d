//! Entities, typed messages, headers, workers and dead letters, on the stand-in.

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{
    Activation, Builder, CallError, CallErrorKind, Cluster, Headers, Kind, PerMessage, Request,
    local::Kubernetes,
};
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc::unbounded_channel, time::timeout};

use crate::SOON;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Add {
    cents: u64,
}

/// Asks the worker for the tenant, and passes on its reply or the failure of that call.
#[derive(Serialize, Deserialize)]
struct AskWorker {}

ractor_kube::messages! {
    enum CartMessage {
        Add(Add) -> u64,
        AskWorker(AskWorker) -> Result<Option<String>, CallError>,
        Restored(u64),
    }
}

const CART: Kind<CartMessage, PerMessage> = Kind::new("shop.v1/Cart");
const TENANT: Kind<(), Option<String>> = Kind::new("shop.v1/Tenant");

struct Cart(Activation);

impl Actor for Cart {
    type Msg = CartMessage;
    type State = u64;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<CartMessage>, (): ()) -> Result<u64, ActorProcessingErr> {
        assert!(self.0.is_current() && self.0.token() > 0);
        if self.0.identity() == "broken" {
            return Err("its row is damaged".into());
        }
        myself.cast(CartMessage::Restored(100)).map_err(|_| "the cart has stopped")?;
        Ok(0)
    }

    async fn handle(
        &self,
        _: ActorRef<CartMessage>,
        message: CartMessage,
        total: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            CartMessage::Add(request) => {
                let (Add { cents }, reply) = request.into_parts();
                *total += cents;
                reply.send(*total);
            }
            CartMessage::AskWorker(request) => {
                let (_, reply) = request.into_parts();
                reply.send(self.0.cluster().worker(TENANT).call(()).await);
            }
            CartMessage::Restored(cents) => *total += cents,
        }
        Ok(())
    }
}

/// Replies with the header `tenant`.
struct TenantReader;

impl Actor for TenantReader {
    type Msg = Request<(), Option<String>>;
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
        let headers = request.headers().clone();
        let ((), reply) = request.into_parts();
        assert_eq!(Headers::current(), headers);
        assert!(reply.time_left().is_some_and(|left| left <= SOON) && !reply.is_abandoned());
        reply.send(headers.get("tenant").map(String::from));
        Ok(())
    }
}

/// A member with a mesh, in a new pod.
pub fn member(kubernetes: &Kubernetes, pod: &str) -> Builder {
    Cluster::builder("shop").local(&kubernetes.add_pod(pod)).mesh("a long random secret")
}

fn cart_host(kubernetes: &Kubernetes, pod: &str) -> Builder {
    member(kubernetes, pod).entity(CART, |activation| (Cart(activation), ()))
}

fn worker_host(kubernetes: &Kubernetes, pod: &str) -> Builder {
    member(kubernetes, pod).workers(TENANT, 2, |_: Cluster| (TenantReader, ()))
}

async fn wait_for_hosts(cluster: &Cluster, kind: &str, count: usize) {
    cluster.wait_for(|topology| topology.hosts(kind).count() == count, SOON).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_entity_takes_typed_messages_from_its_own_member_and_from_another() {
    let kubernetes = Kubernetes::new();
    kubernetes.encode_all_calls();
    let host = cart_host(&kubernetes, "host").join().await.unwrap();
    let caller = member(&kubernetes, "caller").join().await.unwrap();

    host.entity(CART, "user-42").cast(Add { cents: 20 }).await.unwrap();
    assert_eq!(caller.entity(CART, "user-42").timeout(SOON).call(Add { cents: 3 }).await, Ok(123));
    let (): () = caller.entity(CART, "user-42").cast_after(SOON, Add { cents: 1 }).await.unwrap();
    assert_eq!(host.identities(CART.name(), None, 10), Some(vec!["user-42".to_owned()]));

    let inner_error = caller.entity(CART, "user-42").call(AskWorker {}).await.unwrap().unwrap_err();
    assert_eq!(inner_error.kind(), CallErrorKind::NoHost);
    assert!(!inner_error.may_have_been_delivered());

    host.leave().await.unwrap();
    assert_eq!(host.entities_killed(), 0);
}

#[tokio::test(start_paused = true)]
async fn entities_that_always_run_start_with_no_message_and_get_a_cast_to_all() {
    let kubernetes = Kubernetes::new();
    let (sender, mut started) = unbounded_channel();
    let builder = member(&kubernetes, "host").keep_running(CART, 0..3).entity(CART, move |activation| {
        sender.send(()).unwrap();
        (Cart(activation), ())
    });
    let host = builder.join().await.unwrap();
    for _ in 0..3 {
        timeout(SOON, started.recv()).await.unwrap();
    }
    wait_for_hosts(&host, CART.name(), 1).await;

    let outcomes = host.hosts(CART).cast_to_active(Add { cents: 5 }).await;
    assert_eq!(outcomes, [(host.me().unwrap(), Ok(3))]);
    assert_eq!(host.entity(CART, "2").call(Add { cents: 0 }).await, Ok(105));
}

#[tokio::test(start_paused = true)]
async fn headers_travel_through_an_entity_to_a_worker() {
    let kubernetes = Kubernetes::new();
    let carts = cart_host(&kubernetes, "carts").join().await.unwrap();
    let workers = worker_host(&kubernetes, "workers").join().await.unwrap();
    wait_for_hosts(&carts, TENANT.name(), 1).await;
    let cart = workers.entity(CART, "user-42");

    let headers = Headers::current().with("tenant", "acme");
    assert_eq!(Vec::from_iter(headers.iter()), [("tenant", "acme")]);
    assert_eq!(headers.clone().scope(cart.call(AskWorker {})).await, Ok(Ok(Some("acme".into()))));
    assert_eq!(headers.scope(Headers::default().scope(cart.call(AskWorker {}))).await, Ok(Ok(None)));
}

#[tokio::test(start_paused = true)]
async fn a_job_goes_to_one_member_or_to_every_host() {
    let kubernetes = Kubernetes::new();
    let a = worker_host(&kubernetes, "a").join().await.unwrap();
    let b = worker_host(&kubernetes, "b").join().await.unwrap();
    wait_for_hosts(&a, TENANT.name(), 2).await;

    assert_eq!(a.worker_on(TENANT, b.id().unwrap()).call(()).await, Ok(None));
    let replies = a.hosts(TENANT).timeout(SOON).call(()).await;
    let mut replies = Vec::from_iter(replies.iter().map(|(member, reply)| (member.pod(), reply)));
    replies.sort_by_key(|(pod, _)| *pod);
    assert_eq!(replies, [("a", &Ok(None)), ("b", &Ok(None))]);
}

#[tokio::test(start_paused = true)]
async fn a_cast_to_an_entity_that_cannot_start_is_a_dead_letter_when_its_last_host_leaves() {
    let (sender, mut letters) = unbounded_channel();
    let builder =
        cart_host(&Kubernetes::new(), "host").on_dead_letter(move |letter| sender.send(letter).unwrap());
    let host = builder.join().await.unwrap();

    let headers = Headers::default().with("tenant", "acme");
    headers.clone().scope(host.entity(CART, "broken").cast(Add { cents: 7 })).await.unwrap();
    host.leave().await.unwrap();
    let mut letter = timeout(SOON, letters.recv()).await.unwrap().unwrap();

    assert_eq!((letter.kind(), letter.identity(), letter.headers()), (CART.name(), "broken", &headers));
    assert!(!letter.may_have_been_delivered());
    assert!(letter.to_string().contains("no other member took the message"), "{letter}");
    assert_eq!(letter.take_message(TENANT), None);
    assert_eq!(letter.take::<Add>(), Some(Add { cents: 7 }));
}
