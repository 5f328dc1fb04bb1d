//! The task that drives one identity. It waits until the actor may start, runs the actor, and restarts the actor
//! while messages wait. When the identity moves, the task hands the waiting messages over to the new owner.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::select;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    Directory, Grant,
    activation::{Activation, Ending, Missed, last_feed},
    backoff::Backoff,
    capacity::{Capacity, Slot},
    dead_letter::Loss,
    directory::{Need, Ownership, Step},
    handover::{Handover, ask_for_release},
    mailbox::Mailbox,
    protocol::Code,
};
use crate::{runtime::LocalLease, time::after};

/// How often to poll for conditions that send no notification: a lease that comes back, a higher token ceiling, or
/// a new link.
pub(super) const RECHECK: Duration = Duration::from_millis(50);
/// How long messages wait for their identity to be cleared, on top of the time that the old actor may take to stop.
const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// How long a failure is remembered after its backoff delay has ended, if no message comes.
const MEMORY: Duration = Duration::from_secs(1);
/// After this many activations in a row that began no message, the waiting calls fail. That takes under a second.
const STARTS_FOR_CALLS: u32 = 8;
/// After this many such activations, the waiting casts are lost too. That takes about a minute.
const STARTS_FOR_CASTS: u32 = 20;

struct Driver {
    directory: Arc<Directory>,
    mailbox: Arc<Mailbox>,
    lease: LocalLease,
    handover: Option<Handover>,
    /// The identity always runs, with or without messages.
    is_kept: bool,
    backoff: Backoff,
    /// How many activations in a row ended before they began a message.
    vain_starts: u32,
}

/// All that an activation needs.
struct Ready {
    token: u64,
    slot: Option<Slot>,
    /// Set if the identity is no longer ours, and the actor only handles its backlog. The actor has to be gone by
    /// this time.
    deadline: Option<Instant>,
}

pub(super) fn spawn(directory: Arc<Directory>, mailbox: Arc<Mailbox>, lease: LocalLease) {
    let tasks = directory.context.member.shutdown.tasks.clone();
    let is_kept = directory.keeps(&mailbox.identity);
    let mut driver = Driver {
        directory,
        mailbox,
        lease,
        handover: None,
        is_kept,
        backoff: Backoff::new(),
        vain_starts: 0,
    };
    tasks.spawn(async move { driver.run().await });
}

impl Driver {
    async fn run(&mut self) {
        let killed = self.directory.killed.clone();
        let lease = self.lease.clone();
        let mut kill = pin!(async {
            tokio::select! {
                biased;
                () = killed.cancelled() => {}
                () = lease.revoked() => {}
            }
        });
        loop {
            // Every future but `serve` is boxed, because each idle entity would otherwise hold the memory for those
            // futures.
            let ready = tokio::select! {
                biased;
                () = &mut kill => break,
                ready = Box::pin(self.prepare()) => ready,
            };
            let Some(Ready { token, slot, deadline }) = ready else { return };
            let alive: Arc<()> = Arc::default();
            let grant =
                Grant { token, lease: lease.clone(), alive: Arc::downgrade(&alive), killed: killed.clone() };
            let Some(mut activation) = self.start(grant) else { continue };
            let is_beyond_cap = self.capacity().is_some() && slot.is_none();
            let idle_timeout = if self.is_kept {
                Duration::MAX
            } else if is_beyond_cap {
                Duration::ZERO
            } else {
                self.mailbox.context.settings.idle_timeout
            };
            let run = async {
                if deadline.is_none() {
                    activation.serve(idle_timeout).await;
                }
                Box::pin(async { activation.run(pin!(self.await_stop(deadline))).await }).await;
            };
            let is_killed = tokio::select! {
                biased;
                () = &mut kill => true,
                () = run => false,
            };
            drop(alive);
            self.ended(Box::pin(activation.end()).await, is_killed);
            if is_killed {
                break;
            } else if matches!(self.need(), Need::Messages)
                && self.directory.remove_if_empty(&self.mailbox.identity)
            {
                return;
            }
        }
        while !self.directory.remove_if_empty(&self.mailbox.identity) {
            self.discard(Loss::Killed);
        }
    }

