//! Plain requests, to an API server or to the `counter` example.

use kube::{Client, Config};
use serde_json::Value;

use crate::PATIENCE;

/// A client for a plain HTTP server, which never retries by itself.
pub fn client(url: &str) -> Client {
    let mut config = Config::new(url.parse().unwrap());
    config.default_retry = false;
    config.try_into().unwrap()
}

/// The status and the body. The status is 0 if there was no answer.
pub async fn send(client: &Client, method: &str, path: &str, body: &str) -> (u16, String) {
    let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
    send_request(client, request, body).await
}

/// Like [`send`], for a request with headers of its own.
pub async fn send_request(client: &Client, request: http::request::Builder, body: &str) -> (u16, String) {
    let answer = async {
        let (head, body) =
            client.send(request.body(body.as_bytes().to_vec().into()).unwrap()).await?.into_parts();
        kube::Result::Ok((
            head.status.as_u16(),
            String::from_utf8_lossy(&body.collect_bytes().await?).into_owned(),
        ))
    };
    match tokio::time::timeout(PATIENCE, answer).await {
        Ok(answer) => answer.unwrap_or_else(|error: kube::Error| (0, error.to_string())),
        Err(elapsed) => (0, elapsed.to_string()),
    }
}

/// The JSON of a successful answer, or else the status and the body.
pub async fn json(client: &Client, method: &str, path: &str, body: &Value) -> Result<Value, String> {
    match send(client, method, path, &if body.is_null() { String::new() } else { body.to_string() }).await {
        (200..300, body) => serde_json::from_str(&body).map_err(|_| body),
        (status, body) => Err(format!("{status} for {method} {path}: {body}")),
    }
}
