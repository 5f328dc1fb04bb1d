//! Single requests to the API server. Each request has a deadline, and a limit on how much of the answer is read.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::{Either, select};
use http::{HeaderMap, Method, Request, header};
use http_body_util::{BodyExt, Limited};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::client::Body;
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Connection, Object, Retry,
    call::{Call, chain},
    decode::{Format, ListMeta, OBJECT_LIMIT},
    probe::Probed,
    throttle::Throttle,
};
use crate::Error;

const ERROR_BODY_LIMIT: usize = 64 * 1024;
/// A request for one object that has no answer after this time is sent a second time, on a new connection.
const SECOND_TRY: Duration = Duration::from_millis(400);
const JSON: &str = "application/json";

/// How long to wait for the API server, and when to try again.
#[derive(Clone)]
pub(crate) struct Policy {
    pub retry: Retry,
    pub request_timeout: Duration,
    pub watch_timeout: Duration,
}

pub(crate) struct Api {
    connection: Connection,
    pub cluster: Arc<str>,
    pub policy: Policy,
    /// The time that the server gave in its last answer, and the instant at which that answer arrived.
    clock: Mutex<(Timestamp, Instant)>,
    throttle: Mutex<Throttle>,
    /// Notified when a connection has turned out to be silent. The connections of the watches may be silent too.
    pub(super) found_silence: Notify,
}

impl Api {
    pub fn new(connection: Connection, cluster: Arc<str>, policy: Policy) -> Self {
        let clock = Mutex::new((Timestamp::now(), Instant::now()));
        metrics::counter!("ractor_kube_api_retries_total", "cluster" => cluster.clone()).increment(0);
        Self { connection, cluster, policy, clock, throttle: Mutex::default(), found_silence: Notify::new() }
    }

    /// The API server's time, at most a second behind. Grace periods end by the server's clock, not by our clock.
    pub fn now(&self) -> Timestamp {
        let (then, at) = *self.clock.lock();
        then.checked_add(at.elapsed()).unwrap_or(then)
    }

    /// The time that the server's last answer gave. It is never ahead of the server's clock.
    #[cfg(feature = "cluster")]
    pub fn date(&self) -> Timestamp {
        self.clock.lock().0
    }

    pub async fn get<T: Object>(&self, namespace: &str, name: &str) -> Result<T, Error> {
        self.object(Call::new::<T>("get", namespace, Some(name)), &[], None).await
    }

    pub async fn get_if_exists<T: Object>(&self, namespace: &str, name: &str) -> Result<Option<T>, Error> {
        match self.get(namespace, name).await {
            Err(error) if error.is_absent() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Like [`get_if_exists`](Self::get_if_exists), with only the permission to list.
    pub async fn get_by_list<T: Object>(&self, namespace: &str, name: &str) -> Result<Option<T>, Error> {
        let query = [("fieldSelector", &*format!("metadata.name={name}"))];
        Ok(self.list_few(namespace, &query).await?.into_iter().next())
    }

    /// Makes a list whose answer is small enough to be read whole.
    pub async fn list_few<T: Object>(
        &self,
        namespace: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, Error> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }

        let list: List<T> = self.object(Call::new::<T>("list", namespace, None), query, None).await?;
        Ok(list.items)
    }

    /// Lists only the object with that name, so the cost is the same however many objects there are. With `cached`,
    /// the API server answers from its cache and not from etcd.
    pub(super) async fn probe<T: Object>(
        &self,
        namespace: &str,
        name: Option<&str>,
        cached: bool,
    ) -> Result<Probed, Error> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            metadata: ListMeta,
            items: Option<Vec<Versioned>>,
        }

