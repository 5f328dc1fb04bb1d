//! What a handler can do in a turn besides changing the state.

use std::{
    collections::BTreeMap,
    fmt,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use serde::Serialize;

use super::{
    Schedule,
    body::{Body, Draft},
};
use crate::{
    CallError, CallErrorKind, Kind, Receives, Replies,
    client::{Failure, Storable},
    message::{Named, Receiver, Role},
    store::Key,
    time::time_after,
};

/// The most messages and reminders that one turn may store, and their most bytes.
const COUNT_LIMIT: usize = 10_000;
const BYTE_LIMIT: usize = 16 << 20;
/// The most bytes of a reminder's name.
const NAME_LIMIT: usize = 256;

/// The handling of one message by a [durable](crate::Durable) actor whose type of message is `Own`.
///
/// What a turn sends, sets and cancels is stored in one transaction with the new state. If the turn fails, none of it
/// happens.
pub struct Turn<Own> {
    pub(super) plan: TurnPlan,
    messages: PhantomData<fn(Own)>,
}

/// A message that a turn has sent.
pub struct Sent<'a> {
    draft: &'a mut Draft,
    now: SystemTime,
}

/// A [`Turn`] without its actor's type.
pub(super) struct TurnPlan {
    role: Role,
    kind: &'static str,
    identity: Arc<str>,
    pub now: SystemTime,
    pub exists: bool,
    pub ticks: u64,
    pub deletes: bool,
    pub messages: Vec<Draft>,
    /// The reminders that the turn has set, and with `None` those that it has cancelled.
    pub reminders: BTreeMap<String, Option<Draft>>,
    bytes: usize,
}

impl<Own> Turn<Own> {
    pub(super) fn new(plan: TurnPlan) -> Self {
        Self { plan, messages: PhantomData }
    }

    /// The entity's identity. Empty for a singleton.
    pub fn identity(&self) -> &str {
        &self.plan.identity
    }

    /// Whether an earlier turn has changed the state. False again after a deletion or an expiry.
    pub fn exists(&self) -> bool {
        self.plan.exists
    }

    /// When the turn began, by the store's clock, which also decides when a reminder is due. Use this time in place of
    /// `SystemTime::now()`: it is the same on all members, and a test can [skip](crate::store) it forward.
    pub fn now(&self) -> SystemTime {
        self.plan.now
    }

    /// How many ticks of a repeating reminder this turn stands for. That is more than 1 if ticks were missed, as during an
    /// outage. Any other turn has 1.
    pub fn ticks(&self) -> u64 {
        self.plan.ticks
    }

    /// Deletes the state when this turn ends, whatever else the turn does to the state. The next turn gets the default.
    ///
    /// This also cancels all reminders that have been set so far. The turn's messages are still sent.
    pub fn delete(&mut self) {
        self.plan.deletes = true;
        self.plan.reminders.clear();
    }

    /// Sends a stored message to an entity. The message takes effect exactly once on a durable entity, after the earlier
    /// messages from this actor. It reaches an ordinary entity at least once. The reply is ignored.
    ///
    /// # Errors
    /// If the message cannot be encoded or is too large, or if the turn already has 10,000 messages or 16 MiB of them.
    pub fn send<M, R: Replies<M, Whole: Receives<T>>, T: Serialize>(
        &mut self,
        kind: Kind<M, R>,
        identity: impl AsRef<str>,
        message: T,
    ) -> Result<Sent<'_>, CallError> {
        self.plan.send(Role::Entity, kind.name(), identity.as_ref(), Named(<R::Whole>::NAME, message))
    }

    /// Like [`send`](Self::send), to a singleton. Each member with a store then needs the permissions `list` and `watch` on
    /// Leases.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub fn send_to_singleton<M, R: Replies<M, Whole: Receives<T>>, T: Serialize>(
        &mut self,
        kind: Kind<M, R>,
        message: T,
    ) -> Result<Sent<'_>, CallError> {
        self.plan.send(Role::Singleton, kind.name(), "", Named(<R::Whole>::NAME, message))
    }

    /// Stores a job for any [worker](crate::Builder::workers) of `kind`. The job is delivered until a worker has replied,
    /// always with the same [`message_id`](crate::Request::message_id).
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub fn send_job<M, R: Replies<M, Whole: Receives<T>>, T: Serialize>(
        &mut self,
        kind: Kind<M, R>,
        job: T,
    ) -> Result<Sent<'_>, CallError> {
        self.plan.send(Role::Worker, kind.name(), "", Named(<R::Whole>::NAME, job))
    }

    /// Sets a reminder, which sends this actor `message` on a schedule, and starts the actor if need be. The reminder
    /// replaces any reminder with the same name.
    ///
    /// # Errors
    /// As for [`send`](Self::send), or if the name has over 256 bytes or has a zero byte.
    pub fn remind<T: Serialize>(
        &mut self,
        name: impl AsRef<str>,
        schedule: Schedule,
        message: T,
    ) -> Result<(), CallError>
    where
        Own: Receives<T>,
    {
        let TurnPlan { role, kind, identity, .. } = &self.plan;
        let storable = Storable::new(*role, kind, identity, Named(Own::NAME, message))?;
        self.plan.remind(name.as_ref(), schedule, storable)
    }

    /// Cancels the reminder with this name, if there is one. Once this turn has ended, the reminder does not fire.
    pub fn cancel_reminder(&mut self, name: impl AsRef<str>) {
        if is_valid_name(name.as_ref()) {
            self.plan.reminders.insert(name.as_ref().into(), None);
        }
    }
}

