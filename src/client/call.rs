//! Gets a message to an actor wherever it runs, at most once and within a deadline.

mod attempt;
mod resend;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use self::resend::Doubt;
use super::{Caller, Target, balancer::Search, failure::Failure, numbers::Numbered};
use crate::{
    Member, Topology,
    host::{CURRENT, EarlierTurns, LentSlot, Mailbox},
    membership::MemberKey,
    message::{
        CallErrorKind::*,
        Role,
        chain::{self, Chain, Hop},
        headers::SIZE_LIMIT,
        protocol::{Addressee, Head, IDENTITY_LIMIT},
    },
    time::{Backoff, LONGEST, after, later},
};

const RETRIES: Backoff = Backoff { first: Duration::from_millis(2), longest: Duration::from_millis(50) };

/// One call or cast, through all its attempts.
pub(super) struct Call<'a> {
    caller: &'a Caller,
    target: &'a Target,
    head: Head<'a>,
    timeout: Duration,
    began: Instant,
    deadline: Instant,
    /// When a delayed cast is due.
    due: Option<Instant>,
    /// Set if a starting actor waits for this call.
    lent_slot: Option<LentSlot>,
    /// Receives a likely cycle. The cycle is real if this call turns out to be still queued.
    suspicion: Option<oneshot::Receiver<Chain>>,
    /// Only for a job that any worker may do.
    search: Option<Box<Search<'a>>>,
    /// Only for a call to a durable actor.
    numbered: Option<Numbered<'a>>,
    doubt: Option<Box<Doubt>>,
}

impl<'a> Call<'a> {
    pub fn new(
        caller: &'a Caller,
        target: &'a Target,
        head: Head<'a>,
        began: Instant,
        timeout: Duration,
    ) -> Self {
        let search = matches!(target, Target::AnyWorker).then(|| Box::new(Search::new(&caller.outstanding)));
        let deadline = later(began, timeout);
        let due = head.delay.map(|delay| later(began, delay));
        Self {
            caller,
            target,
            head,
            timeout,
            began,
            deadline,
            due,
            lent_slot: None,
            suspicion: None,
            search,
            numbered: None,
            doubt: None,
        }
    }

    /// Takes the encoded message, and gives the encoded reply. The reply to a cast is empty.
    pub async fn make(&mut self, message: &Bytes) -> Result<Bytes, Failure> {
        check_sizes(&self.head)?;
        if let Some(turns) = EarlierTurns::of_current_actor() {
            Box::pin(turns.until_stored(self.deadline))
                .await
                .map_err(|why| Failure::new(NotDelivered, why))?;
            self.note_time_left();
        }
        let caller = self.caller;
        let kind = self.head.kind;
        let identity = self.target.identity();
        let shutdown = &caller.member.shutdown;
        let mut host = self.host();
        let gone = || Failure::new(NotDelivered, "this member has left the cluster");
        let keys =
            || [chain::key(kind, identity), host.as_ref().map_or(0, |host| MemberKey::of(host.id()).0)];
        let place = caller.admission.admit(keys);
        let _place =
            place.map_err(|why| if shutdown.is_ending() { gone() } else { Failure::new(Overloaded, why) })?;
        let key = self.join_chain()?;
        let mut attempts: u32 = 1;
        loop {
            if shutdown.evicted.is_cancelled()
                || shutdown.stopped.is_cancelled()
                || (self.head.message_id.is_some() && shutdown.is_ending())
            {
                return Err(gone());
            }
            let stamp = self.head.stamp;
            let failure = match host {
                Ok(tried) => match self.attempt(&tried, message).await {
                    Ok(reply) => return Ok(reply),
                    Err(failure) => match self.next_host(&tried, failure) {
                        Ok(next) => {
                            host = Ok(next);
                            self.note_time_left();
                            continue;
                        }
                        Err(failure) => self.consider_resend(&tried, failure),
                    },
                },
                Err(failure) => failure,
            };
            let delay: Duration = RETRIES.delay(attempts);
            if failure.kind == Cycle {
                return Err(self.head.chain.cycle(key).as_ref().map_or(failure, Failure::of_cycle));
            } else if failure.transient && self.is_hopeless() {
                return Err(Failure::new(
                    NoHost,
                    "this member is leaving, and no other member stays to run it",
                ));
            } else if !failure.transient || after(delay + RETRIES.longest) >= self.deadline {
                return Err(failure);
            } else if self.head.notice.is_some() {
                // A scan makes up for a notice, and a notice that waited would take the place of other notices.
                return Err(failure);
            }
            // A call that comes back with a new stamp is retried at once, because a new owner is waiting for the
            // call.
            if self.head.stamp == stamp {
                Box::pin(sleep(delay)).await;
                attempts = attempts.saturating_add(1);
            }
            host = self.host();
            self.note_time_left();
        }
    }

