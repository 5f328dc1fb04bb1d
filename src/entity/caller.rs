//! Gets a message to an entity wherever it runs, at most once and within a deadline.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    CallError,
    CallErrorKind::{self, *},
    Entities, Inlet, Kind, Request,
    envelope::{Head, MESSAGE_LIMIT, Status},
    request::Back,
};
use crate::{
    Member,
    kubernetes::after,
    mesh::{Lost, Unsent, wire},
    text::Escaped,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Calls wait this long after a link is lost, for it to mend or its member to leave. Later ones fail at once.
const LINK_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_DELAY: Duration = Duration::from_millis(2);
const LONGEST_DELAY: Duration = Duration::from_millis(50);

/// Finds the holder of a singleton, or says why there is none.
pub(crate) type Locate = dyn Fn() -> Result<Member, String> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Target {
    Identity(String),
    Singleton(Arc<Locate>),
}

/// The address of an entity or a singleton. It stays valid when the actor moves or is not running.
pub struct EntityRef<M, R = ()> {
    entities: Option<Arc<Entities>>,
    kind: Kind<M, R>,
    target: Target,
    timeout: Duration,
}

/// Why one attempt failed.
struct Failure {
    kind: CallErrorKind,
    cause: String,
    delivered: bool,
    /// The message was not delivered, and waiting may help.
    passing: bool,
}

impl Failure {
    fn new(kind: CallErrorKind, cause: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string(), delivered: kind == OutcomeUnknown, passing: false }
    }

    fn passing(self, passing: bool) -> Self {
        Self { passing, ..self }
    }

    fn of_reply(kind: CallErrorKind, cause: impl fmt::Display) -> Self {
        Self { delivered: true, ..Self::new(kind, cause) }
    }

    fn of(status: Status, owner: &Member, detail: &[u8]) -> Self {
        let detail = String::from_utf8_lossy(detail);
        let detail = Escaped(&detail);
        match status {
            Status::NotHere => {
                Self::new(NotDelivered, format_args!("{owner} could not take it over in time")).passing(true)
            }
            Status::NoSuchKind => Self::new(NoHost, format_args!("{owner} has no factory for it")),
            Status::Overloaded => {
                Self::new(Overloaded, format_args!("too much is waiting for it on {owner}"))
            }
            Status::BadMessage => {
                Self::new(Undecodable, format_args!("{owner} cannot decode the message: {detail}"))
            }
            Status::Dropped => {
                Self::new(NotDelivered, format_args!("it failed to start, or stopped, on {owner}"))
            }
            Status::ReplyTooLarge => Self::of_reply(TooLarge, "its reply is larger than 4 MiB"),
            Status::BadReply => {
                Self::of_reply(Undecodable, format_args!("its reply cannot be encoded: {detail}"))
            }
            Status::NoReply | Status::Done => {
                Self::new(OutcomeUnknown, "it took the message and gave no reply")
            }
        }
    }
}

impl<M, R> EntityRef<M, R> {
    pub(crate) fn new(entities: Option<Arc<Entities>>, kind: Kind<M, R>, target: Target) -> Self {
        Self { entities, kind, target, timeout: DEFAULT_TIMEOUT }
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
        let Some(entities) = &self.entities else {
            return Err(
                self.error(Failure::new(NotDelivered, "this member has no mesh; call `Builder::mesh`"))
            );
        };
        let began = Instant::now();
        let outcome = self.persist(entities, message, wants_reply).await;
        metrics::histogram!(
            "ractor_kube_call_seconds",
            "cluster" => entities.provider.cluster.clone(),
            "kind" => self.kind.name(),
            "outcome" => outcome.as_ref().map_or_else(|failure| failure.kind.name(), |_| "ok")
        )
        .record(began.elapsed());
        outcome.map_err(|failure| self.error(failure))
    }

