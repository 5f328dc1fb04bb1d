//! The bank over HTTP. Any member answers for any account.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use ractor_kube::Cluster;
use serde_json::json;

use crate::{
    account::{ACCOUNT, Balance, Deposit},
    service::answer,
};

pub fn all() -> Router<Cluster> {
    Router::new().route("/accounts/{id}", get(balance)).route("/accounts/{id}/deposit", post(deposit))
}

async fn balance(cluster: State<Cluster>, Path(id): Path<String>) -> Response {
    answer(cluster.entity(ACCOUNT, id).call(Balance {}).await)
}

async fn deposit(cluster: State<Cluster>, Path(id): Path<String>, Json(deposit): Json<Deposit>) -> Response {
    match cluster.entity(ACCOUNT, id).call(deposit).await {
        Ok(Ok(account)) => Json(account).into_response(),
        Ok(Err(overflow)) => {
            (StatusCode::CONFLICT, Json(json!({"error": overflow.to_string()}))).into_response()
        }
        Err(error) => answer(Err::<(), _>(error)),
    }
}
