//! Counters that live on whichever pod owns them, and one coordinator for the cluster, over HTTP.

#[path = "service/logs.rs"]
mod logs;
mod service;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    response::Response,
    routing::{get, post},
};
use clap::Parser;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Activation, Cluster, Kind, Request};
use serde::{Deserialize, Serialize};
use tracing_subscriber::prelude::*;

use crate::service::{Outcome, Service, answer};

const COUNTER: Kind<Add, Count> = Kind::new("counter");
const COORDINATOR: Kind<(), Coordination> = Kind::new("coordinator");
/// The deadline of each call. It leaves time to answer the HTTP request within 5 s.
const DEADLINE: Duration = Duration::from_millis(4500);

#[derive(Serialize, Deserialize)]
struct Add {
    amount: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Count {
    pod: String,
    count: u64,
    token: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Coordination {
    pod: String,
    token: u64,
}

struct Counter;

impl Actor for Counter {
    type Msg = Request<Add, Count>;
    type State = Count;
    type Arguments = Activation;

    /// The count begins at zero in each activation. `examples/bank` keeps its state.
    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        activation: Activation,
    ) -> Result<Count, ActorProcessingErr> {
        Ok(Count { pod: own_pod(activation.cluster()), count: 0, token: activation.token() })
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        state: &mut Count,
    ) -> Result<(), ActorProcessingErr> {
        let (Add { amount }, reply) = request.into_parts();
        state.count = state.count.saturating_add(amount);
        reply.send(state.clone());
        Ok(())
    }
}

struct Coordinator(Coordination);

impl Actor for Coordinator {
    type Msg = Request<(), Coordination>;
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
        request.into_parts().1.send(self.0.clone());
        Ok(())
    }
}

/// Serves counters. The secret comes from RACTOR_KUBE_COOKIE, the pod from POD_NAME and POD_NAMESPACE.
/// While the secret is being changed, the old one comes from RACTOR_KUBE_PREVIOUS_COOKIE.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    service: Service,
    /// A directory with ca.crt, tls.crt and tls.key, for TLS between members. The certificate names the cluster
    #[arg(long)]
    tls: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::registry().with(logs::layer("error,ractor_kube=info")).init();
    service::exit_code(run(Arguments::parse()).await)
}

async fn run(Arguments { service, tls }: Arguments) -> Outcome {
    let mut builder = service
        .builder()?
        .entity(COUNTER, |activation| (Counter, activation))
        .callable_singleton(COORDINATOR, |term| {
            (Coordinator(Coordination { pod: own_pod(term.cluster()), token: term.token() }), ())
        })
        .holder_deletion_cost(1000);
    if let Some(directory) = tls {
        builder = builder.tls_files(directory, &service.cluster);
    }
    let routes =
        Router::new().route("/counters/{identity}", post(count)).route("/coordinator", get(coordinator));
    service.run(builder, routes).await
}

async fn count(State(cluster): State<Cluster>, Path(identity): Path<String>) -> Response {
    answer(cluster.entity(COUNTER, identity).timeout(DEADLINE).call(Add { amount: 1 }).await)
}

async fn coordinator(State(cluster): State<Cluster>) -> Response {
    answer(cluster.singleton(COORDINATOR).timeout(DEADLINE).call(()).await)
}

fn own_pod(cluster: &Cluster) -> String {
    cluster.me().map(|me| me.pod().to_owned()).unwrap_or_default()
}