impl Sent<'_> {
    /// Delays the message until `delay` after [`Turn::now`]. A delayed message has no place in its sender's order, and
    /// cannot be cancelled.
    pub fn after(self, delay: Duration) {
        self.draft.due = (!delay.is_zero()).then(|| time_after(self.now, delay));
    }
}

fn is_valid_name(name: &str) -> bool {
    name.len() <= NAME_LIMIT && !name.contains('\0')
}

impl TurnPlan {
    pub fn new(role: Role, kind: &'static str, identity: Arc<str>, now: SystemTime) -> Self {
        Self {
            role,
            kind,
            identity,
            now,
            exists: false,
            ticks: 1,
            deletes: false,
            messages: Vec::new(),
            reminders: BTreeMap::new(),
            bytes: 0,
        }
    }

    fn send<T: Serialize>(
        &mut self,
        role: Role,
        kind: &str,
        identity: &str,
        message: Named<T>,
    ) -> Result<Sent<'_>, CallError> {
        let Storable { message, headers } = Storable::new(role, kind, identity, message)?;
        self.send_encoded(role, kind, identity, Body::new(message.into(), &headers))
    }

    pub fn send_encoded(
        &mut self,
        role: Role,
        kind: &str,
        identity: &str,
        body: Body,
    ) -> Result<Sent<'_>, CallError> {
        let draft: Draft = self.draft(role, kind, identity, body)?;
        Ok(Sent { draft: self.messages.push_mut(draft), now: self.now })
    }

    fn remind(
        &mut self,
        name: &str,
        schedule: Schedule,
        Storable { message, headers }: Storable,
    ) -> Result<(), CallError> {
        let identity: Arc<str> = self.identity.clone();
        if !is_valid_name(name) {
            let cause: &str = "a reminder's name may have up to 256 bytes, and no zero byte";
            return Err(too_large(self.role, self.kind, &identity, cause));
        }
        let mut draft: Draft =
            self.draft(self.role, self.kind, &identity, Body::new(message.into(), &headers))?;
        let (due, repeat) = schedule.begin(self.now);
        draft.due = Some(due);
        draft.body.repeat = repeat;
        self.reminders.insert(name.into(), Some(draft));
        Ok(())
    }

    fn draft(&mut self, role: Role, kind: &str, identity: &str, body: Body) -> Result<Draft, CallError> {
        let address: Bytes = Receiver::address(role, kind, identity);
        let bytes: usize = self.bytes + address.len() + prost::Message::encoded_len(&body);
        if self.messages.len() + self.reminders.len() >= COUNT_LIMIT || bytes > BYTE_LIMIT {
            return Err(too_large(
                role,
                kind,
                identity,
                "a turn may store up to 10,000 messages, of 16 MiB in all",
            ));
        }
        self.bytes = bytes;
        Ok(Draft { receiver: Key::of(role, kind, identity), address, body, due: None })
    }
}

fn too_large(role: Role, kind: &str, identity: &str, cause: &str) -> CallError {
    Failure::new(CallErrorKind::TooLarge, cause).of_stored_message(role, kind, identity)
}

impl<Own> fmt::Debug for Turn<Own> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("identity", &self.plan.identity)
            .field("now", &self.plan.now)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Sent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sent").finish_non_exhaustive()
    }
}