    async fn persist(
        &self,
        entities: &Entities,
        message: M,
        wants_reply: bool,
    ) -> Result<Option<R>, Failure> {
        let life = &entities.provider.life;
        let gone = || Failure::new(NotDelivered, "this member has left the cluster");
        let _permit = entities.calls.try_acquire().map_err(|_| {
            if life.is_ending() {
                gone()
            } else {
                Failure::new(Overloaded, "this member has too many calls under way")
            }
        })?;
        let (deadline, mut delay, mut message) = (after(self.timeout), FIRST_DELAY, Some(message));
        loop {
            if life.evicted.is_cancelled() || life.stopped.is_cancelled() {
                return Err(gone());
            }
            let attempt = timeout_at(deadline, self.attempt(entities, &mut message, wants_reply)).await;
            let late =
                |_| Failure::new(OutcomeUnknown, format_args!("no answer came within {:?}", self.timeout));
            match attempt.map_err(late)? {
                Err(failure) if failure.passing && after(delay + LONGEST_DELAY) < deadline => {}
                outcome => return outcome,
            }
            sleep_until(after(delay)).await;
            delay = (delay * 2).min(LONGEST_DELAY);
        }
    }

    fn owner(&self, entities: &Entities) -> Result<Member, Failure> {
        let identity = match &self.target {
            Target::Identity(identity) => identity,
            Target::Singleton(locate) => {
                return locate().map_err(|why| Failure::new(NoHost, why).passing(true));
            }
        };
        let (topology, kind) = (entities.provider.hub.topology(), self.kind.name());
        topology.owner(kind, identity).cloned().ok_or_else(|| {
            let coming = topology.members().any(|member| member.kinds().iter().any(|hosted| hosted == kind));
            let cause =
                if coming { "no member that hosts the kind is up" } else { "no member hosts the kind" };
            Failure::new(NoHost, cause).passing(coming)
        })
    }

    /// Leaves the message in place whenever the failure is a passing one.
    async fn attempt(
        &self,
        entities: &Entities,
        message: &mut Option<M>,
        wants_reply: bool,
    ) -> Result<Option<R>, Failure> {
        let (owner, head) = (self.owner(entities)?, self.head(wants_reply));
        if owner.id() == entities.me {
            return Self::locally(entities, &owner, head, message).await;
        }
        let unreachable = || Failure::new(Unreachable, format_args!("there is no link to its owner {owner}"));
        let link = entities
            .link(owner.id())
            .map_err(|since| unreachable().passing(since.elapsed() < LINK_PATIENCE))?;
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
            Unsent::Closed => unreachable().passing(true),
            Unsent::Busy => Failure::new(Overloaded, format_args!("too much is queued for {owner}")),
        })?;
        drop(body);
        let response = awaited.response().await.map_err(|lost| match lost {
            Lost::Unread => unreachable().passing(true),
            Lost::Unknown => {
                Failure::new(OutcomeUnknown, format_args!("the link to {owner} broke before it answered"))
            }
        })?;
        match response.split_first().map(|(status, rest)| (Status::from_byte(*status), rest)) {
            Some((Status::Done, reply)) => {
                wants_reply.then(|| wire::decode(reply)).transpose().map_err(|cause| {
                    Failure::of_reply(
                        Undecodable,
                        format_args!("cannot decode the reply: {}", Escaped(&cause)),
                    )
                })
            }
            Some((status, detail)) => Err(Failure::of(status, &owner, detail)),
            None => Err(Failure::of(Status::NoReply, &owner, &[])),
        }
    }

    async fn locally(
        entities: &Entities,
        me: &Member,
        head: Head<'_>,
        message: &mut Option<M>,
    ) -> Result<Option<R>, Failure> {
        let failure = |status: Status| Failure::of(status, me, &[]);
        let door: &(dyn Any + Sync) =
            entities.door(head.singleton, head.kind).ok_or_else(|| failure(Status::NoSuchKind))?;
        let inlet: &Inlet<M, R> = (door as &dyn Any).downcast_ref().ok_or_else(|| {
            Failure::new(Undecodable, "this member registered the kind with other types of message or reply")
        })?;
        let (sender, reply) = oneshot::channel();
        let back = if head.wants_reply { Back::Local(sender) } else { Back::Nowhere };
        let mut request = message.take().map(|message| Request::new(message, back));
        let delivery = (inlet.0)(head.identity, &mut request);
        *message = request.map(Request::withdraw);
        delivery.map_err(failure)?;
        if !head.wants_reply {
            return Ok(None);
        }
        reply.await.unwrap_or(Err(Status::NoReply)).map(Some).map_err(failure)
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
        Self { entities: self.entities.clone(), target: self.target.clone(), ..*self }
    }
}

impl<M, R> fmt::Debug for EntityRef<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Head { kind, identity, .. } = self.head(false);
        f.debug_struct("EntityRef").field("kind", &kind).field("identity", &identity).finish_non_exhaustive()
    }
}
