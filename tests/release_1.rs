//! A program written against release 1. It uses every public item, and names every trait that each
//! type implements. Never edit it: if it stops compiling or passing, so do users' programs.
#![allow(deprecated, reason = "a later release may deprecate an item, and must keep it")]

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    hash::Hash,
    net::SocketAddr,
    panic::{RefUnwindSafe, UnwindSafe},
    time::{Duration, SystemTime},
};

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef};
use ractor_kube::{
    Address, AddressFamily, Builder, Cluster, Error, ErrorKind, Event, Events, Health, Holder, LeftReason,
    Member, NonMember, Retry, Status, Term, Topology, shutdown_signal,
};

const SOON: Duration = Duration::from_secs(30);

/// Compiles only if each type has all of the traits, and those that every public type has.
macro_rules! implements {
    ($traits:tt for $($type:ty),+) => { $(implements!(@one $traits $type);)+ };
    (@one [$($traits:tt)*] $type:ty) => {
        const _: () = {
            const fn check<T: Debug + Send + Sync + Unpin + 'static + $($traits)*>() {}
            check::<$type>();
        };
    };
}

trait Value: Clone + UnwindSafe + RefUnwindSafe {}
impl<T: Clone + UnwindSafe + RefUnwindSafe> Value for T {}

implements!([] for Builder);
implements!([Clone] for Cluster, Term);
implements!([futures::Stream<Item = Event>] for Events);
implements!([Value] for Topology);
implements!([Value + Default] for Retry);
implements!([Value + Eq] for Holder);
implements!([Value + Eq + Display] for Member, NonMember);
implements!([Value + Eq + Display + ractor::Message] for Event);
implements!([Value + Eq + Display + Copy] for Health);
implements!([Value + Eq + Display + Hash] for Address);
implements!([Value + Eq + Copy + Hash] for AddressFamily, ErrorKind);
implements!([Value + Eq + Copy + Hash + Display] for LeftReason, Status);
implements!([Value + Eq + std::error::Error] for Error);
#[cfg(feature = "backoff")]
implements!([From<backoff::ExponentialBackoff>] for Retry);

/// Applications spawn these futures, so they have to stay `Send`.
fn send<T>(future: impl Future<Output = T> + Send) -> impl Future<Output = T> + Send {
    future
}

/// Passes on the events that it gets.
struct Collector(tokio::sync::mpsc::UnboundedSender<Event>);

impl Actor for Collector {
    type Msg = Event;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Event>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Event>, event: Event, (): &mut ()) -> Result<(), ActorProcessingErr> {
        Ok(self.0.send(event)?)
    }
}

