//! Writes that a real admission webhook stops.

use std::sync::Arc;

use axum::{Json, extract::Path, serve::Listener};
use integration::*;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{assert_says, seconds};

struct Https(TcpListener, TlsAcceptor);

impl Listener for Https {
    type Io = TlsStream<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            if let Ok(stream) = self.1.accept(self.0.accept().await.unwrap().0).await {
                return (stream, ());
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

async fn deny(Path(code): Path<u16>, Json(review): Json<Value>) -> Json<Value> {
    let status = json!({"code": code, "message": "labels are frozen"});
    let response = json!({"uid": review["request"]["uid"], "allowed": false, "status": status});
    Json(json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}))
}

#[tokio::test]
async fn a_webhook_that_denies_the_patch_or_is_down_is_named() {
    let directory = &Server::shared().await.directory;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let routes = axum::Router::new().route("/{code}", axum::routing::post(deny));
    tokio::spawn(
        axum::serve(Https(listener, Arc::clone(&tls::server(directory)).into()), routes).into_future(),
    );

    let error_of = async |path: &str| {
        let bed = Bed::real().await;
        bed.pod("a").await;
        let webhook = json!({
            "name": "freeze.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("https://{address}/{path}"), "caBundle": tls::base64(&directory.join("tls.crt"))},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": bed.namespace}},
            "rules": [{"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        });
        let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        bed.request("POST", webhooks, json!({"metadata": {"name": bed.namespace}, "webhooks": [webhook]}))
            .await;
        let pod = bed.pods("/a?dryRun=All");
        let edit = json!({"metadata": {"labels": {"x": "y"}}});
        eventually(PATIENCE, async || {
            ensure(http::json(&bed.admin, "PATCH", &pod, &edit).await.is_err(), "not in force yet")
        })
        .await;
        bed.builder("a").join_timeout(seconds(12)).join().await.unwrap_err()
    };
    let errors = futures::future::join_all(["broken", "400", "403", "409", "500"].map(error_of)).await;
    assert_says(&errors[0], &["freeze.example.com", "An admission webhook does not answer"]);
    for error in &errors[1..] {
        assert_says(error, &["labels are frozen", "Denied by the admission webhook \"freeze.example.com\""]);
        assert_eq!(error.kind(), ractor_kube::ErrorKind::Refused);
    }
}
