//! The bank over HTTP. Any member answers for any account, and every `POST` honours an `Idempotency-Key`.

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use ractor_kube::{CallError, CallErrorKind, Cluster, EntityRef, PerMessage};
use serde_json::json;

use crate::{
    account::{ACCOUNT, AccountMessage, Balance, Deposit, Funds, Later, Refusal, Transfer},
    service::answer,
};

pub fn all() -> Router<Cluster> {
    Router::new()
        .route("/accounts/{id}", get(balance))
        .route("/accounts/{id}/deposit", post(deposit))
        .route("/accounts/{id}/transfer", post(transfer))
        .route("/accounts/{id}/later", post(later))
        // A count that keeps growing shows a leak.
        .route("/tasks", get(async || Json(tokio::runtime::Handle::current().metrics().num_alive_tasks())))
}

/// The account in the request's path, with the request's idempotency key.
struct Account(EntityRef<AccountMessage, PerMessage>);

impl FromRequestParts<Cluster> for Account {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, cluster: &Cluster) -> Result<Self, Response> {
        let Path(id) =
            Path::<String>::from_request_parts(parts, cluster).await.map_err(IntoResponse::into_response)?;
        let account = cluster.entity(ACCOUNT, id);
        match parts
            .headers
            .get("idempotency-key")
            .filter(|_| !parts.method.is_safe())
            .map(|key| str::from_utf8(key.as_bytes()))
        {
            None => Ok(Self(account)),
            // Some clients put the key in quotes.
            Some(Ok(key)) => Ok(Self(account.idempotency_key(key.trim().trim_matches('"')))),
            Some(Err(_)) => Err(refuse(StatusCode::UNPROCESSABLE_ENTITY, "the Idempotency-Key is not UTF-8")),
        }
    }
}

async fn balance(Account(account): Account) -> Response {
    answer(account.call(Balance {}).await)
}

async fn deposit(Account(account): Account, Json(deposit): Json<Deposit>) -> Response {
    account.call(deposit).await.map_or_else(fail, show_funds)
}

async fn transfer(Account(account): Account, Json(transfer): Json<Transfer>) -> Response {
    account.call(transfer).await.map_or_else(fail, show_funds)
}

async fn later(Account(account): Account, Json(later): Json<Later>) -> Response {
    account.call(later).await.map_or_else(fail, |()| Json(json!({})).into_response())
}

fn show_funds(reply: Result<Funds, Refusal>) -> Response {
    match reply {
        Ok(funds) => Json(funds).into_response(),
        Err(refusal @ Refusal::NoReceiver) => refuse(StatusCode::UNPROCESSABLE_ENTITY, refusal),
        Err(refusal) => refuse(StatusCode::CONFLICT, refusal),
    }
}

fn fail(error: CallError) -> Response {
    match error.kind() {
        CallErrorKind::BadKey => refuse(StatusCode::UNPROCESSABLE_ENTITY, error),
        _ => answer(Err::<(), _>(error)),
    }
}

fn refuse(status: StatusCode, cause: impl ToString) -> Response {
    (status, Json(json!({"error": cause.to_string()}))).into_response()
}
