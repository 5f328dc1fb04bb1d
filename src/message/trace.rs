//! Carries W3C trace context in the headers, with a span for each call and one for each handler.
//!
//! A message that is sent outside any trace gets no trace context and no spans.

use opentelemetry::{
    Context,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::{Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Dispatch, Span, dispatcher, field::display, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{CallError, Headers, headers::TRACE_CONTEXT, protocol::Head};
use crate::text::Escaped;

/// The span of a call or a cast, from its start until it is dropped.
pub(crate) struct CallSpan(Span);

impl CallSpan {
    /// Writes the span's context into the headers.
    pub fn begin(mut head: Head<'_>) -> (Self, Head<'_>) {
        let outer = Span::current().context();
        if !is_traced(&outer) {
            return (Self(Span::none()), head);
        }
        let (verb, role) = if head.wants_reply { ("call", "client") } else { ("cast", "producer") };
        let kind = Escaped(head.kind);
        let identity = shown(head.identity);
        let span = info_span!("call", otel.name = %format_args!("{verb} {kind}"), otel.kind = role, identity);
        let context = Some(span.context()).filter(is_traced).unwrap_or(outer);
        TraceContextPropagator::new().inject_context(&context, &mut Carrier(&mut head.headers));
        (Self(span), head)
    }

    pub fn end(self, error: Option<&CallError>) {
        error.inspect(|error| self.0.set_status(Status::error(error.to_string())));
    }
}

/// The span in which an actor is to handle a message.
pub(crate) struct HandlerSpan(Span);

impl HandlerSpan {
    pub fn new(kind: &str, identity: &str, headers: &Headers, is_call: bool) -> Self {
        let extract =
            |_| TraceContextPropagator::new().extract_with_context(&Context::new(), &Carrier(headers));
        let Some(parent) = headers.get(TRACE_CONTEXT[0]).map(extract).filter(is_traced) else {
            return Self(Span::none());
        };
        let kind = Escaped(kind);
        let identity = shown(identity);
        let role = if is_call { "server" } else { "consumer" };
        let span = info_span!(parent: None, "handle", otel.name = %format_args!("handle {kind}"), otel.kind = role, identity);
        // `set_parent` fails only where spans are not collected.
        let _ = span.set_parent(parent);
        Self(span)
    }

    /// ractor runs a handler in the span in which its message was sent.
    pub fn around<T>(self, send: impl FnOnce() -> T) -> T {
        // A waiting message is sent at the end of the previous handler, and must not inherit that handler's span.
        if self.0.is_disabled() && !Span::current().is_disabled() {
            dispatcher::with_default(&Dispatch::none(), send)
        } else {
            self.0.in_scope(send)
        }
    }
}

fn is_traced(context: &Context) -> bool {
    context.span().span_context().is_valid()
}

fn shown(identity: &str) -> Option<impl tracing::Value> {
    (!identity.is_empty()).then(|| display(Escaped(identity)))
}

/// Keeps OpenTelemetry's traits off a public type.
struct Carrier<H>(H);

impl Injector for Carrier<&mut Headers> {
    fn set(&mut self, name: &str, value: String) {
        if self.0.get(name).unwrap_or_default() != value {
            *self.0 = std::mem::take(self.0).with(name, value);
        }
    }
}

impl Extractor for Carrier<&Headers> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name).collect()
    }
}
