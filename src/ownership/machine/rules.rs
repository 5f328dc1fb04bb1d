//! Applies the rules in order, at every tick and after each input that can change their outcome.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Ownership, Situation};
use crate::{
    Member, Status,
    membership::{Aside, MemberKey, Standing},
    ownership::{
        aside,
        claims::Claims,
        control::{Control, Ping, ViewSummary},
        effects::Effects,
        lease::{is_running_low, needs_read_before},
        peer::Peer,
        selection,
        timing::HASTE,
        token::HEADROOM,
    },
    runtime::{Condition, PeerRuns},
};

impl Ownership {
    /// Acts on the inputs so far. Call it after each input. Returns when to call it again if no input comes.
    pub fn advance(&mut self, situation: Situation, now: Instant, effects: &mut impl Effects) -> Instant {
        let evicted: bool = situation.evicted || self.is_removed;
        let leaving: bool = situation.leaving || (situation.draining && self.runs.current.is_none());
        let situation = Situation { evicted, leaving, ..situation };
        self.claims_changed |= situation.draining != self.situation.draining;
        self.step(situation != self.situation || self.peers.changed, now);
        if std::mem::replace(&mut self.situation, situation).requested && !situation.requested {
            self.await_links();
        }
        if let Some(news) = self.departed.news() {
            effects.send(self.peers.linked(), &news);
        }
        if std::mem::take(&mut self.has_answer) || self.next_review <= now {
            self.renew(now, effects);
        }
        if self.next_review <= now {
            self.next_review = self.pinger.metronome.next(self.role.timing.tick(), now);
            self.review(now, effects);
        } else if self.claims_changed {
            self.review_claims(now, effects);
        }
        if self.pinger.is_due(self.tokens.clock(), now) {
            self.ping(now, effects);
        }
        self.next_review.min(self.pinger.next())
    }

    /// The run in which singletons may begin a term.
    pub fn active_run(&self) -> Option<u64> {
        self.runs.current.as_ref().filter(|_| self.active).map(|run| run.id)
    }

    /// Changes whenever [`peer_runs`](Self::peer_runs) does.
    pub fn version_of_peer_runs(&self) -> (u64, usize) {
        (self.peers.stops, self.peers.iter().filter(|(_, peer)| peer.may_be_running()).count())
    }

    pub fn peer_runs(&self) -> BTreeMap<MemberKey, PeerRuns> {
        let runs =
            |peer: &Peer| PeerRuns { last_over: peer.last_run_over(), may_be_running: peer.may_be_running() };
        self.peers
            .iter()
            .chain(self.peers.former())
            .map(|(member_key, peer)| (member_key, runs(peer)))
            .collect()
    }

    pub fn condition(&self, now: Instant) -> Condition {
        let written = &self.runs.written;
        let shown = self.profiles.get(self.me).is_some_and(|me| me.standing.aside == written.aside);
        match (self.fault(), &self.runs.current) {
            (Some(reason), _) => Condition::Aside(reason),
            (None, Some(run)) if run.begun && run.lease.until <= now => Condition::Suspended,
            (None, None) if shown && written.aside == Some(Aside::Requested) && written.run == 0 => {
                Condition::Drained
            }
            (None, _) if written.aside == Some(Aside::Requested) || self.situation.requested => {
                Condition::Changing
            }
            (None, _) if shown && written.aside.is_none() && self.active == self.role.runs_actors => {
                Condition::Serving
            }
            (None, _) => Condition::Aside(Aside::Starting),
        }
    }

