//! The application over HTTP. Any member answers for any device.

use std::{io, net::Ipv6Addr, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use ractor_kube::{CallError, Cluster, Headers};
use serde::Serialize;
use tokio::{net::TcpListener, sync::oneshot, time::timeout};

use crate::{
    fleet::{FLEET, TooHot},
    twin::{Diagnose, Read, Report, TWIN},
};

/// Returns after the signal, once the requests under way are answered.
pub async fn serve(cluster: &Cluster, port: u16, signal: impl Future<Output = ()>) -> io::Result<()> {
    let routes = Router::new()
        .route("/devices/{device}", get(read).post(report))
        .route("/devices/{device}/diagnosis", post(diagnose))
        .route("/too-hot", get(too_hot))
        .route("/readyz", get(readiness))
        .with_state(cluster.clone());
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind(("0.0.0.0", port)).await?,
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());
    signal.await;
    drop(stop);
    // A client that never finishes its request must not hold up the leave.
    let _ = timeout(Duration::from_secs(10), server).await;
    Ok(())
}

async fn report(cluster: State<Cluster>, Path(device): Path<String>, Json(report): Json<Report>) -> Response {
    answer(cluster.entity(TWIN, device).call(report).await)
}

async fn read(cluster: State<Cluster>, Path(device): Path<String>) -> Response {
    answer(cluster.entity(TWIN, device).call(Read {}).await)
}

/// This handler's span begins a trace, which continues through the twin to an analyst.
#[tracing::instrument(skip_all)]
async fn diagnose(cluster: State<Cluster>, Path(device): Path<String>, http: HeaderMap) -> Response {
    let operator = http.get("x-operator").and_then(|value| value.to_str().ok()).unwrap_or("unknown");
    let twin = cluster.entity(TWIN, device);
    answer(Headers::current().with("operator", operator).scope(twin.call(Diagnose {})).await.flatten())
}

async fn too_hot(cluster: State<Cluster>) -> Response {
    answer(cluster.singleton(FLEET).call(TooHot {}).await)
}

async fn readiness(cluster: State<Cluster>) -> (StatusCode, String) {
    let health = cluster.health();
    (if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{health}\n"))
}

fn answer(reply: Result<impl Serialize, CallError>) -> Response {
    reply.map(Json).map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, Json(error))).into_response()
}
