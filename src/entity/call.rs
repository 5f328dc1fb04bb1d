//! Gets a message to an entity wherever it runs, at most once and within a deadline.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::OptionFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout_at},
};

use super::{
    CallErrorKind::*,
    Router,
    chain::{self, Chain},
    failure::Failure,
    letter::{Letter, Refused},
    mailbox::{CURRENT, Mailbox},
    pending::{Pending, Place},
    protocol::{Code, Head, Stamp},
    reply_to::{Path, ReplyTo, Response},
};
use crate::{
    Member,
    membership::Seed,
    mesh::{Lost, encoding},
    text::Escaped,
    time::{LONGEST, after},
};

const FIRST_DELAY: Duration = Duration::from_millis(2);
const LONGEST_DELAY: Duration = Duration::from_millis(50);
/// A call that still waits is taken back this long before its deadline, or a twentieth of its time if that
/// is less. The owner's answer then tells the caller for certain that it was not begun.
const WITHDRAWAL: Duration = Duration::from_millis(50);

/// Finds the holder of a singleton, or says why there is none.
type Locate = dyn Fn() -> Result<Member, String> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Target {
    Identity(String),
    Singleton(Arc<Locate>),
}

impl Target {
    pub(super) fn identity(&self) -> Option<&str> {
        if let Self::Identity(identity) = self { Some(identity) } else { None }
    }
}

/// One call or cast, through all its attempts.
pub(super) struct Call<'a> {
    router: &'a Router,
    target: &'a Target,
    head: Head<'a>,
    timeout: Duration,
    deadline: Instant,
    /// Tells of a cycle, in case this call turns out to be queued.
    suspicion: Option<oneshot::Receiver<Chain>>,
}

impl<'a> Call<'a> {
    pub fn new(
        router: &'a Router,
        kind: &'static str,
        target: &'a Target,
        wants_reply: bool,
        began: Instant,
        timeout: Duration,
    ) -> Self {
        let (singleton, identity) = (target.identity().is_none(), target.identity().unwrap_or_default());
        let time_left = wants_reply.then_some(timeout);
        let head = Head { wants_reply, singleton, kind, identity, time_left, ..Head::default() };
        Self { router, target, head, timeout, deadline: began + timeout.min(LONGEST), suspicion: None }
    }

    /// A cast gives `None`.
    pub async fn make<M, R>(&mut self, message: M) -> Result<Option<R>, Failure>
    where
        M: Serialize + Send + 'static,
        R: DeserializeOwned + Send + 'static,
    {
        let (router, (kind, identity)) = (self.router, (self.head.kind, self.target.identity()));
        let (lifecycle, mut owner) = (&router.member.lifecycle, self.owner());
        let gone = || Failure::new(NotDelivered, "this member has left the cluster");
        let keys = || [chain::key(kind, identity), owner.as_ref().map_or(0, |owner| Seed::of(owner.id()).0)];
        let place = router.admission.admit(keys);
        let _place = place
            .map_err(|why| if lifecycle.is_ending() { gone() } else { Failure::new(Overloaded, why) })?;
        self.join_chain()?;
        let (mut delay, mut message) = (FIRST_DELAY, Some(message));
        loop {
            if lifecycle.evicted.is_cancelled() || lifecycle.stopped.is_cancelled() {
                return Err(gone());
            }
            let stamp = self.head.stamp;
            let outcome = match owner {
                Ok(ref owner) => self.attempt(owner, &mut message).await,
                Err(failure) => Err(failure),
            };
            match outcome {
                Err(failure) if failure.transient && after(delay + LONGEST_DELAY) < self.deadline => {}
                Err(failure) if failure.kind == Cycle => {
                    let cycle = self.head.chain.cycle(chain::key(kind, identity));
                    return Err(cycle.as_ref().map_or(failure, Failure::of_cycle));
                }
                outcome => return outcome,
            }
            // A call that comes back with a stamp has a new owner waiting for it.
            if self.head.stamp == stamp {
                Box::pin(sleep(delay)).await;
                delay = (delay * 2).min(LONGEST_DELAY);
            }
            owner = self.owner();
            self.head.time_left = self.head.time_left.map(|_| self.deadline.duration_since(Instant::now()));
        }
    }

