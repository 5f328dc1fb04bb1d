//! A message as an actor receives it, and the way to answer the message.

use std::{any::TypeId, fmt, time::Duration};

use serde::Serialize;
use tokio::time::Instant;

use super::{Envelope, Headers, MessageId, Metadata, PerMessage, ReplyTo, Tracking, reply_to::Value};

/// A call or a cast, as an entity, a worker or a singleton receives it.
///
/// Use `Request` as the actor's message type, or implement `From<Request<M, R>>` for that type. A `From` that
/// wraps the request whole is faster than a `From` that opens the request.
pub struct Request<M, R = ()> {
    /// `None` once the request is opened.
    message: Option<Box<M>>,
    /// `None` once the request is opened, and for a request that only wraps an enum of requests.
    delivery: Option<(Box<Metadata>, Tracking)>,
    headers: Headers,
    hide: fn(Box<M>) -> Value,
    reply: fn(ReplyTo, R) -> usize,
}

/// Answers one call, from the handler or from any task.
///
/// If a `Reply` is dropped unused, the call fails at once. The exception is a `Reply<()>` that the request's own
/// handler drops: that call succeeds when the handler returns `Ok`. The `Reply` of a cast sends nothing.
pub struct Reply<R> {
    /// `None` if the request only wraps an enum of requests.
    tracking: Option<Tracking>,
    headers: Headers,
    reply: fn(ReplyTo, R) -> usize,
}

/// Never serializable, so an entity is never announced to peers as a remote actor.
impl<M: Send + 'static, R: Send + 'static> ractor::Message for Request<M, R> {}

impl<M: Send + 'static, R: Serialize + Send + 'static> Request<M, R> {
    /// `None` if the message is of another type.
    pub(crate) fn new(Envelope { message, metadata }: Envelope, mut tracking: Tracking) -> Option<Self> {
        tracking.progress.has_unit_reply = TypeId::of::<R>() == TypeId::of::<()>();
        let message: Option<Box<M>> = Some(message.downcast().ok()?);
        let headers: Headers = metadata.headers.clone();
        let delivery = Some((metadata, tracking));
        Some(Self { message, delivery, headers, hide: |message| message, reply: ReplyTo::reply })
    }
}

impl<S: Send + 'static> Request<S, PerMessage> {
    /// The real request is inside `message`, and stays whole when the wrapping request is opened.
    pub(crate) fn around(message: S, headers: Headers) -> Self {
        let message = Some(Box::new(message));
        Self { message, delivery: None, headers, hide: |message| message, reply: |_, never| match never {} }
    }
}

impl<M, R> Request<M, R> {
    /// Opens the request, and answers the caller with what `handler` returns for the message.
    ///
    /// ```
    /// fn handle(request: ractor_kube::Request<u64, u64>, total: &mut u64) {
    ///     request.respond(|cents| {
    ///         *total += cents;
    ///         *total
    ///     });
    /// }
    /// ```
    pub fn respond(self, handler: impl FnOnce(M) -> R) {
        let (message, reply) = self.into_parts();
        reply.send(handler(message));
    }

    /// Like [`respond`](Self::respond), for a handler that awaits.
    ///
    /// ```
    /// # async fn look_up(item: &str) -> u64 { 0 }
    /// async fn handle(request: ractor_kube::Request<String, u64>) {
    ///     request.respond_async(async |item| look_up(&item).await).await;
    /// }
    /// ```
    pub async fn respond_async<F: Future<Output = R>>(self, handler: impl FnOnce(M) -> F) {
        let (message, reply) = self.into_parts();
        reply.send(handler(message).await);
    }

    /// Opens the request, and gives the message and the way to answer the caller. Use this to answer later, or from
    /// another task. From here on the message counts as delivered.
    ///
    /// In one of the actor's hooks, the request's [`Headers`] pass on to the calls that the hook makes.
    pub fn into_parts(mut self) -> (M, Reply<R>) {
        let message = self.message.take().expect("only this and `drop` open a request");
        let headers: Headers = std::mem::take(&mut self.headers);
        let tracking: Option<Tracking> = self.delivery.take().map(|(metadata, mut tracking)| {
            tracking.open(metadata, &headers);
            tracking
        });
        (*message, Reply { tracking, headers, reply: self.reply })
    }

    /// The headers that the request was sent with.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The id of a stored message, such as one from [`Turn::send_job`](crate::Turn::send_job). The id stays the same if
    /// the message is delivered again. `None` for an ordinary call or cast.
    pub fn message_id(&self) -> Option<MessageId> {
        self.delivery.as_ref()?.0.origin.as_ref()?.message_id()
    }

    pub(super) fn metadata(&mut self) -> Option<&mut Metadata> {
        self.delivery.as_mut().map(|(metadata, _)| &mut **metadata)
    }
}

impl<M, R> Drop for Request<M, R> {
    fn drop(&mut self) {
        if let Some((message, (metadata, tracking))) = self.message.take().zip(self.delivery.take()) {
            tracking.give_back(Envelope { message: (self.hide)(message), metadata });
        }
    }
}

impl<R> Reply<R> {
    /// Sends the answer. A caller that has given up never sees the answer.
    pub fn send(self, value: R) {
        if let Some(mut tracking) = self.tracking
            && let Some(reply_to) = tracking.progress.reply_to.take()
        {
            tracking.replied((self.reply)(reply_to, value));
        }
    }

    /// The headers that the request was sent with. `reply.headers().scope(call)` makes a call on behalf of this
    /// request, from any task and whatever other requests are open.
    pub fn headers(&self) -> Headers {
        self.headers.clone()
    }

    /// The time until the call's deadline. `None` for a cast.
    pub fn time_left(&self) -> Option<Duration> {
        Some(self.reply_to()?.deadline?.saturating_duration_since(Instant::now()))
    }

    /// Whether the caller has gone: the deadline has passed, the caller has dropped the call, or the caller's link
    /// has broken. Never true for a cast.
    pub fn is_abandoned(&self) -> bool {
        self.reply_to().is_some_and(ReplyTo::is_abandoned)
    }

    /// `None` for a cast.
    fn reply_to(&self) -> Option<&ReplyTo> {
        self.tracking.as_ref()?.progress.reply_to.as_ref()
    }
}

impl<M, R> fmt::Debug for Request<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