    /// Whether an actor of a leaving member waits for a singleton or for workers that nobody will run again. Waiting
    /// would only use up the time of the leave. Entities still start on their last host.
    fn is_hopeless(&self) -> bool {
        let member = &self.caller.member;
        if !self.head.is_from_actor || !member.shutdown.leaving.is_cancelled() {
            return false;
        }
        let topology: Topology = member.topology.current();
        let role: Role = self.head.to.role();
        let runs_it = |other: &Member| role.is_taken_by(other, self.head.kind);
        // A record with very many kinds lists no roles, and then no member is known to run the kind.
        let is_known: bool = topology.members().any(runs_it);
        role != Role::Entity
            && is_known
            && topology.shows_leave_of(&member.me)
            && !topology.staying(&member.me).any(runs_it)
    }

    fn note_time_left(&mut self) {
        let now = Instant::now();
        self.head.time_left = self.head.time_left.map(|_| self.deadline.duration_since(now));
        self.head.delay = self.due.map(|due| due.duration_since(now));
    }

    /// If an actor's hook makes this call, records which actors wait for the call. Fails if the target is among
    /// those actors. Returns the target's key in chains.
    fn join_chain(&mut self) -> Result<u64, Failure> {
        let is_here = |mailbox: &Arc<Mailbox>| mailbox.context.member.cluster == self.caller.member.cluster;
        let Ok(Some(mailbox)) = CURRENT.try_with(|mailbox| is_here(mailbox).then(|| mailbox.clone())) else {
            return Ok(0);
        };
        self.head.is_from_actor = true;
        let Head { kind, to, wants_reply, .. } = self.head;
        let job = (to.role() == Role::Worker).then(|| Hop::job(kind));
        let key = job.as_ref().map_or_else(|| chain::key(kind, self.target.identity()), |job| job.key);
        if wants_reply && to != Addressee::ActiveEntities {
            let (chain, suspicion) = mailbox.begin_call(key).map_err(|cycle| Failure::of_cycle(&cycle))?;
            self.head.chain = job.map(|job| chain.and(&job)).unwrap_or(chain);
            self.suspicion = Some(suspicion);
            self.lent_slot = mailbox.lend_slot();
        }
        Ok(key)
    }

    fn host(&mut self) -> Result<Member, Failure> {
        let Self { caller, target, head, search, .. } = self;
        target.locate(&caller.member, head.kind, |topology: &Topology| {
            let (host, addressee) = search.as_mut()?.choose(head.kind, topology.hosts(head.kind))?;
            head.to = addressee;
            Some(host)
        })
    }

    /// Another host to try at once, if any worker may do the job.
    fn next_host(&mut self, tried: &Member, failure: Failure) -> Result<Member, Failure> {
        if !self.search.as_mut().is_some_and(|search| search.refused(tried, &failure)) {
            return Err(failure);
        }
        self.host().ok().filter(|_| Instant::now() < self.deadline).ok_or_else(|| {
            let has_hope = self.search.as_mut().is_some_and(|search| search.restart());
            // A host that was only busy has gone from the view.
            let is_transient = has_hope || failure.load.is_some();
            failure.transient(is_transient)
        })
    }
}

/// The limits hold wherever the target lives, so that a call that works on one member works on all.
pub(super) fn check_sizes(head: &Head<'_>) -> Result<(), Failure> {
    let Head { kind, identity, headers, delay, .. } = head;
    if *delay > Some(LONGEST) {
        return Err(Failure::new(TooLarge, "its delay is longer than 365 days"));
    }
    for (part, size, limit) in [
        ("its identity has", identity.len(), IDENTITY_LIMIT),
        ("the name of its kind has", kind.len(), IDENTITY_LIMIT),
        ("its headers have", headers.size(), SIZE_LIMIT),
    ] {
        if size > limit {
            return Err(Failure::new(
                TooLarge,
                format_args!("{part} {size} bytes, over {} KiB", limit >> 10),
            ));
        }
    }
    Ok(())
}