    fn review(&mut self, now: Instant, effects: &mut impl Effects) {
        let me = self.me;
        let timing = self.role.timing;
        let for_stops: bool = self.peers.confirm_stops(self.reads.member, &self.tokens);
        self.peers.review(self.role.runs_actors, timing, now);
        self.witness.review(me, &mut self.peers, now, effects);
        let in_touch = self.is_in_touch(timing.in_touch(), now);
        let for_takeover = self.role.runs_actors
            && self.takeovers.review((me, in_touch), &mut self.peers, &self.tokens, timing, now, effects);
        self.blind_spot.review(me, &self.peers, self.reads.member, now);
        let misses_write = self
            .profiles
            .get(me)
            .is_some_and(|profile| profile.standing.generation < self.runs.written.generation);
        if self.situation.is_starved {
            self.staleness.excuse(now);
        }
        self.staleness.review(&self.view, misses_write, &self.peers, now, effects);
        self.review_run(now, effects);
        let is_lost =
            |peer: &Peer| peer.health.lost && peer.status() == Some(Status::Up) && peer.may_be_running();
        if self.situation.requested && self.peers.iter().any(|(_, peer)| is_lost(peer)) {
            self.await_links();
        }
        if let Some(profile) = self.profiles.get(me) {
            let prepared = self.can_see() && !self.staleness.is_stale;
            self.connectivity.review(profile, &self.peers, prepared, timing, now);
            self.older_warning.review(&self.peers, self.connectivity.reason() == Some(Aside::Protocol));
        }
        self.review_claims(now, effects);
        self.wind_down(now, effects);
        self.review_standing(now, effects);

        let for_lease =
            self.runs.current.as_ref().is_some_and(|run| run.lease.needs_read(&self.reads, timing, now));
        let for_peers = self.staleness.is_ahead && !self.is_in_touch(timing.lease() / 2, now);
        let for_start = self.blind_spot.needs_read(self.reads.member, now);
        if for_lease || for_peers || for_start || for_takeover || for_stops {
            self.reader.read(&self.role.id, &self.role.pod, now, effects);
        }
    }

    /// Makes a member that has no run wait for its links again. No peer lists such a member as lost, so the member
    /// has to check its links itself.
    fn await_links(&mut self) {
        if self.runs.current.is_none() {
            self.connectivity.restart();
        }
    }

    pub(super) fn renew(&mut self, now: Instant, effects: &mut impl Effects) {
        self.runs.renew(&self.peers, &self.reads, &self.tokens, self.role.timing, now, effects);
    }

    /// The fault for which this member stands aside.
    fn fault(&self) -> Option<Aside> {
        let own: Option<Aside> =
            self.staleness.is_stale.then_some(Aside::Stale).or(self.connectivity.reason());
        // `Starting` says the least, so any other reason comes first.
        [self.situation.obstacle, own].into_iter().flatten().min_by_key(|reason| *reason == Aside::Starting)
    }

    /// Whether the members that we never saw are no obstacle to a run. Only entities have to wait for those members,
    /// because a singleton is protected by its Kubernetes Lease.
    fn can_see(&self) -> bool {
        !self.blind_spot.is_blind() || self.role.kinds.is_empty()
    }

    fn own_status(&self) -> Option<Status> {
        self.topology.member(&self.role.id).map(Member::status)
    }

    /// Whether a read that was sent less than `within` ago has shown that this process is a member.
    fn is_in_touch(&self, within: std::time::Duration, now: Instant) -> bool {
        self.reads.member.is_some_and(|asked| now < asked + within)
    }

    /// Lets a new run start actors once the view shows that run, and ends a run that cannot go on.
    fn review_run(&mut self, now: Instant, effects: &mut impl Effects) {
        let can_see = self.can_see();
        let timing = self.role.timing;
        let Some(run) = &mut self.runs.current else { return };
        let shown = self.profiles.get(self.me).is_some_and(|me| me.standing.run == run.id);
        // Once our view shows our run, it also shows every member of our namespace that began a run earlier. The roll
        // call finds those in other namespaces. So we will wait for all those members to hear our claims.
        if !run.begun && shown && can_see && self.runs.written.run == run.id {
            run.begun =
                run.roll_call.review(run.id, &self.role.pod.namespace, &self.peers, timing, now, effects);
            if run.begun {
                self.tokens.pass(self.date);
            }
        }

        if self.profiles.down(self.me).is_some_and(|(verdict, _)| verdict.run >= run.id) {
            self.end_run("it was declared down", now, effects);
        } else if let Some(lapsed) = run.lease.lapsed {
            // With no witnesses, nobody can vouch that no other member has taken over.
            let unvouched = self.runs.written.witnesses.is_empty();
            // The API server answers and the voters do not. Ending the run helps, because a new run can have other
            // voters.
            let deserted = self.reads.member >= Some(lapsed + timing.lease());
            let refused = self.reads.disowned.is_some() || self.peers.refuse(self.runs.written.generation);
            if deserted {
                self.peers.iter_mut().for_each(|(_, peer)| peer.is_voter &= peer.is_answering(timing, now));
            }
            if unvouched || deserted || refused {
                self.end_run("it was paused or cut off for too long", now, effects);
            }
        }
    }

    pub(super) fn end_run(&mut self, why: &str, now: Instant, effects: &mut impl Effects) {
        if self.runs.current.as_ref().is_some_and(|run| run.begun) && !self.situation.leaving {
            tracing::warn!("ending this member's actors, because {why}");
        }
        self.runs.end(self.role.timing, now, effects);
        self.connectivity.restart();
    }