    /// Waits until an actor is needed and may start. `None` when the identity is gone from this member.
    async fn prepare(&mut self) -> Option<Ready> {
        let directory = self.directory.clone();
        let mailbox = self.mailbox.clone();
        let identity = &*mailbox.identity;
        let limit = directory.context.stop_timeout.saturating_add(WAIT_LIMIT);
        let mut give_up = after(limit);
        loop {
            let changed = mailbox.changed();
            let permit_changed = directory.permit_changed.notified();
            let mut changed = pin!(changed);
            let permit_changed = pin!(permit_changed);
            if give_up <= Instant::now() {
                self.discard(Loss::NoStart);
                give_up = after(limit);
            }
            let is_resting = Instant::now() < self.backoff.not_before;
            let (step, ownership) = directory.next_step(identity, self.need());
            let mut deadline: Option<Instant> = None;
            match step {
                Step::Gone => return None,
                Step::HandOver => match self.hand_over(ownership).await {
                    (by, true) => {
                        deadline = Some(by);
                        sleep_until(self.backoff.not_before).await;
                    }
                    _ if directory.ownership(identity) == ownership => {
                        self.discard(Loss::NoSuccessor);
                        continue;
                    }
                    _ => continue,
                },
                Step::Linger => {
                    let _ = timeout_at(self.backoff.not_before + MEMORY, changed).await;
                    continue;
                }
                _ if is_resting => {
                    let _ = timeout_at(self.backoff.not_before, changed).await;
                    continue;
                }
                Step::Ask(holder) => {
                    let ask = async {
                        let clock: Option<u64> = ask_for_release(&mailbox, &holder).await;
                        if clock.is_none_or(|clock| {
                            directory.released_by(identity, ownership, holder, clock).is_err()
                        }) {
                            sleep(RECHECK).await;
                        }
                    };
                    let interrupted = select(changed, permit_changed);
                    let _ = timeout_at(give_up, select(pin!(ask), interrupted)).await;
                    continue;
                }
                Step::Wait => {
                    let _ = timeout_at(after(RECHECK), select(changed, permit_changed)).await;
                    continue;
                }
                Step::Start => {}
            }
            let slot = match self.capacity().filter(|_| deadline.is_none()) {
                Some(capacity) => tokio::select! {
                    biased;
                    slot = capacity.reserve(&mailbox) => slot,
                    () = &mut changed => continue,
                    () = sleep_until(give_up) => continue,
                },
                None => None,
            };
            match self.lease.is_held().then(|| directory.issue_token()).flatten() {
                Some(token) if directory.resume(identity, ownership) => {
                    return Some(Ready { token, slot, deadline });
                }
                Some(_) => {}
                None => sleep(RECHECK).await,
            }
        }
    }

    fn need(&self) -> Need {
        let remembers_failure =
            self.backoff.is_failing() && Instant::now() < self.backoff.not_before + MEMORY;
        if self.is_kept {
            Need::Actor
        } else if remembers_failure {
            Need::Entry
        } else {
            Need::Messages
        }
    }

    /// An entity that always runs is exempt from the cap. If the cap stopped the entity, it would only start again.
    fn capacity(&self) -> Option<&Capacity> {
        self.directory.capacity.as_ref().filter(|_| !self.is_kept)
    }

    fn start(&mut self, grant: Grant) -> Option<Activation> {
        let mailbox = self.mailbox.clone();
        mailbox.activate();
        match (self.directory.factory)(&mailbox.identity, mailbox.clone(), grant) {
            Ok(instance) => {
                let cluster = mailbox.context.member.cluster.clone();
                let kind = mailbox.context.settings.name;
                metrics::counter!("ractor_kube_activations_total", "cluster" => cluster, "kind" => kind)
                    .increment(1);
                self.gauge().increment(1);
                self.directory.running.fetch_add(1, Relaxed);
                Some(Activation::new(instance, mailbox))
            }
            Err(cause) => {
                mailbox.deactivate();
                self.back_off(&Ending::unstarted(cause));
                None
            }
        }
    }

