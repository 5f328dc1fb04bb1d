//! The workload of `tests/support/workload.rs` as a program. Its arguments are a role and a port.
//!
//! A `host` runs the entities until SIGTERM. A `load` calls them, and prints its findings every second. On
//! SIGTERM it waits for the backlogs, and prints them a last time. A `sweep` does the same, but only calls 10,000 idle entities
//! in turn.

#[path = "../../../tests/support/workload.rs"]
mod workload;

use std::time::Duration;

use ractor_kube::{Cluster, Error, shutdown_signal};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

#[tokio::main]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt()
        .with_env_filter("ractor_kube=info")
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .init();
    let arguments: Vec<String> = std::env::args().collect();
    let signal = shutdown_signal()?;
    let builder =
        Cluster::builder("shop").port(arguments[2].parse().unwrap()).mesh("a-secret-for-tests-only");
    if arguments[1] == "host" {
        let cluster = workload::host(builder).join().await?;
        println!("joined");
        signal.await;
        return cluster.leave().await;
    }
    let audit = workload::Audit::default();
    let (done, is_done) = watch::channel(false);
    let cluster = audit.host(builder).join().await?;
    let print = |is_last: bool| println!("{}", json!({"is_last": is_last, "findings": audit.findings()}));
    let report = async {
        let mut signal = std::pin::pin!(signal);
        while tokio::time::timeout(Duration::from_secs(1), &mut signal).await.is_err() {
            print(false);
        }
        done.send_replace(true);
    };
    if arguments[1] == "sweep" {
        tokio::join!(audit.sweep(&cluster, 10_000, is_done), report);
    } else {
        tokio::join!(audit.load(&cluster, 8, is_done), report);
    }
    print(true);
    // The hosts' entities need their auditor until they stop.
    sleep(Duration::MAX).await;
    Ok(())
}
