//! A proxy between members and the real API server, which fails as a test tells it to.

use std::{future::pending, io, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Request, State},
    response::Response,
};
use bytes::Bytes;
use futures::{StreamExt, future::OptionFuture};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    task::JoinHandle,
    time::{Instant, sleep},
};

/// A request, as a rule sees it.
#[derive(Clone, Debug)]
pub struct Call {
    /// `get`, `list`, `watch`, `patch`, `create`, or `probe` for a list of one object at the most.
    pub verb: &'static str,
    /// The path and the query. A rule may change it.
    pub uri: String,
    /// When it came.
    pub at: Instant,
}

/// What to do with a request.
#[derive(Clone)]
pub enum Action {
    /// Forward it.
    Pass,
    /// Answer it with this status and body.
    Answer(u16, String),
    /// Answer it with 429, and this many seconds as `Retry-After`.
    Throttle(u64),
    /// Forward it after this long, even if the client has given up.
    Delay(Duration),
    /// Never answer it.
    Silence,
    /// Forward it when the semaphore has a permit, even if the client has given up.
    Hold(Arc<Semaphore>),
    /// Forward it, and never pass on the answer.
    LoseAnswer,
    /// Begin a list, and never finish it.
    Stall,
    /// Forward it, and end the answer after this long.
    EndAfter(Duration),
    /// Forward it as a request for JSON, and change each line of the answer.
    Rewrite(Arc<dyn Fn(String) -> String + Send + Sync>),
}

type Rule = dyn FnMut(&mut Call) -> Action + Send;

/// What becomes of the answers that are being streamed.
#[derive(Clone, Copy, PartialEq)]
enum Break {
    Cut,
    Silence,
}

