//! The application's actors. Their hooks take time, and now and then they fail or hang. A hook begins and continues
//! only while its lease is held, as `runtime/fencing.rs` has it.

use tokio::time::Instant;

use super::{
    MILLISECOND, SECOND, SINGLETON, Time,
    broken::BrokenRule,
    callers::Workload,
    event::Event,
    faults::FOR_GOOD,
    mailbox::{Turn, number_of},
    sessions::Session,
    world::World,
};
use crate::lifecycle::{self, Ending, KillCause};

/// One run of an actor, as the checker knows it.
#[derive(Clone, Copy, Debug)]
pub struct Activation {
    /// The activation's place in the order of all starts, on all members.
    pub serial: u64,
    pub member: usize,
    pub token: u64,
    pub started: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Loading,
    PreStart,
    Idle,
    Handler,
    PostStop,
    Killed,
}

pub struct Actor {
    pub activation: Activation,
    pub has_started: bool,
    pub handling_since: Option<Instant>,
    /// Only a durable actor has a session.
    pub session: Option<Box<Session>>,
    phase: Phase,
    /// When the actor takes its next step. `None` while it waits for a message.
    due: Option<Time>,
    /// `pre_start` has begun. A singleton can be spawned while its lease is not held.
    has_begun: bool,
    must_stop: bool,
    has_finished: bool,
    /// When the actor stops waiting for its lease to come back.
    suspended_until: Option<Time>,
    /// The process froze at this time, while a hook was between two `await`s.
    frozen_at: Option<Time>,
}

impl Actor {
    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::PostStop | Phase::Killed)
    }

    pub fn is_killed(&self) -> bool {
        self.phase == Phase::Killed
    }

    pub fn is_loading(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.is_loading())
    }

    fn is_in_hook(&self) -> bool {
        matches!(self.phase, Phase::Loading | Phase::PreStart | Phase::Handler | Phase::PostStop)
    }
}

impl World {
    fn actor(&mut self, me: usize, identity: usize) -> &mut Actor {
        self.mailbox(me, identity).actor.as_mut().unwrap()
    }

    pub fn spawn(&mut self, me: usize, identity: usize, token: u64) {
        self.ledger.tally.activations += 1;
        let activation =
            Activation { serial: self.ledger.tally.activations, member: me, token, started: self.now };
        let session: Option<Box<Session>> = self.new_session(identity, token);
        self.mailbox(me, identity).actor = Some(Actor {
            session,
            activation,
            has_started: false,
            handling_since: None,
            phase: Phase::PreStart,
            due: None,
            has_begun: false,
            must_stop: false,
            has_finished: false,
            suspended_until: None,
            frozen_at: None,
        });
        if self.processes[me].holds(identity, self.now) {
            self.begin_pre_start(me, identity);
        } else {
            self.step_after(me, identity, 0);
        }
    }

    fn begin_pre_start(&mut self, me: usize, identity: usize) {
        let now: Time = self.now;
        let actor = self.actor(me, identity);
        actor.has_begun = true;
        actor.suspended_until = None;
        actor.activation.started = now;
        let activation: Activation = actor.activation;
        self.check_start(identity, activation);
        if self.actor(me, identity).is_loading() {
            self.actor(me, identity).phase = Phase::Loading;
            return self.step_after(me, identity, 0);
        }
        self.begin_hook(me, identity, Phase::PreStart);
    }

    pub fn step_after(&mut self, me: usize, identity: usize, time: Time) {
        self.actor(me, identity).due = Some(self.now + time);
        self.schedule(self.now + time, me, Event::Actor(identity));
    }

