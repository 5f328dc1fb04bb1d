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
        CallErrorKind::{BadKey, NotDelivered, TooLarge, Undecodable, Unsupported},
        CallKey, Headers, Named, Once,
        headers::open::Agreed,
        protocol::{Head, MESSAGE_LIMIT},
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
    pub idempotency_key: Option<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Call,
    Cast,
    DelayedCast(Duration),
    /// The message is stored, with this delay.
    Store(Duration),
}

/// Decodes a reply, and keeps the value.
type ReadReply<'a> = dyn FnMut(&[u8]) -> Result<(), codec::Error> + Send + 'a;

impl Address {
    pub fn new(caller: Option<Arc<Caller>>, kind: &'static str, target: Target) -> Self {
        Self { caller, kind, target, timeout: None, idempotency_key: None }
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

    pub async fn store<M: Serialize>(&self, message: Named<M>, delay: Duration) -> Result<(), CallError> {
        self.send(encode(message), Mode::Store(delay), &mut |_| Ok(())).await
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
            let mut head: Head<'_> = self.head(mode, timeout);
            let message: Result<Vec<u8>, Failure> = message.map_err(unencodable).and_then(|message| {
                head.once = self.once(mode, &message)?;
                Ok(message)
            });
            #[cfg(feature = "opentelemetry_0_33")]
            let (span, head) = crate::message::trace::CallSpan::begin(head);
            let reply: Result<Bytes, Failure> = match (message, mode) {
                (Ok(message), Mode::Store(delay)) => Box::pin(self.post(caller, head, message, delay)).await,
                (Ok(message), _) => {
                    let mut call = Call::new(caller, &self.target, head, began, timeout);
                    call.make(&message.into()).await.map_err(|failure| call.conclude(failure))
                }
                (Err(failure), _) => Err(failure),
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
            let outcome: Result<(), CallError> = outcome.map_err(|failure| match mode {
                Mode::Store(_) => failure.of_stored_message(
                    self.target.addressee().role(),
                    self.kind,
                    self.target.identity().unwrap_or_default(),
                ),
                _ => self.error(failure),
            });
            #[cfg(feature = "opentelemetry_0_33")]
            span.end(outcome.as_ref().err());
            outcome
        })
    }

    fn head(&self, mode: Mode, timeout: Duration) -> Head<'_> {
        let wants_reply: bool = matches!(mode, Mode::Call | Mode::Store(_));
        Head {
            wants_reply,
            to: self.target.addressee(),
            kind: self.kind,
            identity: self.target.identity().unwrap_or_default(),
            time_left: wants_reply.then_some(timeout),
            headers: headers_for_call(),
            delay: if let Mode::DelayedCast(delay) = mode { Some(delay) } else { None },
            ..Head::default()
        }
    }

    /// Hashes the idempotency key, and the message that goes with the key.
    fn once(&self, mode: Mode, message: &[u8]) -> Result<Option<Box<Once>>, Failure> {
        let Some(key) = &self.idempotency_key else { return Ok(None) };
        let delay: Vec<u8> = match mode {
            _ if key.trim().is_empty() => return Err(Failure::new(BadKey, "its idempotency key is empty")),
            Mode::Call => Vec::new(),
            Mode::Store(delay) => delay.as_micros().to_be_bytes().into(),
            Mode::Cast | Mode::DelayedCast(_) => {
                return Err(Failure::new(
                    Unsupported,
                    "a cast cannot have an idempotency key; use `call` or `send`",
                ));
            }
        };
        // An outbox keeps keys too, which must differ from those of the receiver.
        let receiver: Vec<u8> = [&self.receiver()[..], &[u8::from(mode == Mode::Call)]].concat();
        let message: Vec<u8> = codec::canonical(message).map_err(unencodable)?;
        Ok(Some(Box::new(Once {
            key: Some(CallKey::new(&receiver, key, &[&message, &delay])),
            ..Once::default()
        })))
    }

    /// The key that a call with this message would have, for the receiver of a stored message.
    pub fn key_for_receiver(&self, message: &[u8]) -> Result<Bytes, Failure> {
        let mut bytes: Vec<u8> = Vec::new();
        self.once(Mode::Call, message)?.and_then(|once| once.key).inspect(|key| key.encode(&mut bytes));
        Ok(bytes.into())
    }

    pub fn error(&self, failure: Failure) -> CallError {
        let verb = if matches!(self.target, Target::ActiveEntities(_)) { "cast to" } else { "call" };
        failure.into_error(verb, &self.target.describe(self.kind), self.kind, self.target.identity())
    }
}

/// A call from an actor's hook has at least the time that the actor's own caller has left.
fn default_timeout(now: Instant) -> Duration {
    let awaited_until: Option<Instant> = CURRENT.try_with(|mailbox| mailbox.awaited_until()).ok().flatten();
    awaited_until
        .map_or(DEFAULT_TIMEOUT, |deadline| deadline.saturating_duration_since(now).max(DEFAULT_TIMEOUT))
}

pub(super) fn headers_for_call() -> Headers {
    match Headers::for_call() {
        Agreed::Same(headers) => headers,
        Agreed::Different => {
            let _ = CURRENT.try_with(|mailbox| mailbox.context.warn_of_withheld_headers());
            Headers::default()
        }
    }
}

pub(super) fn encode<M: Serialize>(message: Named<M>) -> Result<Vec<u8>, codec::Error> {
    codec::encode_within(&message, MESSAGE_LIMIT)
}

pub(super) fn unencodable(error: codec::Error) -> Failure {
    match error {
        codec::Error::TooLarge => Failure::new(TooLarge, "the message has over 4 MiB"),
        cause => Failure::new(Undecodable, format_args!("cannot encode the message: {cause}")),
    }
}

fn undecodable(error: codec::Error) -> Failure {
    Failure::of_reply(Undecodable, format_args!("cannot decode the reply: {}", Escaped(&error.to_string())))
}
