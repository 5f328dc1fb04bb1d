//! The stand-in's HTTP API, and its faults.

use std::{collections::HashMap, future::pending, io, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use jiff::fmt::rfc2822::DateTimePrinter;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Fault, NAMESPACE, Process,
    store::{Key, Rejection},
    world::Shared,
};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// One client's connection to the server.
#[derive(Clone)]
struct Session {
    kubernetes: Shared,
    process: Option<Process>,
}

struct Call {
    verb: &'static str,
    key: Key,
    query: HashMap<String, String>,
    body: Value,
}

pub(super) fn client(kubernetes: Shared, process: Option<Process>) -> kube::Client {
    let session = Session { kubernetes, process };
    kube::Client::new(tower::service_fn(move |request| session.clone().serve(request)), NAMESPACE)
}

impl Session {
    fn fault(&self) -> Option<Fault> {
        if self.process.as_ref().is_some_and(|process| process.dead.is_cancelled()) {
            return Some(Fault::Down);
        }
        let faults = &self.kubernetes.world().faults;
        let pod = self.process.as_ref().map(|process| process.pod.clone());
        faults.get(&pod).or(faults.get(&None)).copied()
    }

    async fn serve(self, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
        let Some(call) = Call::parse(request).await else {
            return Ok(self.reject("", (404, "the server could not find the requested resource".into())));
        };
        let name = call.key.name.clone();
        let outcome = match self.fault() {
            Some(Fault::Down) => return Err(io::ErrorKind::ConnectionRefused.into()),
            Some(Fault::Silent) => pending().await,
            Some(Fault::Status(code)) => {
                return Ok(self.reject("", (code, "the stand-in is set to fail".into())));
            }
            Some(Fault::Forbidden(verb)) if verb == call.verb => {
                Err((403, format!("{} is forbidden: the user cannot {verb} them", call.key.resource)))
            }
            Some(Fault::LateWrites(delay)) if matches!(call.verb, "patch" | "create" | "delete") => {
                let server = self.clone();
                tokio::spawn(async move {
                    sleep(delay).await;
                    server.execute(call)
                });
                pending().await
            }
            _ if call.verb == "watch" => return Ok(self.respond(200, self.clone().watch(call))),
            _ => self.execute(call),
        };
        Ok(match outcome {
            Ok(object) => self.respond(200, whole(&object)),
            Err(rejection) => self.reject(&name, rejection),
        })
    }

    fn execute(&self, call: Call) -> Result<Value, Rejection> {
        let Call { key, body, .. } = &call;
        let kubernetes = &self.kubernetes;
        match call.verb {
            "get" => kubernetes.world().store.get(key),
            "list" => {
                let name = call.parameter("fieldSelector").strip_prefix("metadata.name=").unwrap_or_default();
                let collection = Key { name: name.into(), ..key.clone() };
                Ok(kubernetes.world().store.list(&collection, call.parameter("labelSelector")))
            }
            "create" if call.query.contains_key("dryRun") => Ok(body.clone()),
            _ if call.query.contains_key("dryRun") => kubernetes.world().store.get(key),
            "create" => kubernetes.change(|world| world.store.create(key, call.body.clone())),
            "patch" if body.is_object() => kubernetes.change(|world| world.store.patch(key, body)),
            "patch" if body.is_array() => kubernetes.change(|world| world.store.json_patch(key, body)),
            "delete" => {
                let grace = body["gracePeriodSeconds"].as_u64().map(Duration::from_secs);
                kubernetes.change(|world| world.store.delete(key, grace))
            }
            _ => Err((405, "the stand-in takes get, list, watch, create, patch and delete".into())),
        }
    }

    fn watch(self, call: Call) -> Body {
        let seconds: u32 = call.parameter("timeoutSeconds").parse().unwrap_or(1800);
        let end = Instant::now() + Duration::from_secs(seconds.into());
        let from: u64 =
            call.parameter("resourceVersion").parse().unwrap_or(self.kubernetes.world().store.version);
        let lines = futures::stream::try_unfold(Some((self, call, from)), move |state| async move {
            let Some((session, call, from)) = state else { return Ok(None) };
            let (lines, next) = session.next_lines(&call, from, end).await?;
            Ok(Some((Frame::data(lines.into()), next.map(|next| (session, call, next)))))
        });
        StreamBody::new(lines).boxed_unsync()
    }

    /// Waits for the watch events that follow the version `from`. Returns their lines, and the version to go on from,
    /// which is `None` if the watch ends with these lines.
    async fn next_lines(
        &self,
        call: &Call,
        mut from: u64,
        end: Instant,
    ) -> io::Result<(String, Option<u64>)> {
        let mut changed = self.kubernetes.changes();
        let last =
            |kind: &str, object: Value| Ok((format!("{}\n", json!({"type": kind, "object": object})), None));
        loop {
            match self.fault() {
                Some(Fault::Down | Fault::Status(_)) => return Err(io::ErrorKind::ConnectionReset.into()),
                Some(Fault::Silent) => pending().await,
                _ => {}
            }
            let lines = {
                let store = &self.kubernetes.world().store;
                let lines = store.events(&call.key, call.parameter("labelSelector"), from);
                from = store.version;
                lines
            };
            match lines {
                None => return last("ERROR", status("", &(410, "too old resource version".into()))),
                Some(lines) if !lines.is_empty() => return Ok((lines, Some(from))),
                Some(_) => {}
            }
            if timeout_at(end, changed.changed()).await.is_err() {
                return last("BOOKMARK", json!({"metadata": {"resourceVersion": from.to_string()}}));
            }
        }
    }

    fn reject(&self, name: &str, rejection: Rejection) -> Response<Body> {
        self.respond(rejection.0, whole(&status(name, &rejection)))
    }

    fn respond(&self, code: u16, body: Body) -> Response<Body> {
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&self.kubernetes.world().store.now());
        if let Some(date) = date.ok().and_then(|date| HeaderValue::try_from(date).ok()) {
            response.headers_mut().insert(header::DATE, date);
        }
        response
    }
}

fn status(name: &str, (code, message): &Rejection) -> Value {
    let reason =
        StatusCode::from_u16(*code).ok().and_then(|code| code.canonical_reason()).unwrap_or_default();
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": code,
        "reason": reason.replace(' ', ""), "message": message, "details": {"name": name},
    })
}

fn whole(object: &Value) -> Body {
    Full::from(object.to_string()).map_err(io::Error::other).boxed_unsync()
}

impl Call {
    async fn parse(request: Request<kube::client::Body>) -> Option<Self> {
        let (head, body) = request.into_parts();
        let body: Value = serde_json::from_slice(&body.collect_bytes().await.ok()?).unwrap_or_default();
        let query: HashMap<String, String> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let mut path = head.uri.path().split_once("/v1/namespaces/")?.1.split('/');
        let namespace = path.next()?;
        let resource = path.next().filter(|resource| matches!(*resource, "pods" | "leases"))?;
        let (verb, name) = match (head.method.as_str(), path.next()) {
            ("GET", None) if query.contains_key("watch") => ("watch", ""),
            ("GET", None) => ("list", ""),
            ("GET", Some(name)) => ("get", name),
            ("POST", None) => ("create", body["metadata"]["name"].as_str()?),
            ("PATCH", Some(name)) => ("patch", name),
            ("DELETE", Some(name)) => ("delete", name),
            (_, name) => ("other", name.unwrap_or_default()),
        };
        let key = Key { resource: resource.into(), namespace: namespace.into(), name: name.into() };
        Some(Self { verb, key, query, body })
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }
}
