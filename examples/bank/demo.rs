//! Three hosts and a gateway on the stand-in for Kubernetes, with a SQLite file. One host is killed during transfers.

use std::{path::Path, time::Duration};

use futures::future::try_join_all;
use ractor_kube::{
    Cluster,
    local::{Kubernetes, Pod},
    store::Sqlite,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    account::{ACCOUNT, Balance, Deposit, Teller, Transfer},
    service::Outcome,
};

const CUSTOMERS: [&str; 6] = ["ann", "bo", "cy", "di", "ed", "flo"];
const OPENING_CENTS: u64 = 1000;
const TRANSFERS: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(20);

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
    for customer in CUSTOMERS {
        gateway.entity(ACCOUNT, customer).call(Deposit { cents: OPENING_CENTS }).await??;
    }
    println!(
        "Three hosts and a gateway have joined. Each customer has {OPENING_CENTS} cents, and pays the next {TRANSFERS} times."
    );

    let owner = topology.owner(ACCOUNT.name(), CUSTOMERS[0]).ok_or("no member hosts accounts")?;
    let victim: &Pod = pods.iter().find(|pod| pod.name() == owner.pod()).ok_or("the owner is unknown")?;
    let halfway = Notify::new();
    let customers = try_join_all((0..CUSTOMERS.len()).map(|index| pay_next(&gateway, index, &halfway)));
    tokio::try_join!(customers, kill(&gateway, victim, &halfway))?;

    for (index, customer) in CUSTOMERS.into_iter().enumerate() {
        let received: u64 = TRANSFERS * payment((index + CUSTOMERS.len() - 1) % CUSTOMERS.len());
        let paid: u64 = TRANSFERS * payment(index);
        until_balance(&gateway, customer, OPENING_CENTS + received - paid).await?;
        println!(
            "  {customer:3} has paid {paid} cents, has received {received}, and has {}",
            balance(&gateway, customer).await?
        );
    }
    println!("The money adds up: no call failed, and every transfer was made once.");
    Ok(())
}

/// Each customer pays another amount, so that a lost or a repeated transfer would show.
fn payment(index: usize) -> u64 {
    index as u64 + 1
}

async fn pay_next(gateway: &Cluster, index: usize, halfway: &Notify) -> Outcome {
    let to: &str = CUSTOMERS[(index + 1) % CUSTOMERS.len()];
    for count in 0..TRANSFERS {
        if count == TRANSFERS / 2 {
            halfway.notify_one();
        }
        gateway
            .entity(ACCOUNT, CUSTOMERS[index])
            .call(Transfer { to: to.into(), cents: payment(index) })
            .await??;
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

async fn kill(gateway: &Cluster, victim: &Pod, halfway: &Notify) -> Outcome {
    halfway.notified().await;
    victim.crash().await;
    let killed = Instant::now();
    println!("Killed {}, which had the account of {}.", victim.name(), CUSTOMERS[0]);
    balance(gateway, CUSTOMERS[0]).await?;
    println!("After {:.1?}, another host answers for that account.", killed.elapsed());
    Ok(())
}

/// The last credits may still be on their way.
async fn until_balance(gateway: &Cluster, customer: &str, cents: u64) -> Outcome {
    let began = Instant::now();
    while balance(gateway, customer).await? != cents {
        if began.elapsed() > PATIENCE {
            return Err(format!("the balance of {customer} is wrong").into());
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

async fn balance(gateway: &Cluster, customer: &str) -> Outcome<u64> {
    Ok(gateway.entity(ACCOUNT, customer).call(Balance {}).await?.cents)
}
