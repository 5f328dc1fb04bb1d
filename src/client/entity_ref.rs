//! The address that an application calls.

use std::{fmt, marker::PhantomData, ops::Deref, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use super::{Caller, Target, address::Address};
use crate::message::{Accepts, CallError, Kind, Named, PerMessage};

/// The address of an entity, a singleton or a kind's workers. It stays valid when the actor moves or is
/// not running.
pub struct EntityRef<M, R = ()> {
    inner: MessagesRef<M>,
    reply: PhantomData<fn() -> R>,
}

/// Gives an [`EntityRef`] its methods if the kind's messages are defined by [`messages!`](crate::messages).
// On `EntityRef` itself, the methods would be ambiguous wherever a kind's types are left to inference.
pub struct MessagesRef<S> {
    address: Address,
    messages: PhantomData<fn(S)>,
}

impl<M, R> EntityRef<M, R> {
    pub(crate) fn new(caller: Option<Arc<Caller>>, kind: Kind<M, R>, target: Target) -> Self {
        Self::at(Address::new(caller, kind.name(), target))
    }

    fn at(address: Address) -> Self {
        Self { inner: MessagesRef { address, messages: PhantomData }, reply: PhantomData }
    }

    /// Sets the deadline of each call and cast. The default is 10 s. In an actor's hook, the default is the time that
    /// the actor's own caller has left, if that is longer.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self::at(Address { timeout: Some(timeout), ..self.inner.address })
    }

    /// Gives each [`call`](Self::call) and [`send`](Self::send) an idempotency key, such as an HTTP request's
    /// `Idempotency-Key`. For 24 hours, a call with the same key to the same durable actor runs nothing, and gets the
    /// first call's reply. So a call that has ended in `OutcomeUnknown` can be sent again.
    ///
    /// The same key with another message fails with [`BadKey`](crate::CallErrorKind::BadKey). A call whose turn has failed
    /// leaves no key behind.
    pub fn idempotency_key(self, key: impl AsRef<str>) -> Self {
        Self::at(Address { idempotency_key: Some(key.as_ref().into()), ..self.inner.address })
    }
}

impl<M: Serialize + Send + 'static, R: DeserializeOwned + Send + 'static> EntityRef<M, R> {
    /// Sends a message and waits for the reply. While the actor is moving, the message is held.
    ///
    /// If the deadline passes or this future is dropped before the actor has begun the message, the actor never
    /// handles the message.
    pub async fn call(&self, message: M) -> Result<R, CallError> {
        self.inner.address.call(Named(None, message)).await
    }

    /// Sends a message, and returns once it is queued for the actor. If you await each cast or call before you send
    /// the next, an entity or a singleton handles them in that order, also across a move.
    pub async fn cast(&self, message: M) -> Result<(), CallError> {
        self.inner.address.cast(Named(None, message), None).await
    }

    /// Like [`cast`](Self::cast), but the actor gets the message only after `delay`, which may be up to 365 days.
    /// Returns once the actor's host holds the message.
    ///
    /// Use this for a timer. Unlike ractor's `send_after`, the cast outlives idling, failures of the actor and
    /// graceful moves, and it starts its entity. The cast is kept in memory, so it is lost if its host crashes.
    pub async fn cast_after(&self, delay: Duration, message: M) -> Result<(), CallError> {
        self.inner.address.cast(Named(None, message), Some(delay)).await
    }

    /// Stores a message, and returns once the message can no longer be lost. The message takes effect exactly once on a
    /// durable actor, and reaches any other actor at least once.
    ///
    /// Some member of the cluster needs a [store](crate::Builder::store). In a durable actor's handler, use
    /// [`Turn::send`](crate::Turn::send), which stores the message together with the state.
    pub async fn send(&self, message: M) -> Result<(), CallError> {
        self.send_after(Duration::ZERO, message).await
    }

    /// Like [`send`](Self::send), but the actor gets the message only after `delay`.
    pub async fn send_after(&self, delay: Duration, message: M) -> Result<(), CallError> {
        self.inner.address.store(Named(None, message), delay).await
    }
}

impl<S> MessagesRef<S> {
    /// Like [`EntityRef::call`], for one of the kind's messages.
    pub async fn call<T: Serialize + Send + 'static>(&self, message: T) -> Result<S::Reply, CallError>
    where
        S: Accepts<T, Reply: DeserializeOwned + Send + 'static>,
    {
        self.address.call(Named(Some(S::NAME), message)).await
    }

    /// Like [`EntityRef::cast`], for one of the kind's messages.
    pub async fn cast<T: Serialize + Send + 'static>(&self, message: T) -> Result<(), CallError>
    where
        S: Accepts<T>,
    {
        self.address.cast(Named(Some(S::NAME), message), None).await
    }

    /// Like [`EntityRef::cast_after`], for one of the kind's messages.
    pub async fn cast_after<T: Serialize + Send + 'static>(
        &self,
        delay: Duration,
        message: T,
    ) -> Result<(), CallError>
    where
        S: Accepts<T>,
    {
        self.address.cast(Named(Some(S::NAME), message), Some(delay)).await
    }

    /// Like [`EntityRef::send`], for one of the kind's messages.
    pub async fn send<T: Serialize + Send + 'static>(&self, message: T) -> Result<(), CallError>
    where
        S: Accepts<T>,
    {
        self.send_after(Duration::ZERO, message).await
    }

    /// Like [`EntityRef::send_after`], for one of the kind's messages.
    pub async fn send_after<T: Serialize + Send + 'static>(
        &self,
        delay: Duration,
        message: T,
    ) -> Result<(), CallError>
    where
        S: Accepts<T>,
    {
        self.address.store(Named(Some(S::NAME), message), delay).await
    }
}

impl<S> Deref for EntityRef<S, PerMessage> {
    type Target = MessagesRef<S>;

    fn deref(&self) -> &MessagesRef<S> {
        &self.inner
    }
}

impl<M, R> Clone for EntityRef<M, R> {
    fn clone(&self) -> Self {
        Self::at(self.inner.address.clone())
    }
}

impl<M, R> fmt::Debug for EntityRef<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl<S> fmt::Debug for MessagesRef<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.address.kind;
        let identity = self.address.target.identity().unwrap_or_default();
        f.debug_struct("EntityRef").field("kind", &kind).field("identity", &identity).finish_non_exhaustive()
    }
}
