//! A cluster on the embedded stand-in: members join, one crashes, one leaves, and ownership moves.
//!
//! Run it with `cargo run --example local --features local`.

use std::time::Duration;

use ractor_kube::{Cluster, Error, Event, Events, local::Kubernetes};

const CART: &str = "shop.v1/Cart";
const USERS: [&str; 6] = ["ada", "bo", "cy", "di", "ed", "flo"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let kubernetes = Kubernetes::new();
    let observer = Cluster::builder("shop").client(kubernetes.client()).observe().await?;
    let mut events = observer.events();

    println!("Three members join.");
    let pods = ["shop-0", "shop-1", "shop-2"].map(|name| kubernetes.add_pod(name));
    let mut members: Vec<Cluster> = Vec::new();
    for pod in &pods {
        members.push(Cluster::builder("shop").kind(CART).local(pod).join().await?);
    }
    report(&observer, &mut events, 3).await?;

    println!("\nshop-1 crashes. Only its carts move.");
    pods[1].crash().await;
    report(&observer, &mut events, 2).await?;

    println!("\nshop-2 leaves gracefully.");
    members[2].leave().await?;
    report(&observer, &mut events, 1).await?;
    members[0].leave().await
}

/// Waits for `count` members, then prints what happened and who owns each cart.
async fn report(observer: &Cluster, events: &mut Events, count: usize) -> Result<(), Error> {
    let topology = observer.wait_for(|topology| topology.len() == count, Duration::from_secs(4)).await?;
    while let Some(Some(event)) = futures::FutureExt::now_or_never(events.recv()) {
        if event != Event::Synced {
            println!("  {event}");
        }
    }
    for host in topology.hosts(CART) {
        let owned: Vec<&str> =
            USERS.into_iter().filter(|user| topology.owner(CART, user) == Some(host)).collect();
        println!("  {} owns the carts {owned:?}", host.pod());
    }
    Ok(())
}
