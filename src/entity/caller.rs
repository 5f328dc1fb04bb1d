//! Gets a message to an entity wherever it runs, at most once and within a deadline.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    CallError,
    CallErrorKind::*,
    Code, Dispatcher, Kind, Request, Router,
    envelope::{Head, MESSAGE_LIMIT},
    failure::Failure,
    request::ReplyTo,
};
use crate::{
    Member,
    mesh::{Lost, Unsent, wire},
    text::Escaped,
    time::after,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_DELAY: Duration = Duration::from_millis(2);
const LONGEST_DELAY: Duration = Duration::from_millis(50);

/// Finds the holder of a singleton, or says why there is none.
type Locate = dyn Fn() -> Result<Member, String> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Target {
    Identity(String),
    Singleton(Arc<Locate>),
}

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

    /// Sets the deadline of each call and cast. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn head(&self, wants_reply: bool) -> Head<'_> {
        let (singleton, identity) = match &self.target {
            Target::Identity(identity) => (false, identity.as_str()),
            Target::Singleton(_) => (true, ""),
        };
        Head { wants_reply, singleton, kind: self.kind.name(), identity }
    }
}

impl<M: Serialize + Send + 'static, R: DeserializeOwned + Send + 'static> EntityRef<M, R> {
    /// Sends a message and waits for the reply. While the actor is moving, the message is held.
    pub async fn call(&self, message: M) -> Result<R, CallError> {
        let reply = self.send(message, true).await?;
        reply.ok_or_else(|| self.error(Failure::new(OutcomeUnknown, "it gave no reply")))
    }

    /// Sends a message, and returns once it is in the actor's mailbox. Casts and calls that are
    /// awaited one after another arrive in that order.
    pub async fn cast(&self, message: M) -> Result<(), CallError> {
        self.send(message, false).await.map(drop)
    }

    async fn send(&self, message: M, wants_reply: bool) -> Result<Option<R>, CallError> {
        let Some(router) = &self.router else {
            return Err(
                self.error(Failure::new(NotDelivered, "this member has no mesh; call `Builder::mesh`"))
            );
        };
        let began = Instant::now();
        let outcome = self.retry(router, message, wants_reply).await;
        metrics::histogram!(
            "ractor_kube_call_seconds",
            "cluster" => router.cluster.clone(),
            "kind" => self.kind.name(),
            "outcome" => outcome.as_ref().map_or_else(|failure| failure.kind.name(), |_| "ok")
        )
        .record(began.elapsed());
        outcome.map_err(|failure| self.error(failure))
    }

    async fn retry(&self, router: &Router, message: M, wants_reply: bool) -> Result<Option<R>, Failure> {
        let lifecycle = &router.lifecycle;
        let gone = || Failure::new(NotDelivered, "this member has left the cluster");
        let _permit = router.calls.try_acquire().map_err(|_| {
            if lifecycle.is_ending() {
                gone()
            } else {
                Failure::new(Overloaded, "this member has too many calls under way")
            }
        })?;
        let (deadline, mut delay, mut message) = (after(self.timeout), FIRST_DELAY, Some(message));
        loop {
            if lifecycle.evicted.is_cancelled() || lifecycle.stopped.is_cancelled() {
                return Err(gone());
            }
            let attempt = timeout_at(deadline, self.attempt(router, &mut message, wants_reply)).await;
            let late =
                |_| Failure::new(OutcomeUnknown, format_args!("no answer came within {:?}", self.timeout));
            match attempt.map_err(late)? {
                Err(failure) if failure.transient && after(delay + LONGEST_DELAY) < deadline => {}
                outcome => return outcome,
            }
            sleep_until(after(delay)).await;
            delay = (delay * 2).min(LONGEST_DELAY);
        }
    }

    fn owner(&self, router: &Router) -> Result<Member, Failure> {
        let identity = match &self.target {
            Target::Identity(identity) => identity,
            Target::Singleton(locate) => {
                return locate().map_err(|why| Failure::new(NoHost, why).transient(true));
            }
        };
        let (topology, kind) = (router.topology.current(), self.kind.name());
        topology.owner(kind, identity).cloned().ok_or_else(|| {
            let coming = topology.members().any(|member| member.kinds().iter().any(|hosted| hosted == kind));
            let cause =
                if coming { "no member that hosts the kind is up" } else { "no member hosts the kind" };
            Failure::new(NoHost, cause).transient(coming)
        })
    }

