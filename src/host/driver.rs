//! The task that runs one identity's [`Lifecycle`]. It tells the machine the situation, and carries out the actions.

use std::{pin::pin, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::time::{Instant, sleep_until};

use super::{ActivationLease, Hosting, Mailbox, Outcome, forwarding, long_waits::WaitReporter, slots::Slot};
use crate::{
    lifecycle::{Action, Ending, Event, KillCause, Lifecycle, Next, Situation, State},
    message::protocol::Code,
    runtime::Instance,
};

struct Driver<H> {
    hosting: H,
    lifecycle: Lifecycle,
    actor: Option<RunningActor>,
    slot: Option<Slot>,
    /// The wait for a peer or for a slot that is under way. Futures are boxed, so that an idle entity holds no memory
    /// for them.
    request: Option<BoxFuture<'static, Answer>>,
    /// Made at the identity's first long wait.
    reporter: Option<Box<WaitReporter>>,
}

struct RunningActor {
    instance: Instance,
    /// Keeps the activation's lease current.
    alive: Option<Arc<()>>,
    own_messages: Option<BoxFuture<'static, ()>>,
}

enum Answer {
    Event(Event),
    Slot(Slot),
}

/// What ends the driver's wait.
enum Wake {
    Changed,
    Answer(Answer),
    OwnMessagesFinished,
    ActorEnded,
}

/// Returns when the identity is gone from this member.
pub(crate) fn drive(hosting: impl Hosting) -> impl Future<Output = ()> + Send {
    let lifecycle = Lifecycle::new(Instant::now());
    let mut driver = Driver { hosting, lifecycle, actor: None, slot: None, request: None, reporter: None };
    async move { driver.run().await }
}

impl<H: Hosting> Driver<H> {
    async fn run(&mut self) {
        let mailbox: Arc<Mailbox> = self.hosting.mailbox().clone();
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            // Subscribe before looking at the situation, so that no change is missed.
            let mailbox_changed = mailbox.changed();
            let cluster_changed = mailbox.context.member.cluster_changed.notified();
            let Some(wake_at) = self.advance() else { return };
            if let Some(time) = wake_at.filter(|time| *time != timer.deadline() || timer.is_elapsed()) {
                timer.as_mut().reset(time);
            }
            let wake: Wake = tokio::select! {
                biased;
                Some(answer) = OptionFuture::from(self.request.as_mut()) => Wake::Answer(answer),
                Some(wake) = OptionFuture::from(self.actor.as_mut().map(RunningActor::progress)) => wake,
                () = mailbox_changed => Wake::Changed,
                () = cluster_changed, if self.lifecycle.interests().cluster => Wake::Changed,
                () = &mut timer, if wake_at.is_some() => Wake::Changed,
            };
            match wake {
                Wake::Changed => {}
                Wake::Answer(answer) => self.take_answer(answer),
                Wake::OwnMessagesFinished => self.handle(Event::OwnMessagesFinished),
                Wake::ActorEnded => Box::pin(self.clear_up_after_actor()).await,
            }
        }
    }

    /// Carries out actions until the machine waits, and returns its next wake-up. `None` once the identity is gone.
    fn advance(&mut self) -> Option<Option<Instant>> {
        loop {
            // The mailbox is read first. A change of ownership pauses the mailbox, and the machine must not see the
            // pause without its cause.
            let (backlog, actor) = self.hosting.mailbox().status();
            let situation = Situation { backlog, actor, ownership: self.hosting.ownership() };
            let next: Next = self.lifecycle.advance(&situation, &self.hosting.rules(), Instant::now());
            self.release_slots();
            match next {
                Next::Do(Action::Remove) if self.hosting.remove() => return None,
                Next::Do(action) => self.carry_out(action, situation.ownership.changes),
                Next::Wait(wake_at) => {
                    let awaits_handler: bool =
                        self.reporter.as_mut().is_some_and(|reporter| reporter.review(&self.lifecycle));
                    let has_begun_watching: bool =
                        self.hosting.mailbox().show(&self.lifecycle, awaits_handler);
                    if !has_begun_watching {
                        return Some(wake_at);
                    }
                }
            }
        }
    }

    fn carry_out(&mut self, action: Action, changes: u64) {
        let mailbox: Arc<Mailbox> = self.hosting.mailbox().clone();
        match action {
            Action::AskForRelease(holder) => {
                let answer = self.hosting.ask_for_release(holder, changes);
                self.request =
                    Some(answer.map(|has_released| Answer::Event(Event::Asked { has_released })).boxed());
            }
            Action::ReserveSlot => match Slot::try_reserve(&mailbox) {
                Some(slot) => self.take_answer(Answer::Slot(slot)),
                None => self.request = Some(Slot::reserve(mailbox).map(Answer::Slot).boxed()),
            },
            Action::Forward { is_probe } => {
                let forward = forwarding::forward(
                    mailbox,
                    self.hosting.successor(),
                    self.hosting.last_term(),
                    is_probe,
                );
                self.request = Some(forward.map(Answer::Event).boxed());
            }
            Action::CancelRequest => self.request = None,
            Action::Start => self.start(mailbox, changes),
            Action::QueueDueCasts => mailbox.queue_due_casts(),
            Action::StopIfIdle { last_used } => {
                mailbox.begin_idle_stop();
                self.hosting.stop_if_idle(last_used);
            }
            Action::Pause => mailbox.pause(),
            Action::Resume => {
                self.hosting.resume(changes);
                mailbox.feed();
            }
            Action::FinishOwnMessages { until } => {
                if let Some(actor) = &mut self.actor {
                    actor.own_messages = Some(mailbox.finish_own_messages(until).boxed());
                }
            }
            Action::Stop => self.actor.iter().for_each(|actor| actor.instance.cell.stop(None)),
            Action::Kill(cause) => {
                mailbox.killing(cause);
                if let Some(actor) = &mut self.actor {
                    actor.alive = None;
                    actor.instance.cell.kill();
                }
            }
            Action::RequestRestart => mailbox.request_restart(),
            Action::RefuseCalls => {
                mailbox.take_calls().into_iter().for_each(|call| call.refuse(Code::Dropped))
            }
            Action::Discard(cause) => mailbox.discard(cause.into()),
            Action::ReportWait { since } => {
                let reporter = self.reporter.get_or_insert_with(|| WaitReporter::new(mailbox));
                reporter.report(self.lifecycle.state(), since);
            }
            // A message has come, so the identity stays.
            Action::Remove => {}
        }
    }

    fn handle(&mut self, event: Event) {
        self.lifecycle.handle(event, &self.hosting.rules(), Instant::now());
    }

    fn take_answer(&mut self, answer: Answer) {
        self.request = None;
        let event: Event = match answer {
            Answer::Event(event) => event,
            Answer::Slot(slot) => Event::SlotReserved { is_above_cap: self.slot.insert(slot).is_above_cap },
        };
        self.handle(event);
    }

    fn release_slots(&mut self) {
        if !self.lifecycle.has_slot() {
            self.slot = None;
        } else if matches!(self.lifecycle.state(), State::Running | State::Stopping(_)) {
            self.slot.iter_mut().for_each(Slot::finish_start);
        }
    }

    fn start(&mut self, mailbox: Arc<Mailbox>, changes: u64) {
        let Some((token, lease)) = self.hosting.admit(changes) else { return };
        let alive: Arc<()> = Arc::default();
        let killed = mailbox.context.member.killed.clone();
        let lease = ActivationLease { token, lease, alive: Arc::downgrade(&alive), killed };
        mailbox.activate();
        match self.hosting.factory()(mailbox, lease) {
            Ok(instance) => {
                self.actor = Some(RunningActor { instance, alive: Some(alive), own_messages: None });
                self.handle(Event::Spawned);
            }
            Err(cause) => {
                self.hosting.mailbox().set_loading(false);
                let ending = Ending { has_failed: true, ..Ending::default() };
                self.finish(Outcome { ending, failure: Some(cause), killed_for: None });
            }
        }
    }

    async fn clear_up_after_actor(&mut self) {
        let failure: Option<String> =
            self.actor.take().and_then(|actor| actor.instance.failure().map(String::from));
        let mailbox: Arc<Mailbox> = self.hosting.mailbox().clone();
        let (mut ending, killed_for) = mailbox.ended().await;
        ending.has_failed |= failure.is_some();
        let failure: Option<String> = failure.or_else(|| killed_for.and_then(missed_deadline));
        self.finish(Outcome { ending, failure, killed_for });
    }

    fn finish(&mut self, mut outcome: Outcome) {
        self.hosting.mailbox().deactivate();
        self.hosting.ended(&mut outcome);
        self.handle(Event::Ended(outcome.ending));
    }
}

impl RunningActor {
    /// Safe to cancel.
    async fn progress(&mut self) -> Wake {
        tokio::select! {
            biased;
            () = self.instance.ended() => Wake::ActorEnded,
            Some(()) = OptionFuture::from(self.own_messages.as_mut()) => {
                self.own_messages = None;
                Wake::OwnMessagesFinished
            }
        }
    }
}

/// A kill for any other cause gets no warning of its own, because the member logs why it kills all its actors.
fn missed_deadline(cause: KillCause) -> Option<String> {
    match cause {
        KillCause::StartTimeout(timeout) => {
            Some(format!("it did not start within {timeout:?}, and was killed"))
        }
        KillCause::StopTimeout(timeout) => {
            Some(format!("it did not stop within {timeout:?}, and was killed"))
        }
        KillCause::Hung => Some("its job has hung, so it was killed, and is replaced".into()),
        KillCause::LeaveTimeout | KillCause::Revoked | KillCause::Unneeded => None,
    }
}