        let selector = format!("metadata.name={}", name.unwrap_or("ractor-kube-probe"));
        let mut query = vec![("limit", "1"), ("fieldSelector", &selector)];
        query.extend(cached.then_some(("resourceVersion", "0")));
        let call = Call::new::<T>("list", namespace, None);
        let list: Versioned =
            self.bounded(call, self.policy.probe_timeout(), self.read(call, &query, None)).await?;
        let object = list.items.into_iter().flatten().next().map(|item| item.metadata.resource_version);
        Ok(Probed { revision: list.metadata.resource_version, object })
    }

    /// Patches an object. `patch` is sent as a JSON patch if it is an array, and otherwise as a merge patch.
    pub async fn patch<T: Object>(&self, namespace: &str, name: &str, patch: &Value) -> Result<T, Error> {
        self.object(Call::new::<T>("patch", namespace, Some(name)), &[], Some(patch)).await
    }

    pub async fn create<T: Object>(&self, namespace: &str, name: &str, object: &Value) -> Result<T, Error> {
        self.object(Call::new::<T>("create", namespace, Some(name)), &[], Some(object)).await
    }

    /// Finds out whether `verb` is allowed on the object, and changes nothing.
    pub async fn dry_run<T: Object>(
        &self,
        verb: &'static str,
        namespace: &str,
        name: &str,
        body: Option<&Value>,
    ) -> Result<(), Error> {
        let query: &[(&str, &str)] = if body.is_some() { &[("dryRun", "All")] } else { &[] };
        let call = Call::new::<T>(verb, namespace, Some(name));
        match self.object::<IgnoredAny>(call, query, body).await {
            Err(error) if !error.is_absent() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn object<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<T, Error> {
        self.bounded(call, self.policy.request_timeout, self.hedged(|| self.read(call, query, body))).await
    }

    /// Makes a second `attempt` if the first may be on a dead connection, which only a timeout would show. A failover cannot
    /// wait for that. Every write of ours has a precondition, so a write that arrives twice takes effect once.
    async fn hedged<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let sent = Instant::now();
        let mut first = pin!(attempt());
        match timeout(SECOND_TRY, &mut first).await {
            Ok(outcome) => return outcome,
            Err(_) if !self.connection.renew(sent) => return first.await,
            Err(_) => {}
        }
        let second = pin!(attempt());
        let (outcome, other) = match select(first, second).await {
            Either::Left(ended) => ended,
            Either::Right(ended) => {
                self.found_silence.notify_waiters();
                ended
            }
        };
        match outcome {
            // After any other refusal, the other attempt can still take effect.
            Err(error) if !matches!(error.status(), Some(404 | 409 | 422)) => {
                other.await.map_err(|later| if error.status().is_none() { error } else { later })
            }
            outcome => outcome,
        }
    }

    async fn read<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<T, Error> {
        let body = Limited::new(self.send(call, query, body, JSON).await?.1, OBJECT_LIMIT);
        let bytes = body.collect().await.map_err(|error| call.failed(chain(&*error)))?.to_bytes();
        serde_json::from_slice(&bytes)
            .map_err(|error| call.failed(format_args!("unreadable answer: {error}")))
    }

    /// Makes a request whose body the caller reads piece by piece.
    pub(super) async fn open(&self, call: Call<'_>, query: &[(&str, &str)]) -> Result<(Format, Body), Error> {
        self.bounded(call, self.policy.request_timeout, self.send(call, query, None, Format::EITHER)).await
    }

    /// Makes the next request use a new connection, because the present connection has gone silent.
    pub(super) fn reconnect(&self) {
        self.connection.distrust();
    }

    /// Makes the next request use a new connection, unless the connections are new already.
    pub(super) fn suspect_silence(&self) {
        self.connection.renew(Instant::now());
    }

    /// Runs the request `work` once the throttle allows it, with the time limit `limit`, and records the outcome.
    async fn bounded<T>(
        &self,
        call: Call<'_>,
        limit: Duration,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let not_before = || self.throttle.lock().not_before(call).filter(|time| *time > Instant::now());
        if let Some(time) = not_before() {
            sleep_until(time).await;
        }
        let result = timeout(limit, work).await.unwrap_or_else(|_| Err(call.silent(limit)));
        self.throttle.lock().record(call, result.as_ref().err(), &self.policy.retry, Instant::now());
        let outcome = match result.as_ref().map_err(Error::status) {
            Ok(_) => "ok",
            Err(Some(404)) => "not_found",
            Err(Some(409)) => "conflict",
            Err(Some(429)) => "throttled",
            Err(Some(400..500)) => "refused",
            Err(Some(_)) => "server_error",
            Err(None) => "no_answer",
        };
        if matches!(result.as_ref().map_err(Error::status), Err(None | Some(401))) {
            self.connection.distrust();
        }
        metrics::counter!(
            "ractor_kube_api_requests_total",
            "cluster" => self.cluster.clone(), "verb" => call.verb, "resource" => call.resource, "outcome" => outcome
        )
        .increment(1);
        result
    }

    pub fn count_retry(&self) {
        metrics::counter!("ractor_kube_api_retries_total", "cluster" => self.cluster.clone()).increment(1);
    }

    async fn send(
        &self,
        call: Call<'_>,
        query: &[(&str, &str)],
        body: Option<&Value>,
        accept: &str,
    ) -> Result<(Format, Body), Error> {
        let request = request(call, query, body, accept).map_err(|error| call.failed(error))?;
        let client = self.connection.client().await;
        let (head, body) =
            client.send(request).await.map_err(|error| call.failed(chain(&error)))?.into_parts();
        let date = text(&head.headers, header::DATE);
        if let Some(now) = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()) {
            *self.clock.lock() = (now, Instant::now());
        }
        if head.status.is_success() {
            return Ok((Format::of(text(&head.headers, header::CONTENT_TYPE).unwrap_or(JSON)), body));
        }
        let said = Limited::new(body, ERROR_BODY_LIMIT).collect().await.map(|said| said.to_bytes());
        let retry_after = text(&head.headers, header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
        Err(call.rejected(
            head.status.as_u16(),
            &said.unwrap_or_default(),
            retry_after.map(Duration::from_secs),
        ))
    }
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn request(
    call: Call<'_>,
    query: &[(&str, &str)],
    body: Option<&Value>,
    accept: &str,
) -> http::Result<Request<Body>> {
    let mut pairs = form_urlencoded::Serializer::new(String::new());
    pairs.extend_pairs(query).extend_pairs(body.map(|_| ("fieldManager", "ractor-kube")));
    let uri = match pairs.finish() {
        query if query.is_empty() => call.path(),
        query => format!("{}?{query}", call.path()),
    };
    let request = Request::builder()
        .uri(uri)
        .header(header::ACCEPT, accept)
        .header(header::USER_AGENT, concat!("ractor-kube/", env!("CARGO_PKG_VERSION")));
    let Some(body) = body else { return request.body(Body::empty()) };
    let (method, content_type) = match call.verb {
        "patch" if body.is_array() => (Method::PATCH, "application/json-patch+json"),
        "patch" => (Method::PATCH, "application/merge-patch+json"),
        _ => (Method::POST, JSON),
    };
    request
        .method(method)
        .header(header::CONTENT_TYPE, content_type)
        .body(body.to_string().into_bytes().into())
}

/// The next piece of a body, or `None` at its end.
pub(super) async fn chunk(call: Call<'_>, body: &mut Body) -> Result<Option<Bytes>, Error> {
    let frame = body.frame().await.transpose().map_err(|error| call.failed(chain(&error)))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
