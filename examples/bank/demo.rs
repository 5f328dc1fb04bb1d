//! Three hosts and a gateway on the stand-in for Kubernetes, with a SQLite file. One host is killed during deposits.

use std::{path::Path, time::Duration};

use futures::future::try_join_all;
use ractor_kube::{
    Cluster,
    local::{Kubernetes, Pod},
    store::Sqlite,
};
use tokio::time::{Instant, sleep};

use crate::{
    account::{ACCOUNT, Balance, Deposit, Teller},
    service::Outcome,
};

const CUSTOMERS: [&str; 6] = ["ann", "bo", "cy", "di", "ed", "flo"];
const DEPOSITS: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(20);

/// What a customer knows of their deposits, in cents.
#[derive(Default)]
struct Receipts {
    acknowledged: u64,
    /// These deposits were under way when their host died.
    in_doubt: u64,
}

pub async fn run() -> Outcome {
    let folder = tempfile::tempdir()?;
    let file: &Path = &folder.path().join("bank.sqlite");
    let kubernetes = Kubernetes::new();
    let member = |pod: &Pod| Cluster::builder("bank").local(pod).mesh("a secret for this process alone");
    let host = |pod: &Pod| member(pod).store(Sqlite::new(file)).durable(ACCOUNT, |_| Teller).join();
    let pods: [Pod; 3] = ["host-0", "host-1", "host-2"].map(|name| kubernetes.add_pod(name));
    let _hosts: Vec<Cluster> = try_join_all(pods.iter().map(host)).await?;
    let gateway: Cluster = member(&kubernetes.add_pod("gateway")).join().await?;
    let topology = gateway.wait_for(|topology| topology.hosts(ACCOUNT.name()).count() == 3, PATIENCE).await?;
    println!("Three hosts and a gateway have joined. Each customer deposits a cent {DEPOSITS} times.");

    let owner = topology.owner(ACCOUNT.name(), CUSTOMERS[0]).ok_or("no member hosts accounts")?;
    let victim: &Pod = pods.iter().find(|pod| pod.name() == owner.pod()).ok_or("the owner is unknown")?;
    let customers = try_join_all(CUSTOMERS.map(|customer| deposit(&gateway, customer)));
    let (receipts, ()) = tokio::try_join!(customers, kill_halfway(&gateway, victim))?;

    for (customer, Receipts { acknowledged, in_doubt }) in CUSTOMERS.into_iter().zip(receipts) {
        let cents: u64 = balance(&gateway, customer).await?;
        println!("  {customer:3} has {cents} cents: {acknowledged} acknowledged, {in_doubt} in doubt");
        if !(acknowledged..=acknowledged + in_doubt).contains(&cents) {
            return Err(format!("the balance of {customer} is wrong").into());
        }
    }
    println!("The money adds up: no acknowledged deposit was lost.");
    Ok(())
}

async fn deposit(gateway: &Cluster, customer: &str) -> Outcome<Receipts> {
    let mut receipts = Receipts::default();
    for _ in 0..DEPOSITS {
        match gateway.entity(ACCOUNT, customer).call(Deposit { cents: 1 }).await {
            Ok(reply) => receipts.acknowledged += reply.map(|_| 1)?,
            Err(error) if error.may_have_been_delivered() => receipts.in_doubt += 1,
            Err(error) => return Err(error.into()),
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(receipts)
}

async fn kill_halfway(gateway: &Cluster, victim: &Pod) -> Outcome {
    let customer: &str = CUSTOMERS[0];
    let mut cents: u64 = 0;
    while cents < DEPOSITS / 2 {
        sleep(Duration::from_millis(10)).await;
        cents = balance(gateway, customer).await?;
    }
    victim.crash().await;
    let killed = Instant::now();
    println!("Killed {}, where {customer} had {cents} cents.", victim.name());
    // The first call may be sent before the gateway has noticed. Reading twice does no harm.
    let cents: u64 = match balance(gateway, customer).await {
        Ok(cents) => cents,
        Err(_) => balance(gateway, customer).await?,
    };
    println!("After {:.1?}, another host answers that {customer} has {cents} cents.", killed.elapsed());
    Ok(())
}

async fn balance(gateway: &Cluster, customer: &str) -> Outcome<u64> {
    Ok(gateway.entity(ACCOUNT, customer).call(Balance {}).await?.cents)
}