    /// If an entity's hook makes this call, notes who waits for it, and fails if the target does.
    fn join_chain(&mut self) -> Result<(), Failure> {
        let is_here = |caller: &Arc<Mailbox>| caller.context.member.cluster == self.router.member.cluster;
        let Ok(Some(caller)) = CURRENT.try_with(|caller| is_here(caller).then(|| caller.clone())) else {
            return Ok(());
        };
        let key = chain::key(self.head.kind, self.target.identity());
        if self.head.wants_reply {
            let (chain, suspicion) = caller.begin_call(key).map_err(|cycle| Failure::of_cycle(&cycle))?;
            (self.head.chain, self.suspicion) = (chain, Some(suspicion));
        } else if self.head.singleton {
            self.head.chain = Some(caller.chain_to(key)).filter(|chain| chain.has(key)).unwrap_or_default();
        }
        Ok(())
    }

    fn owner(&self) -> Result<Member, Failure> {
        let identity = match self.target {
            Target::Identity(identity) => identity,
            Target::Singleton(locate) => {
                return locate().map_err(|why| Failure::new(NoHost, why).transient(true));
            }
        };
        let (member, kind) = (&self.router.member, self.head.kind);
        let topology = member.topology.current();
        topology.owner(kind, identity).cloned().ok_or_else(|| {
            let is_going = |it: &Member| it.id() == member.me && member.lifecycle.is_ending();
            let coming =
                topology.members().any(|it| !is_going(it) && it.kinds().iter().any(|hosted| hosted == kind));
            let cause =
                if coming { "no member that hosts the kind is up" } else { "no member hosts the kind" };
            Failure::new(NoHost, cause).transient(coming)
        })
    }

    /// Leaves the message in place whenever the failure is transient.
    async fn attempt<M, R>(&mut self, owner: &Member, message: &mut Option<M>) -> Result<Option<R>, Failure>
    where
        M: Serialize + Send + 'static,
        R: DeserializeOwned + Send + 'static,
    {
        let pending = match owner.id() == self.router.member.me {
            true => self.send_locally::<M, R>(owner, message)?,
            false => {
                let bytes = self.encode(message.as_ref())?;
                Some(self.send_over_link(owner, bytes).await?)
            }
        };
        let Some(place) = pending else { return Ok(None) };
        let mut pending = Pending { head: self.head.basic(), place };
        let Response { code, body, value } = self.wait(owner, &mut pending).await?;
        match (code, value) {
            (Code::Done, _) if !self.head.wants_reply => Ok(None),
            (Code::Done, Some(reply)) => Ok(reply.downcast().ok().map(|reply| *reply)),
            (Code::Done, None) => encoding::decode(&body).map(Some).map_err(|cause| {
                Failure::of_reply(Undecodable, format_args!("cannot decode the reply: {}", Escaped(&cause)))
            }),
            (code, returned) => {
                if message.is_none() {
                    *message = returned.and_then(|it| it.downcast().ok()).map(|it| *it);
                }
                if code == Code::NotHere {
                    self.head.stamp = Stamp::decode(&mut &body[..]).or(self.head.stamp);
                }
                Err(Failure::of(code, owner, &body))
            }
        }
    }

    fn encode<M: Serialize>(&self, message: Option<&M>) -> Result<Vec<u8>, Failure> {
        let bytes = encoding::encode_within(&message, self.head.room())
            .map_err(|cause| Failure::new(Undecodable, format_args!("cannot encode the message: {cause}")))?;
        if bytes.len() > self.head.room() {
            let length = bytes.len() + self.head.basic().encode().len();
            return Err(Failure::new(TooLarge, format_args!("the message has {length} bytes, over 4 MiB")));
        }
        Ok(bytes)
    }

