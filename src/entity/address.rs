//! The target and the timeout of a call, without the types of the kind's messages.

use std::{sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    CallError,
    CallErrorKind::{NotDelivered, TooLarge, Undecodable},
    Headers, IDENTITY_LIMIT, MESSAGE_LIMIT, Router, Target,
    call::Call,
    codec::Named,
    failure::Failure,
    headers::open::Agreed,
    mailbox::CURRENT,
    protocol::{Addressee, Head},
};
use crate::{codec, text::Escaped};

/// Twice the default `stop_timeout`, so that a call can wait out the slowest move of its entity.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Address {
    pub router: Option<Arc<Router>>,
    pub kind: &'static str,
    pub target: Target,
    pub timeout: Duration,
}

impl Address {
    pub fn new(router: Option<Arc<Router>>, kind: &'static str, target: Target) -> Self {
        Self { router, kind, target, timeout: DEFAULT_TIMEOUT }
    }

    pub async fn call<M: Serialize, R: DeserializeOwned>(&self, message: Named<M>) -> Result<R, CallError> {
        let decode = |reply: &[u8]| {
            codec::decode(reply).map_err(|cause| {
                let cause: String = cause.to_string();
                Failure::of_reply(Undecodable, format_args!("cannot decode the reply: {}", Escaped(&cause)))
            })
        };
        self.send(message, true, decode).await
    }

    pub async fn cast<M: Serialize>(&self, message: Named<M>) -> Result<(), CallError> {
        self.send(message, false, |_| Ok(())).await
    }

    /// The message and the reply are encoded even if the target is on this member. So the outcome of a call does
    /// not depend on where its target lives.
    async fn send<M: Serialize, R>(
        &self,
        message: Named<M>,
        wants_reply: bool,
        read_reply: fn(&[u8]) -> Result<R, Failure>,
    ) -> Result<R, CallError> {
        let Self { router, kind, target, timeout } = self;
        let Some(router) = router else {
            return Err(
                self.error(Failure::new(NotDelivered, "this member has no mesh; call `Builder::mesh`"))
            );
        };
        let began = Instant::now();
        let to: Addressee = target.addressee();
        let identity: &str = target.identity().unwrap_or_default();
        let time_left: Option<Duration> = wants_reply.then_some(*timeout);
        let headers: Headers = headers_for_call();
        #[cfg(feature = "opentelemetry_0_33")]
        let (span, headers) = super::trace::CallSpan::begin(kind, identity, wants_reply, headers);
        let head = Head { wants_reply, to, kind, identity, time_left, headers, ..Head::default() };
        let reply = match encode(message) {
            Ok(message) => Call::new(router, target, head, began, *timeout).make(&message).await,
            Err(failure) => Err(failure),
        };
        let outcome = reply.and_then(|reply| read_reply(&reply));
        metrics::histogram!(
            "ractor_kube_call_seconds",
            "cluster" => router.member.cluster.clone(),
            "kind" => *kind,
            "outcome" => outcome.as_ref().map_or_else(|failure| failure.kind.name(), |_| "ok")
        )
        .record(began.elapsed());
        let outcome = outcome.map_err(|failure| self.error(failure));
        #[cfg(feature = "opentelemetry_0_33")]
        span.end(outcome.as_ref().err());
        outcome
    }

    pub fn error(&self, Failure { kind, cause, delivered, .. }: Failure) -> CallError {
        let verb = if matches!(self.target, Target::ActiveEntities(_)) { "cast to" } else { "call" };
        CallError {
            kind,
            delivered,
            message: format!("cannot {verb} {}: {cause}", self.target.describe(self.kind)),
            actor_kind: Some(self.kind.into()),
            identity: self
                .target
                .identity()
                .filter(|identity| identity.len() <= IDENTITY_LIMIT)
                .map(Into::into),
        }
    }
}

fn headers_for_call() -> Headers {
    match Headers::for_call() {
        Agreed::Same(headers) => headers,
        Agreed::Different => {
            let _ = CURRENT.try_with(|caller| caller.context.warn_of_withheld_headers());
            Headers::default()
        }
    }
}

fn encode<M: Serialize>(message: Named<M>) -> Result<Vec<u8>, Failure> {
    codec::encode_within(&message, MESSAGE_LIMIT).map_err(|error| match error {
        codec::Error::TooLarge => Failure::new(TooLarge, "the message has over 4 MiB"),
        cause => Failure::new(Undecodable, format_args!("cannot encode the message: {cause}")),
    })
}
