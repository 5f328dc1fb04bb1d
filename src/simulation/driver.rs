//! Runs each identity's real lifecycle, as `host/driver.rs` and `host/forwarding.rs` do. A lifecycle is woken only by
//! its own wake-up time, by its mailbox and by its interests, so a wake-up that production would miss is missed here.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::{
    MILLISECOND, SECOND, SINGLETON, Time,
    broken::BrokenRule,
    callers::{Forwarded, Workload},
    event::{Event, Question},
    mailbox::{Mailbox, number_of},
    member_index,
    network::{Answer, Waiter},
    world::World,
};
use crate::{
    host::{WINDOW, may_have_arrived},
    lifecycle::{self, Action, Lifecycle, Next, Rules, Situation},
    message::{Envelope, protocol::Code},
};

/// The words by which the checker names a lifecycle that had something to do, and was not woken.
pub const MISSED_WAKE_UP: &str = "was not woken";

/// How long a new owner may take to answer a forwarded cast.
const ANSWER_TIMEOUT: Time = 5 * SECOND;

/// The request of a driver that is under way.
pub enum Pending {
    /// An earlier owner is to be asked for a release. `id` is `None` while there is no link to that owner.
    Release {
        holder: usize,
        changes: u64,
        id: Option<u64>,
    },
    /// A peer has been asked for the casts of the singleton's earlier terms.
    Collection {
        peer: usize,
        changes: u64,
        id: Option<u64>,
        until: Time,
    },
    Slot {
        until: Time,
    },
    Forward {
        casts: Vec<Sent>,
        until: Time,
    },
}

pub struct Sent {
    pub cast: Envelope,
    id: u64,
    was_in_doubt: bool,
    code: Option<Code>,
}

impl World {
    pub fn mailbox(&mut self, me: usize, identity: usize) -> &mut Mailbox {
        self.processes[me].host.mailboxes[identity].as_mut().unwrap()
    }

    fn rules(&self, identity: usize) -> Rules {
        let is_hasty: bool = self.breaks(BrokenRule::MovesDoNotWaitForHandlers);
        Rules {
            always_runs: identity == SINGLETON,
            idle_timeout: Duration::from_secs(if self.workload == Workload::Calm { 3600 } else { 3 }),
            start_timeout: Duration::from_secs(30),
            stop_timeout: is_hasty.then_some(Duration::from_millis(100)).or(self.stop_timeout),
        }
    }

    pub fn tell_lifecycle(&mut self, me: usize, identity: usize, event: lifecycle::Event) {
        let rules: Rules = self.rules(identity);
        let now: Instant = self.clock(me);
        let mailbox = self.mailbox(me, identity);
        mailbox.lifecycle.handle(event, &rules, now);
        mailbox.is_woken = true;
    }

    /// Returns what the lifecycle wants next, and how often the identity has been lost or regained.
    fn ask_lifecycle(&mut self, me: usize, identity: usize) -> (Next, u64) {
        let ownership = if identity == SINGLETON {
            self.discard_overtaken(me);
            self.singleton_ownership(me)
        } else {
            self.entity_ownership(me, identity)
        };
        let rules: Rules = self.rules(identity);
        let now: Instant = self.clock(me);
        let mailbox = self.mailbox(me, identity);
        let situation = Situation { ownership, backlog: mailbox.backlog(), actor: mailbox.actor_status() };
        (mailbox.lifecycle.advance(&situation, &rules, now), situation.ownership.changes)
    }

    /// Carries out actions until the lifecycle waits, or the identity is gone.
    pub fn drive(&mut self, me: usize, identity: usize) {
        for _ in 0..1000 {
            self.mailbox(me, identity).is_woken = false;
            match self.ask_lifecycle(me, identity) {
                (Next::Do(Action::Remove), _) if self.remove_identity(me, identity) => return,
                (Next::Do(action), changes) => self.act(me, identity, action, changes),
                (Next::Wait(wake_at), _) => {
                    let due: Option<Time> = wake_at.map(|instant| self.processes[me].when(instant));
                    let event_at: Option<Time> = self.mailbox(me, identity).alarm.set(due);
                    return self.schedule_some(event_at, me, Event::Driver(identity));
                }
            }
        }
        panic!("at {}, the lifecycle of {identity} on m{me:02} never waits", self.now);
    }

    pub fn ring_driver(&mut self, me: usize, identity: usize) {
        let Some(mailbox) = &mut self.processes[me].host.mailboxes[identity] else { return };
        mailbox.is_woken |= mailbox.alarm.is_due(self.now);
        let event_at: Option<Time> = mailbox.alarm.ring(self.now);
        self.schedule_some(event_at, me, Event::Driver(identity));
    }

