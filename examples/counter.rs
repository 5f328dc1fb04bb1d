//! Counters that live on whichever pod owns them, and one coordinator for the cluster, over HTTP.

use std::{
    error::Error,
    io::{self, IsTerminal},
    net::{Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use clap::Parser;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Activation, CallError, Cluster, Health, Kind, Request};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

const COUNTER: Kind<Add, Count> = Kind::new("counter");
const COORDINATOR: Kind<(), Coordination> = Kind::new("coordinator");
/// The deadline of each call. It leaves time to answer the HTTP request within 5 s.
const DEADLINE: Duration = Duration::from_millis(4500);
/// In seconds. Without buckets the exporter gives summaries, which cannot be added up over pods.
const BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0];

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

    /// A real entity would load its state here.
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
    /// The cluster's name
    #[arg(long)]
    cluster: String,
    /// The port for links between members
    #[arg(long, value_parser = |text: &str| text.trim().parse::<u16>())]
    port: u16,
    /// The port for HTTP
    #[arg(long, value_parser = |text: &str| text.trim().parse::<u16>())]
    http: u16,
    /// A directory with ca.crt, tls.crt and tls.key, for TLS between members. The certificate names the cluster
    #[arg(long)]
    tls: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("error,ractor_kube=info"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let secret = std::env::var("RACTOR_KUBE_COOKIE").ok().filter(|secret| !secret.trim().is_empty());
    let secret = secret.ok_or("set RACTOR_KUBE_COOKIE to the cluster's secret")?;
    let mut signal = Box::pin(ractor_kube::shutdown_signal()?);
    let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    tokio::spawn(upkeep(metrics.clone()));

    let mut builder = Cluster::builder(&arguments.cluster)
        .port(arguments.port)
        .mesh(secret)
        .previous_secret(std::env::var("RACTOR_KUBE_PREVIOUS_COOKIE").unwrap_or_default())
        .entity(COUNTER, |activation| (Counter, activation))
        .callable_singleton(COORDINATOR, |term| {
            (Coordinator(Coordination { pod: own_pod(term.cluster()), token: term.token() }), ())
        })
        .holder_deletion_cost(1000);
    if let Some(directory) = arguments.tls {
        builder = builder.tls_files(directory, &arguments.cluster);
    }
    let cluster = tokio::select! {
        cluster = builder.join() => cluster?,
        () = &mut signal => return Ok(()),
    };
    let served = serve(&cluster, arguments.http, metrics, signal).await;
    cluster.leave().await?;
    Ok(served.map_err(|error| format!("cannot serve HTTP on port {}: {error}", arguments.http))?)
}

/// Returns after the signal, once the requests under way are answered.
async fn serve(
    cluster: &Cluster,
    port: u16,
    metrics: PrometheusHandle,
    signal: impl Future<Output = ()>,
) -> io::Result<()> {
    let routes = Router::new()
        .route("/counters/{identity}", post(count))
        .route("/coordinator", get(coordinator))
        .route("/readyz", get(async |State(cluster)| probe(&cluster, Health::is_ready)))
        .route("/livez", get(async |State(cluster)| probe(&cluster, Health::is_live)))
        .route("/status", get(async |State(cluster): State<Cluster>| Json(cluster.report())))
        .route("/status/{kind}", get(identities))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(cluster.clone());
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { stopped.await.unwrap_or(()) });
    let server = tokio::spawn(server.into_future());
    signal.await;
    drop(stop);
    // A client that never finishes its request must not hold up the leave.
    let _ = tokio::time::timeout(DEADLINE, server).await;
    Ok(())
}

async fn count(State(cluster): State<Cluster>, Path(identity): Path<String>) -> Response {
    answer(cluster.entity(COUNTER, identity).timeout(DEADLINE).call(Add { amount: 1 }).await)
}

async fn coordinator(State(cluster): State<Cluster>) -> Response {
    answer(cluster.singleton(COORDINATOR).timeout(DEADLINE).call(()).await)
}

#[derive(Deserialize)]
struct Page {
    after: Option<String>,
    limit: Option<usize>,
}

async fn identities(
    State(cluster): State<Cluster>,
    Path(kind): Path<String>,
    Query(page): Query<Page>,
) -> Result<Json<Vec<String>>, StatusCode> {
    cluster
        .identities(&kind, page.after.as_deref(), page.limit.unwrap_or(100).min(1000))
        .map(Json)
        .ok_or(StatusCode::NOT_FOUND)
}

fn answer(reply: Result<impl Serialize, CallError>) -> Response {
    match reply {
        Ok(reply) => Json(reply).into_response(),
        Err(error) => {
            (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"error": error.to_string()}))).into_response()
        }
    }
}

fn probe(cluster: &Cluster, passes: fn(&Health) -> bool) -> (StatusCode, String) {
    let health = cluster.health();
    (if passes(&health) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{health}\n"))
}

fn own_pod(cluster: &Cluster) -> String {
    cluster.me().map(|me| me.pod().to_owned()).unwrap_or_default()
}

/// The recorder keeps every sample of a histogram until this is called.
async fn upkeep(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}
