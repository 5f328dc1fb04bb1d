//! The application over HTTP. Any member answers for any device.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::HeaderMap,
    response::Response,
    routing::{get, post},
};
use ractor_kube::{Cluster, Headers};

use crate::{
    fleet::{FLEET, TooHot},
    service::answer,
    twin::{Diagnose, Read, Report, TWIN},
};

pub fn routes() -> Router<Cluster> {
    Router::new()
        .route("/devices/{device}", get(read).post(report))
        .route("/devices/{device}/diagnosis", post(diagnose))
        .route("/too-hot", get(too_hot))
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