    fn begin_hook(&mut self, me: usize, identity: usize, phase: Phase) {
        self.actor(me, identity).phase = phase;
        let longest: Time = match (self.workload, self.random.u16(..1024)) {
            (Workload::Calm, _) => 2 * MILLISECOND,
            (Workload::Faulty, 0) => return self.step_after(me, identity, FOR_GOOD),
            (_, 0..64) => 2 * SECOND,
            (_, 64..256) => 200 * MILLISECOND,
            _ => 10 * MILLISECOND,
        };
        let time: Time = self.random.u64(..longest);
        self.step_after(me, identity, time);
    }

    /// Gives the actor the next cast, if the actor is free.
    pub fn feed(&mut self, me: usize, identity: usize) {
        let mailbox = self.mailbox(me, identity);
        if mailbox.can_feed()
            && let Some(cast) = mailbox.queue.remove(0)
        {
            mailbox.turn = Some(Turn { cast, stamp: None });
            self.step_after(me, identity, 0);
        }
        let mailbox = self.mailbox(me, identity);
        mailbox.is_woken |= mailbox.lifecycle.interests().progress;
    }

    pub fn stop_actor(&mut self, me: usize, identity: usize) {
        let actor = self.actor(me, identity);
        actor.must_stop = true;
        if actor.phase == Phase::Idle {
            self.step_after(me, identity, 0);
        }
    }

    /// Every turn of a durable actor is stored, so the actor may stop.
    pub fn continue_stop(&mut self, me: usize, identity: usize) {
        if self.actor(me, identity).must_stop {
            self.stop_actor(me, identity);
        }
    }

    pub fn kill_actor(&mut self, me: usize, identity: usize, cause: KillCause) {
        self.check_kill(me, identity, cause);
        self.actor(me, identity).phase = Phase::Killed;
        let time: Time = self.random.u64(..MILLISECOND);
        self.step_after(me, identity, time);
    }

    /// Lets the hooks that hang return.
    pub fn unhang(&mut self, me: usize) {
        for identity in 0..=SINGLETON {
            if self.processes[me]
                .actor(identity)
                .is_some_and(|actor| actor.due > Some(self.now + FOR_GOOD / 2))
            {
                self.step_after(me, identity, 0);
            }
        }
    }

    /// The process is about to freeze. Some of its running hooks are between two `await`s at that moment.
    pub fn freeze_hooks(&mut self, me: usize) {
        for identity in 0..=SINGLETON {
            let process = &self.processes[me];
            let is_running: bool = process.acting(identity, self.now).is_some();
            if is_running && process.actor(identity).is_some_and(Actor::is_in_hook) && self.random.bool() {
                self.actor(me, identity).frozen_at = Some(self.now);
            }
        }
    }

    /// The hooks that were frozen between two `await`s run on to their next `await`, with or without a lease.
    pub fn thaw_hooks(&mut self, me: usize) {
        for identity in 0..=SINGLETON {
            if self.processes[me].actor(identity).is_some()
                && let Some(since) = self.actor(me, identity).frozen_at.take()
            {
                self.check_work(me, identity, since);
            }
        }
    }

