//! The address that an application calls.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    CallError,
    CallErrorKind::{NotDelivered, OutcomeUnknown},
    Kind, Router,
    call::{Call, Target},
    failure::Failure,
};
use crate::text::Escaped;

/// Twice the default time of a stop, so that a held call outlasts the slowest handover.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The address of an entity or a singleton. It stays valid when the actor moves or is not running.
pub struct EntityRef<M, R = ()> {
    router: Option<Arc<Router>>,
    kind: Kind<M, R>,
    target: Target,
    timeout: Duration,
}

impl<M, R> EntityRef<M, R> {
    pub(crate) fn new(router: Option<Arc<Router>>, kind: Kind<M, R>, target: Target) -> Self {
        Self { router, kind, target, timeout: DEFAULT_TIMEOUT }
    }

    /// Sets the deadline of each call and cast. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl<M: Serialize + Send + 'static, R: DeserializeOwned + Send + 'static> EntityRef<M, R> {
    /// Sends a message and waits for the reply. While the actor is moving, the message is held.
    ///
    /// If the deadline passes or this future is dropped before the actor has begun the message, it never does.
    pub async fn call(&self, message: M) -> Result<R, CallError> {
        let reply = self.send(message, true).await?;
        reply.ok_or_else(|| self.error(Failure::new(OutcomeUnknown, "it gave no reply")))
    }

    /// Sends a message, and returns once it is queued for the actor. Casts and calls that are awaited
    /// one after another are handled in that order, also across a move.
    pub async fn cast(&self, message: M) -> Result<(), CallError> {
        self.send(message, false).await.map(drop)
    }

    async fn send(&self, message: M, wants_reply: bool) -> Result<Option<R>, CallError> {
        let Some(router) = &self.router else {
            return Err(
                self.error(Failure::new(NotDelivered, "this member has no mesh; call `Builder::mesh`"))
            );
        };
        let (began, kind) = (Instant::now(), self.kind.name());
        let outcome =
            Call::new(router, kind, &self.target, wants_reply, began, self.timeout).make(message).await;
        metrics::histogram!(
            "ractor_kube_call_seconds",
            "cluster" => router.member.cluster.clone(),
            "kind" => kind,
            "outcome" => outcome.as_ref().map_or_else(|failure| failure.kind.name(), |_| "ok")
        )
        .record(began.elapsed());
        outcome.map_err(|failure| self.error(failure))
    }

    fn error(&self, Failure { kind, cause, delivered, .. }: Failure) -> CallError {
        let name = Escaped(self.kind.name());
        let message = match self.target.identity().map(Escaped) {
            None => format!("cannot call the singleton \"{name}\": {cause}"),
            Some(identity) => format!("cannot call \"{identity}\" of kind \"{name}\": {cause}"),
        };
        CallError { kind, delivered, message }
    }
}

impl<M, R> Clone for EntityRef<M, R> {
    fn clone(&self) -> Self {
        Self { router: self.router.clone(), target: self.target.clone(), ..*self }
    }
}

impl<M, R> fmt::Debug for EntityRef<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, identity) = (self.kind.name(), self.target.identity().unwrap_or_default());
        f.debug_struct("EntityRef").field("kind", &kind).field("identity", &identity).finish_non_exhaustive()
    }
}