struct Shared {
    upstream: kube::Client,
    rule: Mutex<Box<Rule>>,
    calls: Mutex<Vec<Call>>,
    formats: Mutex<Vec<(&'static str, String)>>,
    breaks: watch::Sender<Break>,
}

/// The proxy. It stops when it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    /// Where it listens.
    pub url: String,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Starts to listen after `delay`. Requests go on with the credentials of `upstream`.
    pub async fn start(upstream: kube::Client, delay: Duration) -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST, upstream, delay).await
    }

    /// The same at another address of this host.
    pub async fn start_at(address: Ipv4Addr, upstream: kube::Client, delay: Duration) -> Self {
        let rule: Mutex<Box<Rule>> = Mutex::new(Box::new(|_| Action::Pass));
        let shared = Arc::new(Shared {
            upstream,
            rule,
            calls: Mutex::default(),
            formats: Mutex::default(),
            breaks: watch::Sender::new(Break::Cut),
        });
        let port = crate::free_port();
        let routes = axum::Router::new().fallback(serve).with_state(shared.clone());
        let listen = async move || TcpListener::bind((address, port)).await.unwrap();
        let listener = if delay.is_zero() { Some(listen().await) } else { None };
        let task = tokio::spawn(async move {
            sleep(delay).await;
            let listener = if let Some(listener) = listener { listener } else { listen().await };
            axum::serve(listener, routes).await.unwrap();
        });
        Self { shared, url: format!("http://{address}:{port}"), task }
    }

    /// A client that goes through the proxy.
    pub fn client(&self) -> kube::Client {
        crate::http::client(&self.url)
    }

    /// Decides on each request from now on.
    pub fn rule(&self, rule: impl FnMut(&mut Call) -> Action + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Applies `action` to the next request with this verb, and passes all others.
    pub fn once(&self, verb: &'static str, action: Action) {
        let mut action = Some(action);
        self.rule(move |call| action.take_if(|_| call.verb == verb).unwrap_or(Action::Pass));
    }

    /// Breaks the connections of the open watches.
    pub fn cut(&self) {
        self.shared.breaks.send_replace(Break::Cut);
    }

    /// Leaves the open watches open, and sends nothing more on them.
    pub fn silence(&self) {
        self.shared.breaks.send_replace(Break::Silence);
    }

    /// The requests so far.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().clone()
    }

    /// The verbs of the requests so far.
    pub fn verbs(&self) -> Vec<&'static str> {
        self.shared.calls.lock().iter().map(|call| call.verb).collect()
    }

    /// The content types of the server's answers to the requests with this verb.
    pub fn formats(&self, verb: &str) -> Vec<String> {
        self.shared.formats.lock().iter().filter(|it| it.0 == verb).map(|it| it.1.clone()).collect()
    }

    /// How many requests with this verb there have been.
    pub fn count(&self, verb: &str) -> usize {
        self.verbs().into_iter().filter(|it| *it == verb).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let mut breaks = shared.breaks.subscribe();
    let uri = head.uri.to_string();
    let verb = match head.method.as_str() {
        "PATCH" => "patch",
        "POST" => "create",
        _ if uri.contains("watch=true") => "watch",
        _ if uri.contains("labelSelector") => "list",
        _ if uri.contains("limit=1&") => "probe",
        _ => "get",
    };
    let mut call = Call { verb, uri, at: Instant::now() };
    let action = (shared.rule.lock())(&mut call);
    head.uri = call.uri.parse().unwrap();
    head.headers.remove("host");
    if let Action::Rewrite(_) = action {
        head.headers.insert("accept", "application/json".parse().unwrap());
    }
    shared.calls.lock().push(call);
    let request = http::Request::from_parts(head, body.collect().await.unwrap().to_bytes().into());
    let answer = |status: u16, body: String| Response::builder().status(status).body(body.into()).unwrap();
    let gate = match &action {
        Action::Answer(status, body) => return answer(*status, body.clone()),
        Action::Throttle(seconds) => {
            let mut response = answer(429, "Too many requests, please try again later.".into());
            response.headers_mut().insert("retry-after", (*seconds).into());
            return response;
        }
        Action::Silence => pending().await,
        Action::Stall => {
            let start =
                futures::stream::iter([io::Result::Ok(r#"{"metadata":{"resourceVersion":"1"},"items":["#)]);
            return Response::new(Body::from_stream(start.chain(futures::stream::pending())));
        }
        Action::Hold(gate) => Some(gate.clone()),
        _ => None,
    };
    let delay = if let Action::Delay(time) = action { Some(time) } else { None };
    let upstream = shared.upstream.clone();
    let forwarded = tokio::spawn(async move {
        OptionFuture::from(delay.map(sleep)).await;
        let permit = if let Some(gate) = gate { gate.acquire_owned().await.ok() } else { None };
        (upstream.send(request).await, permit)
    });
    let (mut head, body) = match forwarded.await.unwrap().0 {
        Ok(response) => response.into_parts(),
        Err(error) => return answer(502, error.to_string()),
    };
    head.headers.remove("content-length");
    let format = head.headers.get("content-type").and_then(|value| value.to_str().ok());
    shared.formats.lock().push((verb, format.unwrap_or_default().into()));

    let mut partial: Vec<u8> = Vec::new();
    let rewriting: Action = action.clone();
    let chunks = body.into_data_stream().map(move |chunk| {
        let (chunk, Action::Rewrite(rewrite)) =
            (chunk.as_ref().map_err(|_| io::ErrorKind::BrokenPipe)?, &rewriting)
        else {
            return chunk.map_err(io::Error::other);
        };
        partial.extend_from_slice(chunk);
        let whole = partial.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let text = String::from_utf8(partial.drain(..whole).collect()).unwrap();
        Ok(Bytes::from(text.lines().map(|line| rewrite(line.into()) + "\n").collect::<String>()))
    });
    let lasts = match action {
        Action::LoseAnswer => pending().await,
        Action::EndAfter(time) => time,
        _ => Duration::MAX,
    };
    let mut later = breaks.clone();
    let broken = async move {
        match later.has_changed() {
            Ok(true) if *later.borrow_and_update() == Break::Silence => pending().await,
            Ok(true) => Some(Err(io::Error::other("cut"))),
            _ => None,
        }
    };
    let chunks = chunks.take_until(async move { drop(tokio::time::timeout(lasts, breaks.changed()).await) });
    Response::from_parts(
        head,
        Body::from_stream(chunks.chain(futures::stream::once(broken).filter_map(async |it| it))),
    )
}