    /// Takes the actor's next step, if that step is due and the actor's lease allows it.
    pub fn poll_actor(&mut self, me: usize, identity: usize) {
        let process = &self.processes[me];
        let Some(actor) = process.actor(identity).filter(|it| it.due.is_some_and(|due| due <= self.now))
        else {
            return;
        };
        let phase: Phase = actor.phase;
        if phase == Phase::Killed {
            return self.end_actor(me, identity, true);
        }
        let ignores_lease: bool = phase == Phase::Handler && self.breaks(BrokenRule::HandlersIgnoreTheLease);
        if process.acting(identity, self.now).is_none() && !ignores_lease {
            return self.suspend(me, identity);
        }
        if !actor.has_begun {
            return self.begin_pre_start(me, identity);
        }
        self.check_work(me, identity, self.now);
        let fails: bool = self.workload == Workload::Faulty && self.random.u8(..) < 4;
        let quits: bool = self.workload == Workload::Faulty && self.random.u8(..) < 2;
        let actor = self.actor(me, identity);
        actor.suspended_until = None;
        actor.due = None;
        match phase {
            Phase::Loading => {
                if self.continue_load(me, identity) {
                    self.mailbox(me, identity).is_woken = true;
                    self.begin_hook(me, identity, Phase::PreStart);
                }
            }
            Phase::Idle if actor.must_stop && actor.session.as_ref().is_some_and(|it| !it.is_stored()) => {}
            Phase::Idle if actor.must_stop => {
                self.mailbox(me, identity).is_woken = true;
                self.begin_hook(me, identity, Phase::PostStop);
            }
            Phase::Idle => self.begin_handler(me, identity),
            Phase::PreStart | Phase::Handler if !fails => {
                actor.phase = Phase::Idle;
                actor.has_started = true;
                actor.has_finished |= actor.handling_since.take().is_some();
                let must_stop: bool = actor.must_stop || quits;
                let mailbox = self.mailbox(me, identity);
                mailbox.turn = None;
                mailbox.is_woken |= phase == Phase::PreStart;
                if phase == Phase::Handler {
                    self.end_turn(me, identity);
                }
                self.feed(me, identity);
                if must_stop {
                    self.stop_actor(me, identity);
                }
            }
            _ => self.end_actor(me, identity, fails),
        }
    }

    fn begin_handler(&mut self, me: usize, identity: usize) {
        self.actor(me, identity).handling_since = Some(self.clock(me));
        let cast: usize = number_of(&self.mailbox(me, identity).turn.as_ref().unwrap().cast);
        self.check_handling(me, cast);
        self.begin_turn(me, identity);
        self.begin_hook(me, identity, Phase::Handler);
    }

    /// The actor has no lease. It waits for the lease to come back, and ends if that takes too long.
    fn suspend(&mut self, me: usize, identity: usize) {
        let process = &self.processes[me];
        let limit: Time = process.when(self.clock(me) + process.timing.suspension());
        let is_hopeless: bool = process.is_revoked(identity) || process.host.holds_lease(self.clock(me));
        let now: Time = self.now;
        let actor = self.actor(me, identity);
        if is_hopeless || actor.suspended_until.is_some_and(|until| until <= now) {
            if actor.is_in_hook() {
                self.kill_actor(me, identity, KillCause::Revoked);
            } else {
                self.end_actor(me, identity, true);
            }
        } else if actor.suspended_until.is_none() {
            actor.suspended_until = Some(limit);
            self.schedule(limit, me, Event::Actor(identity));
        }
    }

    /// The actor is gone. A cast that it had not begun goes back into the queue.
    fn end_actor(&mut self, me: usize, identity: usize, has_failed: bool) {
        self.log(|| format!("m{me:02} ends {identity}, failed: {has_failed}"));
        let repeats: bool = self.breaks(BrokenRule::FailedCastsAreRepeated);
        let mailbox = self.mailbox(me, identity);
        let actor: Actor = mailbox.actor.take().unwrap();
        let has_begun_last: bool = actor.handling_since.is_some();
        match mailbox.turn.take() {
            Some(Turn { mut cast, stamp }) if !has_begun_last || repeats => {
                cast.metadata.stamp = cast.metadata.stamp.or(stamp);
                mailbox.queue.put_back(cast);
            }
            Some(Turn { mut cast, .. }) if actor.is_killed() => {
                cast.metadata.in_doubt = !self.breaks(BrokenRule::DoubtsAreNotReported);
                self.report_dead_letters(me, vec![cast]);
            }
            _ => {}
        }
        let ending = Ending {
            has_failed,
            has_begun: actor.has_finished || has_begun_last,
            has_finished: actor.has_finished,
            left_messages: !self.mailbox(me, identity).queue.is_empty(),
            was_subscribed: false,
        };
        if identity == SINGLETON {
            self.end_term(me);
        }
        self.tell_lifecycle(me, identity, lifecycle::Event::Ended(ending));
    }
}
