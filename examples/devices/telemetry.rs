//! Logs and traces. Spans go to standard output, where a real application would export them by OTLP.

use std::io::{self, Write};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use serde_json::json;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::logs;

pub fn init(is_member: bool) {
    let logs = logs::layer(if is_member { "warn,ractor_kube=info" } else { "error" });
    let tracer = SdkTracerProvider::builder().with_simple_exporter(JsonLines).build().tracer("devices");
    // ractor's own spans are left out, because each lasts as long as its actor.
    let targets = Targets::new().with_target("devices", Level::INFO).with_target("ractor_kube", Level::INFO);
    let spans = tracing_opentelemetry::layer().with_tracer(tracer).with_filter(targets);
    tracing_subscriber::registry().with(logs).with(is_member.then_some(spans)).init();
}

#[derive(Debug)]
struct JsonLines;

impl SpanExporter for JsonLines {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        for SpanData { name, span_context: ids, parent_span_id, .. } in spans {
            let [trace, span, parent] =
                [ids.trace_id().to_string(), ids.span_id().to_string(), parent_span_id.to_string()];
            let _ = writeln!(
                io::stdout(),
                "{}",
                json!({"name": name, "trace": trace, "span": span, "parent": parent})
            );
        }
        Ok(())
    }
}