    /// A request to stand aside takes effect when the view shows it, because only then do calls go elsewhere.
    fn is_aside_on_request(&self) -> bool {
        self.runs.written.aside == Some(Aside::Requested) && self.own_status() == Some(Status::Aside)
    }

    /// Whether the run should end as soon as its actors have stopped.
    fn is_retiring(&self) -> bool {
        // The run outlasts a singleton's waiting messages, so that this member can still handle them if it turns out to
        // be the last candidate to leave.
        let requested: bool = self.is_aside_on_request() && !self.situation.has_terms;
        self.situation.leaving
            || requested
            || self.runs.current.as_ref().is_some_and(|run| run.hurried.is_some())
    }

    fn review_claims(&mut self, now: Instant, effects: &mut impl Effects) {
        let hurry = self.fault().is_some() || self.situation.evicted || self.own_status().is_none();
        if let Some(run) = self.runs.current.as_mut().filter(|_| hurry) {
            // The lease ends with the haste, so the actors stop then even if this process is frozen meanwhile.
            effects.lease(run.lease.until.min(*run.hurried.get_or_insert(now) + HASTE));
            self.tokens.set_ceiling(0);
        }
        let active = self.runs.current.as_ref().is_some_and(|run| run.begun)
            && !self.is_retiring()
            && !self.is_aside_on_request();
        let peers_changed = std::mem::take(&mut self.peers.changed);
        let changed = peers_changed
            | std::mem::take(&mut self.claims_changed)
            | (std::mem::replace(&mut self.active, active) != active);
        if !changed {
            return;
        }
        for index in 0..self.claims.len() {
            let claims = &mut self.claims[index];
            if peers_changed {
                claims.forget(&self.peers);
            }
            let gives_way: bool =
                self.situation.draining && self.topology.has_other_host(claims.kind, &self.role.id);
            let ended = claims.settle(active && !gives_way);
            // A region leaves the claim only after the host has stopped starting identities in it.
            let is_held = effects.clear(index, &claims.snapshot(&self.peers), ended);
            if let Some(epoch) = ended.filter(|_| is_held) {
                claims.hold(epoch);
            }
            if let Some(change) = claims.review() {
                let kind = claims.kind.into();
                let number = claims.number;
                let stamp = self.stamp();
                effects.send(self.peers.linked(), &Control::Change { kind, number, change, stamp });
            }
        }
    }

    /// Ends a retiring run once its actors have stopped, or once their time to stop in haste is up.
    fn wind_down(&mut self, now: Instant, effects: &mut impl Effects) {
        let busy = self.situation.has_terms || self.claims.iter().any(Claims::is_busy);
        let hurried = self.runs.current.as_ref().and_then(|run| run.hurried);
        if self.is_retiring() && (!busy || hurried.is_some_and(|since| since + HASTE <= now)) {
            self.runs.end(self.role.timing, now, effects);
        }
        if hurried.is_some() && self.runs.current.is_none() {
            self.connectivity.restart();
        }
        self.runs.finish(busy, now);
        self.pinger.hurried |= self.pinger.stopped != self.stopped();
    }

    /// The last of our runs that peers may count as over. `u64::MAX` if this member will never have another run.
    fn stopped(&self) -> u64 {
        let for_good = (self.situation.leaving || self.situation.evicted) && self.runs.id() == 0;
        if for_good { u64::MAX } else { self.runs.stopped }
    }

    /// Writes a new standing if one is needed.
    fn review_standing(&mut self, now: Instant, effects: &mut impl Effects) {
        let timing = self.role.timing;
        // After a pause of this process, answers may be on their way. A write now would end the run needlessly.
        let is_waking = self.runs.current.as_ref().is_some_and(|run| {
            let grace = if run.lease.until <= now { timing.lease() } else { timing.tick() };
            self.woke.is_some_and(|woke| now < woke + grace)
        });
        if self.runs.writing.is_some() || is_waking || self.situation.evicted || self.stopped() == u64::MAX {
            return;
        }
        let Some(wanted) = self.wanted(now) else { return };
        if !self.differs(&wanted) || self.should_hold_back(&wanted, now) {
            return;
        }
        if self.runs.current.is_some() && needs_read_before(&wanted, &self.peers, &self.reads, timing, now) {
            self.reader.read(&self.role.id, &self.role.pod, now, effects);
        } else {
            self.runs.prepare(wanted.clone(), timing, now);
            self.renew(now, effects);
            effects.write(&wanted);
        }
    }

