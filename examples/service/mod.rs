//! What the examples need to run as a pod: settings, probes, metrics, and an orderly end on SIGTERM.

use std::{
    error::Error,
    io,
    net::{Ipv4Addr, Ipv6Addr},
    process::ExitCode,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ractor_kube::{Builder, CallError, Cluster, Health};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{net::TcpListener, sync::oneshot, time::timeout};

pub type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// How long the requests under way get after SIGTERM.
const DRAIN: Duration = Duration::from_secs(10);
/// In seconds. Without buckets the exporter gives summaries, which cannot be added up over pods.
const BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0];

#[derive(clap::Args)]
pub struct Service {
    /// The cluster's name
    #[arg(long)]
    pub cluster: String,
    /// The port for links between members
    #[arg(long, value_parser = |text: &str| text.trim().parse::<u16>())]
    port: u16,
    /// The port for HTTP
    #[arg(long, value_parser = |text: &str| text.trim().parse::<u16>())]
    http: u16,
}

impl Service {
    /// A member with a mesh. While the secret is being changed, the member accepts the old secret too.
    pub fn builder(&self) -> Outcome<Builder> {
        let variable = |name: &str| std::env::var(name).unwrap_or_default();
        let secret: String = variable("RACTOR_KUBE_COOKIE");
        if secret.trim().is_empty() {
            return Err("set RACTOR_KUBE_COOKIE to the cluster's secret".into());
        }
        let builder: Builder = Cluster::builder(&self.cluster).port(self.port).mesh(secret);
        Ok(builder.previous_secret(variable("RACTOR_KUBE_PREVIOUS_COOKIE")))
    }

    /// Joins, serves `routes` until SIGTERM, and leaves.
    pub async fn run(&self, builder: Builder, routes: Router<Cluster>) -> Outcome {
        let mut signal = Box::pin(ractor_kube::shutdown_signal()?);
        let metrics: PrometheusHandle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
        tokio::spawn(upkeep(metrics.clone()));
        let cluster: Cluster = tokio::select! {
            cluster = builder.join() => cluster?,
            () = &mut signal => return Ok(()),
        };
        let routes: Router = routes
            .route("/readyz", get(async |State(cluster)| probe(&cluster, Health::is_ready)))
            .route("/livez", get(async |State(cluster)| probe(&cluster, Health::is_live)))
            .route("/status", get(async |State(cluster): State<Cluster>| Json(cluster.report())))
            .route("/status/{kind}", get(identities))
            .route("/metrics", get(async move || metrics.render()))
            .with_state(cluster.clone());
        let served: io::Result<()> = serve(routes, self.http, signal).await;
        cluster.leave().await?;
        Ok(served.map_err(|error| format!("cannot serve HTTP on port {}: {error}", self.http))?)
    }
}

/// Returns after the signal, once the requests under way are answered.
async fn serve(routes: Router, port: u16, signal: impl Future<Output = ()>) -> io::Result<()> {
    let listener: TcpListener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());
    signal.await;
    drop(stop);
    // A client that never finishes its request must not hold up the leave.
    let _ = timeout(DRAIN, server).await;
    Ok(())
}

/// The reply as JSON, or 503 for a call that has failed.
pub fn answer(reply: Result<impl Serialize, CallError>) -> Response {
    let unavailable =
        |error: CallError| (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"error": error.to_string()})));
    reply.map(Json).map_err(unavailable).into_response()
}

pub fn exit_code(outcome: Outcome) -> ExitCode {
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn probe(cluster: &Cluster, passes: fn(&Health) -> bool) -> (StatusCode, String) {
    let health: Health = cluster.health();
    (if passes(&health) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{health}\n"))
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

/// The recorder keeps every sample of a histogram until `run_upkeep` is called.
async fn upkeep(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}
