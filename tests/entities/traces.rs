//! One trace follows a call over members. It takes in no other message.

use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::{Instrument, Level, subscriber::DefaultGuard};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{clerk::*, *};

#[derive(Clone, Debug, Default)]
struct Spans(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Spans {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(spans);
        Ok(())
    }
}

impl Spans {
    /// All members of a test run on its thread.
    fn collect() -> (Self, DefaultGuard) {
        // With one subscriber in the process, tracing would let other tests' threads turn our spans off for good.
        static OTHER: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        OTHER.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
        let spans = Self::default();
        let tracer = SdkTracerProvider::builder().with_simple_exporter(spans.clone()).build().tracer("test");
        let targets =
            Targets::new().with_target("entities", Level::INFO).with_target("ractor_kube", Level::INFO);
        let layer = tracing_opentelemetry::layer().with_tracer(tracer).with_filter(targets);
        (spans, tracing::subscriber::set_default(tracing_subscriber::registry().with(layer)))
    }

    /// The names of the span `root` and its descendants, if each has one child at the most.
    fn line(&self, root: &str) -> Vec<String> {
        let spans = self.0.lock().unwrap();
        let child = |parent: &&SpanData| {
            let mut children = spans.iter().filter(|it| it.parent_span_id == parent.span_context.span_id());
            let child = children.next()?;
            assert!(
                children.next().is_none() && child.span_context.trace_id() == parent.span_context.trace_id()
            );
            Some(child)
        };
        std::iter::successors(spans.iter().find(|it| it.name == root), child)
            .map(|it| it.name.to_string())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_trace_follows_a_chain_of_calls_and_shows_the_one_that_failed() {
    let (spans, _guard) = Spans::collect();
    let office = Office::default();
    let [_a, b, web] = join([office.host("a"), office.host("b"), office.front("web")]).await;
    let desk = web.entity(DESK, "x");
    let path = relay(&[(POOL, b.id().unwrap()), (POOL, "nobody")]);
    desk.call(path).instrument(tracing::info_span!("request")).await.unwrap().unwrap_err();
    sleep(seconds(1)).await;
    assert_eq!(
        spans.line("request"),
        ["request", "call desk", "handle desk", "call pool", "handle pool", "call pool"]
    );
    let spans = spans.0.lock().unwrap();
    assert_eq!(
        (spans.len(), spans.iter().filter(|it| matches!(it.status, Status::Error { .. })).count()),
        (6, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_that_waits_behind_a_traced_one_is_not_in_its_trace() {
    let (spans, _guard) = Spans::collect();
    let office = Office::default();
    let [a] = office.hosts(["a"]).await;
    let desk = a.entity(DESK, "x");
    desk.call(Task(0, 0)).await.unwrap();
    desk.cast(Task(100, 1)).instrument(tracing::info_span!("request")).await.unwrap();
    assert_eq!(desk.call(relay(&[(DESK, "y")])).await.unwrap(), Ok(Pairs::new()));
    sleep(seconds(1)).await;
    assert_eq!(spans.line("request"), ["request", "cast desk", "handle desk"]);
}