    /// Whether a write would delay a declaration that is coming up, and can wait until then. A declaration waits only for
    /// the other members that fell silent at the same time.
    fn should_hold_back(&self, wanted: &Standing, now: Instant) -> bool {
        let timing = self.role.timing;
        let written = &self.runs.written;
        let is_urgent: bool = (wanted.run, wanted.aside) != (written.run, written.aside)
            || self.peers.refuse(written.generation)
            || is_running_low(&written.witnesses, &self.peers, timing, now);
        let declares: bool = wanted.declared.iter().any(|it| !written.declared.contains(it));
        let within = if declares { timing.ping() } else { timing.promise() };
        !is_urgent && self.witness.expects_declaration(self.me, &self.peers, within, timing, now)
    }

    /// The standing to write next. `None` while the view does not show this member.
    fn wanted(&mut self, now: Instant) -> Option<Standing> {
        let me = self.me;
        let timing = self.role.timing;
        let clock = self.tokens.clock();
        let profile = self.profiles.get(me)?;
        let written = &self.runs.written;
        let mut wanted = Standing {
            generation: written.generation + 1,
            run: self.runs.id(),
            aside: self.fault().or(self.situation.requested.then_some(Aside::Requested)),
            lost: aside::lost(me, &written.lost, &self.peers, self.fault().is_some()),
            declared: self.witness.declarations(&self.peers),
            down: self.witness.verdicts(me, &self.peers, &self.profiles, clock, timing, now),
            clock,
            ..Standing::default()
        };
        if wanted.run == 0 && wanted.aside.is_none() && self.role.runs_actors {
            if self.can_see() && self.own_status() != Some(Status::Leaving) {
                wanted.run = wanted.generation;
            } else {
                wanted.aside = Some(Aside::Starting);
            }
        }
        if wanted.run > 0 {
            let none = Standing::default();
            let present = if written.run == wanted.run { written } else { &none };
            let lease = self.runs.current.as_ref().map(|run| &run.lease);
            let choose = |hurried| {
                selection::witnesses(profile, &present.witnesses, &self.peers, hurried, timing, now)
            };
            wanted.witnesses = choose(lease.is_some_and(|lease| lease.witnessed_until <= now + timing.low()));
            // The lease may have depended on a witness that is now left out. Then choose only peers that are
            // answering.
            if is_running_low(&wanted.witnesses, &self.peers, timing, now) {
                wanted.witnesses = choose(true);
            }
            wanted.voters = selection::voters(&self.peers);
        }
        Some(wanted)
    }

    /// Whether `wanted` differs enough from the written standing to be worth a write. An entry that no longer matters
    /// causes no write of its own, and is dropped by the next write.
    fn differs(&self, wanted: &Standing) -> bool {
        let written = &self.runs.written;
        let is_mended =
            |member_key: &MemberKey| self.peers.get(*member_key).is_some_and(|peer| !peer.health.lost);
        let has_other_group = self.runs.current.is_some()
            && (wanted.witnesses != written.witnesses
                || selection::voters_differ(&written.voters, &wanted.voters));
        (wanted.run, wanted.aside) != (written.run, written.aside)
            || has_other_group
            || self.peers.refuse(written.generation)
            || wanted.lost.iter().any(|member_key| !written.lost.contains(member_key))
            || written.lost.iter().any(is_mended)
            || wanted.declared.iter().any(|it| !written.declared.contains(it))
            || wanted.down.iter().any(|it| !written.down.contains(it))
    }

    fn ping(&mut self, now: Instant, effects: &mut impl Effects) {
        let clock = self.tokens.clock();
        let timing = self.role.timing;
        let ping = Ping {
            number: 0,
            generation: self.runs.written.generation,
            run: self.runs.id(),
            promise: u32::try_from(timing.promise().as_millis()).unwrap_or(u32::MAX),
            clock,
            ceiling: clock.saturating_add(HEADROOM),
            stopped: self.stopped(),
            view: ViewSummary { in_touch: self.is_in_touch(timing.lease(), now), ..self.view.clone() },
            blind: self.blind_spot.is_blind(),
        };
        let needs_all =
            ping.blind || self.runs.current.as_ref().is_some_and(|run| run.lease.until <= now + timing.low());
        let is_watched = |member_key: MemberKey| {
            needs_all || self.runs.standings().any(|it| it.witnesses.contains(&member_key))
        };
        self.pinger.choose(clock, &mut self.peers, &self.runs.written.voters, is_watched, now);
        self.pinger.send(ping, &self.peers, timing, now, effects);
    }
}
