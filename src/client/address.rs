//! The target and the timeout of a call, without the types of the kind's messages.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{Caller, Target, call::Call, failure::Failure};
use crate::{
    codec,
    host::CURRENT,
    message::{
        CallError,
        CallErrorKind::{NotDelivered, TooLarge, Undecodable},
        Headers, Named,
        headers::open::Agreed,
        protocol::{Head, IDENTITY_LIMIT, MESSAGE_LIMIT},
    },
    text::Escaped,
};

/// Twice the default failover time, so that a call can wait out the loss of its host.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Address {
    /// `None` on a member with no mesh.
    pub caller: Option<Arc<Caller>>,
    pub kind: &'static str,
    pub target: Target,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Call,
    Cast,
    DelayedCast(Duration),
}

/// Decodes a reply, and keeps the value.
type ReadReply<'a> = dyn FnMut(&[u8]) -> Result<(), codec::Error> + Send + 'a;

impl Address {
    pub fn new(caller: Option<Arc<Caller>>, kind: &'static str, target: Target) -> Self {
        Self { caller, kind, target, timeout: None }
    }

    pub async fn call<M: Serialize, R: DeserializeOwned + Send>(
        &self,
        message: Named<M>,
    ) -> Result<R, CallError> {
        let mut reply: Option<R> = None;
        let mut read_reply = |bytes: &[u8]| codec::decode(bytes).map(|value| reply = Some(value));
        self.send(encode(message), Mode::Call, &mut read_reply).await?;
        Ok(reply.expect("a call succeeds only if its reply was read"))
    }

    pub async fn cast<M: Serialize>(
        &self,
        message: Named<M>,
        delay: Option<Duration>,
    ) -> Result<(), CallError> {
        self.send(encode(message), delay.map_or(Mode::Cast, Mode::DelayedCast), &mut |_| Ok(())).await
    }

    /// The message and the reply are encoded even if the target is on this member. So the outcome of a call does
    /// not depend on where its target lives.
    ///
    /// The future is boxed so that its code is compiled once, in this crate, and not for each type of message.
    #[inline(never)]
    fn send<'a>(
        &'a self,
        message: Result<Vec<u8>, codec::Error>,
        mode: Mode,
        read_reply: &'a mut ReadReply<'a>,
    ) -> BoxFuture<'a, Result<(), CallError>> {
        Box::pin(async move {
            let Some(caller) = &self.caller else {
                return Err(
                    self.error(Failure::new(NotDelivered, "this member has no mesh; call `Builder::mesh`"))
                );
            };
            let began = Instant::now();
            let timeout: Duration = self.timeout.unwrap_or_else(|| default_timeout(began));
            let head: Head<'_> = self.head(mode, timeout);
            #[cfg(feature = "opentelemetry_0_33")]
            let (span, head) = crate::message::trace::CallSpan::begin(head);
            let reply: Result<Bytes, Failure> = match message {
                Ok(message) => Call::new(caller, &self.target, head, began, timeout).make(&message).await,
                Err(error) => Err(unencodable(error)),
            };
            let outcome: Result<(), Failure> =
                reply.and_then(|reply| read_reply(&reply).map_err(undecodable));
            metrics::histogram!(
                "ractor_kube_call_seconds",
                "cluster" => caller.member.cluster.clone(),
                "kind" => self.kind,
                "outcome" => outcome.as_ref().map_or_else(|failure| failure.kind.name(), |()| "ok")
            )
            .record(began.elapsed());
            let outcome: Result<(), CallError> = outcome.map_err(|failure| self.error(failure));
            #[cfg(feature = "opentelemetry_0_33")]
            span.end(outcome.as_ref().err());
            outcome
        })
    }

    fn head(&self, mode: Mode, timeout: Duration) -> Head<'_> {
        Head {
            wants_reply: mode == Mode::Call,
            to: self.target.addressee(),
            kind: self.kind,
            identity: self.target.identity().unwrap_or_default(),
            time_left: (mode == Mode::Call).then_some(timeout),
            headers: headers_for_call(),
            delay: if let Mode::DelayedCast(delay) = mode { Some(delay) } else { None },
            ..Head::default()
        }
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

/// A call from an actor's hook has at least the time that the actor's own caller has left.
fn default_timeout(now: Instant) -> Duration {
    let awaited_until: Option<Instant> = CURRENT.try_with(|mailbox| mailbox.awaited_until()).ok().flatten();
    awaited_until
        .map_or(DEFAULT_TIMEOUT, |deadline| deadline.saturating_duration_since(now).max(DEFAULT_TIMEOUT))
}

fn headers_for_call() -> Headers {
    match Headers::for_call() {
        Agreed::Same(headers) => headers,
        Agreed::Different => {
            let _ = CURRENT.try_with(|mailbox| mailbox.context.warn_of_withheld_headers());
            Headers::default()
        }
    }
}

fn encode<M: Serialize>(message: Named<M>) -> Result<Vec<u8>, codec::Error> {
    codec::encode_within(&message, MESSAGE_LIMIT)
}

fn unencodable(error: codec::Error) -> Failure {
    match error {
        codec::Error::TooLarge => Failure::new(TooLarge, "the message has over 4 MiB"),
        cause => Failure::new(Undecodable, format_args!("cannot encode the message: {cause}")),
    }
}

fn undecodable(error: codec::Error) -> Failure {
    Failure::of_reply(Undecodable, format_args!("cannot decode the reply: {}", Escaped(&error.to_string())))
}
