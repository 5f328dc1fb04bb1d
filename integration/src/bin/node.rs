//! A member with a mesh, for the tests that need separate processes.
//!
//! It prints its events, and whom it can call through ractor's process group `greeters`. Its
//! arguments are a cluster, a port, and optionally a directory with `tls.crt` and `tls.key`.
//! With `SCRIPTED` set, it has no greeter, and follows the commands on its standard input.

#[path = "node/script.rs"]
mod script;

use std::{collections::BTreeSet, path::Path, time::Duration};

use integration::tls;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, rpc::CallResult};
use ractor_cluster::RactorClusterMessage;
use ractor_kube::{Builder, Cluster};

#[derive(RactorClusterMessage)]
enum Greeting {
    #[rpc]
    Who(RpcReplyPort<String>),
}

struct Greeter;

impl Actor for Greeter {
    type Msg = Greeting;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Greeting>, (): ()) -> Result<(), ActorProcessingErr> {
        ractor::pg::join("greeters".to_owned(), vec![myself.get_cell()]);
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Greeting>,
        Greeting::Who(reply): Greeting,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let _ = reply.send(std::env::var("POD_NAME")?);
        Ok(())
    }
}

fn with_tls(builder: Builder, directory: &Path) -> Builder {
    let client = tls::client(directory);
    let server = tls::server(directory);
    builder.tls(client, server, "127.0.0.1".try_into().unwrap())
}

async fn greet() {
    let mut known: BTreeSet<String> = BTreeSet::new();
    loop {
        let mut answered: BTreeSet<String> = BTreeSet::new();
        for greeter in ractor::pg::get_members(&"greeters".to_owned()) {
            let greeter: ActorRef<Greeting> = greeter.into();
            if let Ok(CallResult::Success(pod)) =
                greeter.call(Greeting::Who, Some(Duration::from_secs(5))).await
            {
                answered.insert(pod);
            }
        }
        if answered != known {
            println!("greeters: {}.", Vec::from_iter(answered.clone()).join(" "));
            known = answered;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    tracing_subscriber::fmt().with_env_filter("ractor_kube=debug").with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().collect();
    let mut builder = Cluster::builder(&arguments[1]).port(arguments[2].parse().unwrap());
    builder = builder.mesh(std::env::var("RACTOR_KUBE_COOKIE").unwrap());
    builder = builder.previous_secret(std::env::var("PREVIOUS").unwrap_or_default());
    builder = builder.advertise(std::env::var("ADVERTISE").unwrap_or_default());
    if let Some(directory) = arguments.get(3) {
        builder = with_tls(builder, Path::new(directory));
    }
    if std::env::var_os("SCRIPTED").is_some() {
        return script::run(builder).await;
    }
    let cluster = builder.join().await.unwrap();
    Actor::spawn(None, Greeter, ()).await.unwrap();
    tokio::spawn(greet());
    let mut events = cluster.events();
    tokio::spawn(async move {
        while let Some(event) = events.recv().await {
            println!("{event}");
        }
    });
    cluster.leave_on_signal().await.unwrap();
}