    /// Checks that no sleeping lifecycle of the member has anything to do.
    pub fn check_sleepers(&mut self, me: usize) {
        for identity in 0..=SINGLETON {
            // An alarm rings a few microseconds late, because true times are rounded.
            let is_asleep =
                |it: &Mailbox| !it.is_woken && !it.awaits_pacer && !it.alarm.is_due(self.now + 10);
            if !self.processes[me].host.mailboxes[identity].as_deref().is_some_and(is_asleep) {
                continue;
            }
            // The question must not change what the lifecycle waits for.
            let asleep: Lifecycle = self.mailbox(me, identity).lifecycle.clone();
            if let (Next::Do(action), _) = self.ask_lifecycle(me, identity) {
                panic!("at {}, {identity} on m{me:02} {MISSED_WAKE_UP} for {action:?}", self.now);
            }
            self.mailbox(me, identity).lifecycle = asleep;
        }
    }

    fn remove_identity(&mut self, me: usize, identity: usize) -> bool {
        self.mailbox(me, identity).backlog().is_empty()
            && if identity == SINGLETON {
                self.remove_singleton(me)
            } else {
                self.remove_entity(me, identity)
            }
    }

    fn act(&mut self, me: usize, identity: usize, action: Action, changes: u64) {
        self.log(|| format!("m{me:02} does {action:?} for {identity}"));
        let now: Instant = self.clock(me);
        match action {
            Action::AskForRelease(holder) => {
                self.mailbox(me, identity).cancel_request();
                if identity == SINGLETON {
                    self.collect_from(me, member_index(&holder), changes);
                } else {
                    let holder: usize = member_index(&holder);
                    self.mailbox(me, identity).pending = Some(Pending::Release { holder, changes, id: None });
                    self.ask_for_release(me, identity);
                }
            }
            Action::ReserveSlot => {
                let is_full: bool = self.workload != Workload::Calm && self.random.u8(..8) == 0;
                let until: Time = self.now + if is_full { self.random.u64(..200 * MILLISECOND) } else { 0 };
                self.await_until(me, identity, Pending::Slot { until }, until);
            }
            Action::Forward { .. } if self.breaks(BrokenRule::BacklogsAreNotForwarded) => {
                self.discard(me, identity);
                let event = lifecycle::Event::Forwarded { has_progress: true, may_have_arrived: false };
                self.tell_lifecycle(me, identity, event);
            }
            Action::Forward { is_probe } => self.forward(me, identity, if is_probe { 1 } else { WINDOW }),
            Action::CancelRequest => self.mailbox(me, identity).cancel_request(),
            Action::Start => {
                let token: Option<u64> = if identity == SINGLETON {
                    self.admit_singleton(me)
                } else {
                    self.admit_entity(me, identity, changes)
                };
                if let Some(token) = token {
                    self.mailbox(me, identity).is_paused = false;
                    self.mailbox(me, identity).queue.settle_doubts();
                    self.spawn(me, identity, token);
                    self.tell_lifecycle(me, identity, lifecycle::Event::Spawned);
                }
            }
            Action::QueueDueCasts => {
                let mailbox = self.mailbox(me, identity);
                mailbox.queue.queue_due_casts(now);
                mailbox.last_used = now;
                self.feed(me, identity);
            }
            Action::StopIfIdle { last_used } => {
                self.mailbox(me, identity).awaits_idle_stop = true;
                self.pace(me, Event::IdleStop(identity, last_used));
            }
            Action::Pause => self.mailbox(me, identity).pause(),
            Action::Resume => {
                if identity != SINGLETON && self.may_run(me, identity, changes) {
                    self.mailbox(me, identity).is_paused = false;
                }
                self.feed(me, identity);
            }
            // The simulated actors send themselves nothing.
            Action::FinishOwnMessages { .. } => {
                self.tell_lifecycle(me, identity, lifecycle::Event::OwnMessagesFinished)
            }
            Action::Stop => self.stop_actor(me, identity),
            Action::Kill(cause) => self.kill_actor(me, identity, cause),
            Action::Discard(_) => self.discard(me, identity),
            // There are no calls and no subscriptions, and nobody reads the log.
            Action::RequestRestart | Action::RefuseCalls | Action::ReportWait { .. } | Action::Remove => {}
        }
    }

    fn discard(&mut self, me: usize, identity: usize) {
        let casts: Vec<Envelope> = self.mailbox(me, identity).queue.take_all();
        if !self.breaks(BrokenRule::LossesAreNotReported) {
            self.report_dead_letters(me, casts);
        }
    }

    /// Makes `pending` the driver's request, which ends by `until`.
    pub fn await_until(&mut self, me: usize, identity: usize, pending: Pending, until: Time) {
        self.mailbox(me, identity).pending = Some(pending);
        self.schedule(until, me, Event::Deadline(identity));
    }