#[allow(dead_code, reason = "it only has to compile")]
async fn every_signature(
    client: kube::Client,
    parent: ActorCell,
    actor: ActorRef<Event>,
) -> Result<(), Error> {
    let builder: Builder = Cluster::builder("shop")
        .kind("cart")
        .kinds([String::from("order")])
        .meta("zone", String::from("north"))
        .port(4697_u16)
        .advertise("shop-0.shop")
        .address_family(AddressFamily::V4)
        .address_family(AddressFamily::V6)
        .container("app")
        .pod_name(String::from("shop-0"))
        .namespace("shop")
        .peer_namespaces(["north", "south"])
        .client(client)
        .supervisor(parent)
        .supervisor(actor.clone())
        .retry(Retry::exponential(SOON, SOON))
        .join_timeout(SOON)
        .leave_timeout(SOON)
        .request_timeout(SOON)
        .watch_timeout(SOON)
        .stop_timeout(SOON)
        .min_members(2_usize)
        .lease_duration(SOON)
        .lease_namespace("shop")
        .holder_deletion_cost(-1_i32)
        .singleton("scheduler", |term: Term| {
            let _: (u64, bool, &Cluster) = (term.token(), term.is_current(), term.cluster());
            (Collector(tokio::sync::mpsc::unbounded_channel().0), ())
        });
    let cluster: Cluster = tokio::spawn(builder.join()).await.unwrap()?;
    let _: Cluster = tokio::spawn(Cluster::builder(String::from("shop")).observe()).await.unwrap()?;

    let _: (&str, Option<&str>, Option<Member>) = (cluster.name(), cluster.id(), cluster.me());
    let health: Health = cluster.health();
    let _: [bool; 2] = [health.is_live(), health.is_ready()];
    let others: Vec<NonMember> = cluster.non_members();
    let _: [&str; 2] = [others[0].pod(), others[0].namespace()];
    // The closure is `Send` and need not be `Sync`.
    let unshared = std::cell::Cell::new(0);
    cluster.subscribe(&actor, move |event| {
        unshared.set(unshared.get() + 1);
        event
    });
    let _: Option<Event> = send(cluster.events().recv()).await;
    let mut calls = 0;
    let counting = |_: &Topology| {
        calls += 1;
        true
    };
    let _: Topology = send(cluster.wait_for(counting, SOON)).await?;
    send(cluster.set_kinds(["cart"])).await?;
    send(cluster.set_meta([("zone", "south")])).await?;
    if let Some::<Holder>(holder) = send(cluster.holder("scheduler")).await? {
        let _: (&str, &str, &str, u64) = (holder.id(), holder.pod(), holder.namespace(), holder.token());
    }

    let topology: Topology = cluster.topology();
    let _: (usize, bool, bool) = (topology.len(), topology.is_empty(), topology.is_stale());
    let _: [Option<&Member>; 2] = [topology.member("id"), topology.owner("cart", "user-42")];
    // The hosts do not borrow the kind.
    let hosts = topology.hosts(&cluster.name().to_uppercase());
    for member in send(async { topology.members().chain(hosts) }).await {
        let _: [&str; 3] = [member.id(), member.pod(), member.namespace()];
        let _: (Status, &Address, Vec<&Address>) =
            (member.status(), member.address(), member.addresses().collect());
        let _: (&[String], &BTreeMap<String, String>, SystemTime) =
            (member.kinds(), member.meta(), member.started());
        let error: Error = send(cluster.leave()).await.unwrap_err();
        let _: (ErrorKind, Option<u16>) = (error.kind(), error.status());
        let events = [
            Event::Joined(member.clone()),
            Event::Changed(member.clone()),
            Event::Left(member.clone(), LeftReason::Graceful),
            Event::Synced,
            Event::Stale(error),
            Event::Evicted,
            Event::Unreachable(member.clone()),
            Event::Reachable(member.clone()),
        ];
        let _: Option<&Member> = events[0].member();
    }
    let (): () = tokio::spawn(shutdown_signal()?).await.unwrap();
    send(cluster.leave_on_signal()).await
}

#[test]
fn variants_keep_their_numbers_and_their_words() {
    use ErrorKind::*;
    use LeftReason::*;
    assert_eq!(
        [Config, Refused, Unavailable, Timeout, Evicted, Stopped].map(|it| it as u8),
        [0, 1, 2, 3, 4, 5]
    );
    assert_eq!([AddressFamily::V4, AddressFamily::V6].map(|it| it as u8), [0, 1]);
    let statuses = [Status::Up, Status::NotReady, Status::Leaving];
    assert_eq!(statuses.map(|it| format!("{} {it}", it as u8)), ["0 up", "1 not_ready", "2 leaving"]);
    assert_eq!(
        [Graceful, Crashed, Replaced, Removed, Expired, Lost].map(|it| format!("{} {it}", it as u8)),
        ["0 graceful", "1 crashed", "2 replaced", "3 removed", "4 expired", "5 lost"]
    );
    let addresses = [Address::Ip(SocketAddr::from(([10, 0, 0, 1], 1))), Address::Dns("a".into(), 2)];
    assert_eq!(addresses.map(|it| it.to_string()), ["10.0.0.1:1", "a:2"]);
}

#[cfg(feature = "local")]
mod local {
    use std::net::IpAddr;

    use futures::FutureExt;
    use ractor_kube::local::{Fault, Kubernetes, Pod};

    use super::*;

    implements!([Clone + Default] for Kubernetes);
    implements!([Clone] for Pod);
    implements!([Value + Eq + Copy] for Fault);

