//! The types and signatures that every build has.

use std::{collections::BTreeMap, fmt::Display, hash::Hash, net::SocketAddr, time::SystemTime};

use ractor::ActorRef;
use ractor_kube::{
    Address, AddressFamily, Builder, Cluster, Error, ErrorKind, Event, Events, Health, Holder, LeftReason,
    Member, NonMember, Report, Retry, Status, Term, Topology, shutdown_signal,
};

use crate::{Collector, SOON, Value, send};

implements!([] for Builder);
implements!([Clone] for Cluster, Term);
implements!([futures::Stream<Item = Event>] for Events);
implements!([Value] for Topology);
implements!([Clone + serde::Serialize] for Report);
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

#[allow(dead_code, reason = "it only has to compile")]
async fn every_signature(
    client: ractor_kube::kube::Client,
    parent: ractor_kube::ractor::ActorCell,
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
        .stand_aside()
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
    let _: Report = cluster.report();
    send(cluster.stand_aside()).await?;
    send(cluster.come_back()).await?;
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
    let statuses = [Status::Up, Status::NotReady, Status::Leaving, Status::Down, Status::Aside];
    assert_eq!(
        statuses.map(|it| format!("{} {it}", it as u8)),
        ["0 up", "1 not_ready", "2 leaving", "3 down", "4 aside"]
    );
    assert_eq!(
        [Graceful, Crashed, Replaced, Removed, Expired, Lost].map(|it| format!("{} {it}", it as u8)),
        ["0 graceful", "1 crashed", "2 replaced", "3 removed", "4 expired", "5 lost"]
    );
    let addresses = [Address::Ip(SocketAddr::from(([10, 0, 0, 1], 1))), Address::Dns("a".into(), 2)];
    assert_eq!(addresses.map(|it| it.to_string()), ["10.0.0.1:1", "a:2"]);
}