    /// Waits for a reason to stop the actor, and returns the deadline for the stop.
    async fn await_stop(&mut self, deadline: Option<Instant>) -> Instant {
        if let Some(deadline) = deadline {
            return deadline;
        }
        let mailbox = &*self.mailbox;
        mailbox.until(|state| state.paused).await;
        let ownership = self.directory.ownership(&mailbox.identity);
        if !ownership.is_lost || mailbox.is_empty() {
            return after(mailbox.context.stop_timeout);
        }
        let (deadline, stays) = self.hand_over(ownership).await;
        if stays {
            self.mailbox.feed();
        }
        deadline
    }

    /// Sends the waiting messages to the new owner. Returns the deadline of the actor's stop, and whether messages
    /// are left for the actor to handle here.
    async fn hand_over(&mut self, ownership: Ownership) -> (Instant, bool) {
        let Self { directory, mailbox, lease, handover, backoff, .. } = self;
        let stop_timeout = mailbox.context.stop_timeout;
        handover.take_if(|earlier| earlier.ownership != ownership);
        let handover = handover.get_or_insert_with(|| Handover::new(ownership, stop_timeout));
        handover.send_on(directory, mailbox, lease).await;
        let in_time = Instant::now().max(backoff.not_before) < last_feed(handover.deadline, stop_timeout);
        let stays = in_time
            && !handover.has_sent
            && !mailbox.is_empty()
            && directory.resume(&mailbox.identity, ownership);
        (handover.deadline, stays)
    }

    fn ended(&mut self, ending: Ending, is_killed: bool) {
        self.mailbox.deactivate();
        self.gauge().decrement(1);
        let member = &self.mailbox.context.member;
        self.directory.running.fetch_sub(1, Relaxed);
        // `Directory::kill` counts the entities that it kills, because the leave does not wait for all of their
        // drivers.
        let counts = member.shutdown.leaving.is_cancelled() && !self.directory.killed.is_cancelled();
        if counts && (is_killed || ending.missed == Some(Missed::Stop)) {
            member.killed.fetch_add(1, Relaxed);
        }
        // A killed entity gets no warning here, because the member logs why it kills all its entities.
        if !is_killed {
            self.back_off(&ending);
        }
    }

    fn back_off(&mut self, ending: &Ending) {
        if let Some(cause) = &ending.failure {
            self.mailbox.context.warn(&self.mailbox.identity, "an entity failed", cause);
        }
        let has_quit = self.is_kept && !self.mailbox.read(|state| state.paused);
        // A paused mailbox wakes this task when the next message comes.
        self.mailbox.pause();
        let was_stable = self.is_kept && ending.was_stable;
        let is_vain =
            !ending.has_begun && !was_stable && (ending.failure.is_some() || !self.mailbox.is_empty());
        self.backoff.note(ending.failure.is_some() || is_vain || has_quit, ending.has_finished || was_stable);
        self.vain_starts = if is_vain { self.vain_starts + 1 } else { 0 };

        if self.vain_starts >= STARTS_FOR_CALLS {
            let calls = self.mailbox.take(usize::MAX, |letter| letter.call().is_some());
            calls.into_iter().for_each(|call| call.refuse(Code::Dropped));
        }
        if self.vain_starts >= STARTS_FOR_CASTS {
            self.vain_starts = STARTS_FOR_CALLS;
            self.discard(Loss::NoStart);
        }
    }

    fn discard(&self, loss: Loss) {
        self.mailbox.context.discard(&self.mailbox.identity, self.mailbox.take_all(), loss);
    }

    fn gauge(&self) -> metrics::Gauge {
        let context = &self.mailbox.context;
        metrics::gauge!("ractor_kube_entities", "cluster" => context.member.cluster.clone(), "kind" => context.settings.name)
    }
}