    /// Leaves the message in place whenever the failure is transient.
    async fn attempt(
        &self,
        router: &Router,
        message: &mut Option<M>,
        wants_reply: bool,
    ) -> Result<Option<R>, Failure> {
        let (owner, head) = (self.owner(router)?, self.head(wants_reply));
        if owner.id() == router.me {
            return Self::locally(router, &owner, head, message).await;
        }
        let unreachable = || Failure::new(Unreachable, format_args!("there is no link to its owner {owner}"));
        let link = router
            .links
            .get(owner.id())
            .map_err(|since| unreachable().transient(since.elapsed() < router.link_wait))?;
        let unencodable =
            |cause: String| Failure::new(Undecodable, format_args!("cannot encode the message: {cause}"));
        let body = head.encode(
            &message.as_ref().map(wire::encode).transpose().map_err(unencodable)?.unwrap_or_default(),
        );
        if body.len() > MESSAGE_LIMIT {
            return Err(Failure::new(
                TooLarge,
                format_args!("the message has {} bytes, over 4 MiB", body.len()),
            ));
        }
        let mut awaited = link.request(&body).map_err(|unsent| match unsent {
            Unsent::Closed => unreachable().transient(true),
            Unsent::Busy => Failure::new(Overloaded, format_args!("too much is queued for {owner}")),
        })?;
        drop(body);
        let response = awaited.response().await.map_err(|lost| match lost {
            Lost::Unread => unreachable().transient(true),
            Lost::Unknown => {
                Failure::new(OutcomeUnknown, format_args!("the link to {owner} broke before it answered"))
            }
        })?;
        match response.split_first().map(|(code, rest)| (Code::from_byte(*code), rest)) {
            Some((Code::Done, reply)) => {
                wants_reply.then(|| wire::decode(reply)).transpose().map_err(|cause| {
                    Failure::of_reply(
                        Undecodable,
                        format_args!("cannot decode the reply: {}", Escaped(&cause)),
                    )
                })
            }
            Some((code, detail)) => Err(Failure::of(code, &owner, detail)),
            None => Err(Failure::of(Code::NoReply, &owner, &[])),
        }
    }

    async fn locally(
        router: &Router,
        me: &Member,
        head: Head<'_>,
        message: &mut Option<M>,
    ) -> Result<Option<R>, Failure> {
        let failure = |code: Code| Failure::of(code, me, &[]);
        let dispatcher: &(dyn Any + Sync) =
            router.dispatcher(&head).ok_or_else(|| failure(Code::NoSuchKind))?;
        let dispatcher: &Dispatcher<M, R> = (dispatcher as &dyn Any).downcast_ref().ok_or_else(|| {
            Failure::new(Undecodable, "this member registered the kind with other types of message or reply")
        })?;
        let (sender, reply) = oneshot::channel();
        let to = if head.wants_reply { ReplyTo::Local(sender) } else { ReplyTo::Nowhere };
        let mut request = message.take().map(|message| Request::new(message, to));
        let delivery = dispatcher.dispatch(head.identity, &mut request);
        *message = request.map(Request::withdraw);
        delivery.map_err(failure)?;
        if !head.wants_reply {
            return Ok(None);
        }
        reply.await.unwrap_or(Err(Code::NoReply)).map(Some).map_err(failure)
    }

    fn error(&self, Failure { kind, cause, delivered, .. }: Failure) -> CallError {
        let head = self.head(false);
        let message = match head.singleton {
            true => format!("cannot call the singleton \"{}\": {cause}", Escaped(head.kind)),
            false => format!(
                "cannot call \"{}\" of kind \"{}\": {cause}",
                Escaped(head.identity),
                Escaped(head.kind)
            ),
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
        let Head { kind, identity, .. } = self.head(false);
        f.debug_struct("EntityRef").field("kind", &kind).field("identity", &identity).finish_non_exhaustive()
    }
}