    /// Sends the question for a release, if the driver has that question and the link is there.
    pub fn ask_for_release(&mut self, me: usize, identity: usize) {
        let mailbox: Option<&Mailbox> = self.processes[me].host.mailboxes[identity].as_deref();
        if let Some(&Pending::Release { holder, changes, id: None }) =
            mailbox.and_then(|it| it.pending.as_ref())
        {
            let id: Option<u64> = self.ask(me, holder, Waiter::Driver, identity, Question::Release);
            self.mailbox(me, identity).pending = Some(Pending::Release { holder, changes, id });
        }
    }

    fn forward(&mut self, me: usize, identity: usize, count: usize) {
        let successor =
            if identity == SINGLETON { self.next_holder(me) } else { self.linked_owner(me, identity) };
        let successor: usize = successor.expect("a successor that is reachable has a link");
        let now: Instant = self.clock(me);
        let mut casts: Vec<Sent> = Vec::new();
        for mut cast in self.mailbox(me, identity).queue.take_casts(count) {
            let delay: Option<Duration> = cast.metadata.due.map(|due| due.saturating_duration_since(now));
            let question = Question::Cast {
                cast: number_of(&cast),
                forwarded: Forwarded {
                    stamp: cast.metadata.stamp.filter(|_| !self.breaks(BrokenRule::StampsAreNotForwarded)),
                    last_term: Some(self.processes[me].terms.last_token),
                },
                delay: delay.filter(|_| !self.breaks(BrokenRule::DelaysAreNotForwarded)),
            };
            let id: u64 = self.ask(me, successor, Waiter::Driver, identity, question).unwrap();
            let was_in_doubt: bool = mem::replace(&mut cast.metadata.in_doubt, true);
            casts.push(Sent { cast, id, was_in_doubt, code: None });
        }
        let until: Time = self.now + ANSWER_TIMEOUT;
        self.await_until(me, identity, Pending::Forward { casts, until }, until);
    }

    /// Takes in a peer's answer. The answer is ignored if the driver has given up that request.
    pub fn answer_driver(&mut self, me: usize, identity: usize, answer: Answer) {
        let Some(mailbox) = &mut self.processes[me].host.mailboxes[identity] else { return };
        match &mut mailbox.pending {
            &mut Some(Pending::Release { holder, changes, id }) if id == Some(answer.id) => {
                mailbox.pending = None;
                let has_released: bool = answer.code == Code::Done;
                if has_released {
                    self.released_by(me, identity, changes, holder, answer.clock);
                }
                self.tell_lifecycle(me, identity, lifecycle::Event::Asked { has_released });
            }
            Some(Pending::Collection { id, .. }) if *id == Some(answer.id) => {
                self.finish_request(me, identity)
            }
            Some(Pending::Forward { casts, .. }) => {
                if let Some(sent) = casts.iter_mut().find(|sent| sent.id == answer.id) {
                    sent.code = Some(answer.code);
                    sent.cast.metadata.in_doubt = sent.was_in_doubt || may_have_arrived(answer.code);
                }
                if casts.iter().all(|sent| sent.code.is_some()) {
                    self.finish_request(me, identity);
                }
            }
            _ => {}
        }
    }

    pub fn end_request_if_due(&mut self, me: usize, identity: usize) {
        let mailbox: Option<&Mailbox> = self.processes[me].host.mailboxes[identity].as_deref();
        if let Some(
            Pending::Collection { until, .. } | Pending::Slot { until } | Pending::Forward { until, .. },
        ) = mailbox.and_then(|mailbox| mailbox.pending.as_ref())
            && *until <= self.now
        {
            self.finish_request(me, identity);
        }
    }

    fn finish_request(&mut self, me: usize, identity: usize) {
        let event: lifecycle::Event = match self.mailbox(me, identity).pending.take().unwrap() {
            Pending::Release { .. } => unreachable!("only an answer ends the wait for a release"),
            Pending::Collection { peer, changes, .. } => {
                self.collected_from(me, peer, changes);
                lifecycle::Event::Asked { has_released: true }
            }
            Pending::Slot { .. } => lifecycle::Event::SlotReserved { is_above_cap: false },
            Pending::Forward { casts, .. } => {
                let is_done = |sent: &Sent| sent.code == Some(Code::Done);
                let done: usize = casts.iter().filter(|sent| is_done(sent)).count();
                let may_have_arrived: bool = casts.iter().any(|sent| sent.code.is_none_or(may_have_arrived));
                self.ledger.tally.forwarded += done as u64;
                self.ledger.tally.forwarded_to_next_term +=
                    if identity == SINGLETON { done as u64 } else { 0 };
                for sent in casts.into_iter().filter(|sent| !is_done(sent)) {
                    self.mailbox(me, identity).queue.put_back(sent.cast);
                }
                lifecycle::Event::Forwarded { has_progress: done > 0, may_have_arrived }
            }
        };
        self.tell_lifecycle(me, identity, event);
    }
}