    async fn send_over_link(&mut self, owner: &Member, message: Vec<u8>) -> Result<Place<'a>, Failure> {
        let link = self.router.member.links.get(owner.id());
        let link =
            link.map_err(|since| unreachable(owner).transient(since.elapsed() < self.router.link_wait))?;
        let head = if link.is_with_release_1() { self.head.basic().encode() } else { self.head.encode() };
        let sent = match link.try_request(&head, &message).transpose() {
            Some(sent) => Ok(sent),
            None => Box::pin(timeout_at(self.deadline, link.request(&head, &message))).await,
        };
        let sent =
            sent.map_err(|_| Failure::new(Overloaded, format_args!("too much is queued for {owner}")))?;
        sent.map(Place::Remote).map_err(|_| unreachable(owner).transient(true))
    }

    /// A cast gives `None`, because it is queued at once.
    fn send_locally<M: Serialize + Send + 'static, R: 'static>(
        &self,
        me: &Member,
        message: &mut Option<M>,
    ) -> Result<Option<Place<'a>>, Failure> {
        let (router, head) = (self.router, &self.head);
        let route = router.route(head).ok_or_else(|| Failure::of(Code::NoSuchKind, me, &[]))?;
        let call = head.wants_reply.then(|| {
            let (sender, response) = oneshot::channel();
            let path = if router.encodes_all { Path::Loopback(sender) } else { Path::Local(sender) };
            let number = router.local_calls.fetch_add(1, Relaxed);
            let reply_to = ReplyTo::new(path, number, Some(self.deadline), head.chain.clone());
            (Place::Local(route, reply_to.id, response), reply_to)
        });
        let (place, reply_to) = call.unzip();
        let mut letter = if router.encodes_all {
            let bytes = self.encode(message.as_ref())?;
            let decoded =
                route.decode(&bytes).map_err(|cause| Failure::of(Code::BadMessage, me, cause.as_bytes()))?;
            Letter::decoded(decoded, &bytes, reply_to, Instant::now())
        } else {
            let other_types = "this member registered the kind with other types of message or reply";
            let message = message.take_if(|_| route.has_types::<M, R>());
            Letter::local(message.ok_or_else(|| Failure::new(Undecodable, other_types))?, reply_to)
        };
        (letter.envelope.stamp, letter.envelope.is_awaited) = (head.stamp, !head.chain.is_empty());
        route.deliver(head.identity, letter, me.id()).map(|()| place).map_err(|Refused(code, letter)| {
            if message.is_none() {
                *message = letter.message.downcast().ok().map(|it| *it);
            }
            Failure::of(code, me, &[])
        })
    }

    async fn wait(&mut self, owner: &Member, pending: &mut Pending<'_>) -> Result<Response, Failure> {
        let early = if matches!(pending.place, Place::Remote(_)) {
            WITHDRAWAL.min(self.timeout / 20)
        } else {
            Duration::ZERO
        };
        let (mut due, mut cycle): (Instant, Option<Chain>) = (self.deadline - early, None);
        let mut is_withdrawn = false;
        let response = loop {
            tokio::select! {
                biased;
                response = timeout_at(due, pending.response()) => match response {
                    Ok(response) => break response,
                    Err(_) if is_withdrawn => {
                        return Err(Failure::new(OutcomeUnknown, format_args!("no answer came within {:?}", self.timeout)));
                    }
                    Err(_) => (due, is_withdrawn) = (self.deadline, true),
                },
                Some(suspected) = OptionFuture::from(self.suspicion.as_mut()) => {
                    (cycle, self.suspicion) = (suspected.ok(), None);
                    if cycle.is_none() {
                        continue;
                    }
                }
            }
            pending.withdraw(false);
        };
        match (response, cycle) {
            (Ok(Response { code: Code::Withdrawn, .. }), Some(cycle)) => Err(Failure::of_cycle(&cycle)),
            (Ok(response), _) => Ok(response),
            (Err(Lost::Unread), _) => Err(unreachable(owner).transient(true)),
            (Err(Lost::Unknown), _) => Err(Failure::new(
                OutcomeUnknown,
                format_args!("the link to {owner} broke before it answered"),
            )),
        }
    }
}

fn unreachable(owner: &Member) -> Failure {
    Failure::new(Unreachable, format_args!("there is no link to its owner {owner}"))
}