    #[allow(dead_code, reason = "it only has to compile")]
    async fn every_signature(ip: IpAddr) {
        let kubernetes: Kubernetes = Kubernetes::new();
        let pods: [Pod; 2] = [kubernetes.add_pod("a"), kubernetes.add_pod_at("b", ip)];
        let _: (kube::Client, &str, IpAddr) = (kubernetes.client(), pods[0].name(), pods[0].ip());
        let _: Builder = Cluster::builder("shop").local(&pods[0]);
        let faults = [
            Fault::Down,
            Fault::Silent,
            Fault::Status(500_u16),
            Fault::Forbidden("get"),
            Fault::LateWrites(SOON),
        ];
        let _: [(); 12] = [
            kubernetes.break_api(faults[0]),
            kubernetes.repair_api(),
            kubernetes.expire_watches(),
            kubernetes.partition(&pods),
            kubernetes.partition([&pods[0]]),
            kubernetes.heal(),
            pods[0].set_ready(false),
            send(pods[0].crash()).await,
            pods[0].restart(),
            pods[0].terminate(SOON),
            pods[0].delete(),
            pods[0].break_api(faults[1]),
        ];
    }

    #[tokio::test(start_paused = true)]
    async fn a_subscriber_has_the_present_members_as_soon_as_it_has_subscribed() {
        let cluster = Cluster::builder("shop").local(&Kubernetes::new().add_pod("a")).join().await.unwrap();
        let present = [Event::Joined(cluster.me().unwrap()), Event::Synced];
        let mut events = cluster.events();
        assert_eq!([(); 2].map(|()| events.recv().now_or_never().flatten().unwrap()), present);

        let (sender, mut heard) = tokio::sync::mpsc::unbounded_channel();
        let (actor, _) = Actor::spawn(None, Collector(sender), ()).await.unwrap();
        cluster.subscribe(&actor, |event| event);
        actor.cast(Event::Evicted).unwrap();
        assert_eq!([heard.recv().await.unwrap(), heard.recv().await.unwrap()], present);
    }
}

#[cfg(feature = "cluster")]
mod cluster {
    use std::{rc::Rc, sync::Arc};

    use ractor_kube::{Activation, CallError, CallErrorKind, EntityRef, Kind, Reply, Request};
    use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};

    use super::*;

    implements!([Clone] for Activation);
    // Neither asks anything of the types of its messages.
    implements!([Value + Copy] for Kind<Rc<u8>, Rc<u8>>, Kind<u8>);
    implements!([Clone] for EntityRef<Rc<u8>, Rc<u8>>, EntityRef<u8>);
    implements!([ractor::Message] for Request<u8, u8>, Request<u8>);
    implements!([] for Reply<u8>);
    implements!([Value + Eq + std::error::Error] for CallError);
    implements!([Value + Eq + Copy + Hash] for CallErrorKind);

    /// Neither `Sync`, `Clone` nor `Debug`.
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Number(std::cell::Cell<u32>);

    const DOUBLER: Kind<Number, Number> = Kind::new("doubler").idle_timeout(SOON);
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

    fn host() -> Builder {
        Cluster::builder("shop")
            .mesh("secret")
            .entity(DOUBLER, |activation: Activation| {
                let (identity, _): (&str, &Cluster) = (activation.identity(), activation.cluster());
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
    async fn every_signature(
        client: Arc<ClientConfig>,
        server: Arc<ServerConfig>,
        name: ServerName<'static>,
    ) {
        let cluster = host().tls(client, server, name).join().await.unwrap();
        let error: CallError = tokio::spawn(call_and_cast(cluster)).await.unwrap().unwrap_err();
        let _: (CallErrorKind, bool) = (error.kind(), error.may_have_been_delivered());
    }

    #[test]
    fn the_kinds_of_error_keep_their_numbers() {
        use CallErrorKind::*;
        let kinds = [NoHost, Unreachable, Overloaded, TooLarge, Undecodable, NotDelivered, OutcomeUnknown];
        assert_eq!((kinds.map(|it| it as u8), NAME), ([0, 1, 2, 3, 4, 5, 6], "doubler"));
    }

    #[cfg(feature = "local")]
    #[tokio::test(start_paused = true)]
    async fn an_entity_and_a_singleton_answer_right_after_the_first_join() {
        let pod = ractor_kube::local::Kubernetes::new().add_pod("a");
        let cluster = host().local(&pod).join().await.unwrap();
        let hurried = cluster.entity(DOUBLER, "y").timeout(Duration::from_secs(1));
        assert_eq!(hurried.call(Number(1.into())).await.unwrap().0.get(), 2);
        assert_eq!(call_and_cast(cluster).await.unwrap(), [4, 6]);
    }
}
