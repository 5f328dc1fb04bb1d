//! The state machine that makes all of ownership's decisions, with no I/O and no clock. `docs/architecture.md` gives
//! the argument for safety.
//!
//! This file takes in the inputs. `machine/rules.rs` decides what follows from them.

mod rules;
mod successor;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    aside::Connectivity,
    blind_spot::BlindSpot,
    claims::Claims,
    control::{Answer, Control, Ping, PodName, ViewSummary},
    departed::Departed,
    effects::{Effects, Reader},
    lease::OwnReads,
    metronome::Metronome,
    older::OlderWarning,
    peer::{Peer, Pinged},
    peers::Peers,
    pinger::Pinger,
    pod_state::{PodState, Presence},
    run::Runs,
    staleness::Staleness,
    takeover::Takeovers,
    timing::Timing,
    token::Tokens,
    witness::{self, Witness},
};
use crate::{
    LeftReason, Status, Topology,
    membership::{Aside, ImpossibleNumber, MemberKey, Profiles},
    text::Escaped,
};

/// Who this member is, and what it can run.
#[derive(Clone)]
pub(crate) struct Role {
    pub id: String,
    pub pod: PodName,
    pub kinds: Vec<&'static str>,
    /// Whether this member has entities or singletons. Otherwise it is a front end, which only serves its peers as a
    /// witness and a voter.
    pub runs_actors: bool,
    pub timing: Timing,
    /// The time of day when the machine is made. It only lines up the members' pings, so a wrong time is safe.
    pub time_of_day: Duration,
}

/// What the application and the rest of the member want.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Situation {
    /// The member has begun to leave. It keeps its run, and owns only the kinds for which it is a last host.
    pub draining: bool,
    /// The member is leaving, and its actors have done what they could.
    pub leaving: bool,
    pub evicted: bool,
    /// The application has asked this member to stand aside.
    pub requested: bool,
    /// A fault outside ownership for which this member has to stand aside.
    pub obstacle: Option<Aside>,
    /// A singleton is running here, or has messages that wait for its next term.
    pub has_terms: bool,
    /// The process's runtime is too busy to keep the view up to date.
    pub is_starved: bool,
}

pub(crate) struct Ownership {
    me: MemberKey,
    role: Role,
    pub tokens: Arc<Tokens>,
    topology: Topology,
    profiles: Profiles,
    view: ViewSummary,
    /// How many lists the view has had.
    lists: u64,
    peers: Peers,
    claims: Vec<Claims>,
    /// A peer has sent a claim or heard ours. Only the rules for claims depend on that, so the others need not be
    /// applied.
    claims_changed: bool,
    /// An answer has come since the lease was last worked out.
    has_answer: bool,
    runs: Runs,
    reads: OwnReads,
    reader: Reader,
    pinger: Pinger,
    witness: Witness,
    takeovers: Takeovers,
    departed: Departed,
    blind_spot: BlindSpot,
    /// The API server's time, or a briefing's clock, that the tokens of the next run have to be above. See [`note_date`](Self::note_date).
    date: u64,
    staleness: Staleness,
    connectivity: Connectivity,
    older_warning: OlderWarning,
    /// The situation as of the last call of `advance`.
    situation: Situation,
    /// Whether, at the last review, this member owned the identities that the view gave it.
    active: bool,
    /// A write or a read has shown that Kubernetes has removed this member, which counts as an eviction. The view may
    /// never show that.
    is_removed: bool,
    /// When the machine last ran, and when it last woke from a pause.
    stepped: Instant,
    woke: Option<Instant>,
    /// When the rules are next applied. An input that can change their outcome brings this time forward.
    next_review: Instant,
}

impl Ownership {
    pub fn new(role: Role, now: Instant) -> Self {
        let me = MemberKey::of(&role.id);
        Self {
            me,
            claims: role.kinds.iter().map(|kind| Claims::new(kind, me)).collect(),
            pinger: Pinger::new(me, Metronome { started: now, time_of_day: role.time_of_day }),
            role,
            tokens: Arc::default(),
            topology: Topology::new(),
            profiles: Profiles::default(),
            view: ViewSummary::default(),
            lists: 0,
            peers: Peers::default(),
            claims_changed: false,
            has_answer: false,
            runs: Runs::new(),
            reads: OwnReads::default(),
            reader: Reader::default(),
            witness: Witness::default(),
            takeovers: Takeovers::default(),
            departed: Departed::default(),
            blind_spot: BlindSpot::default(),
            date: 0,
            staleness: Staleness::default(),
            connectivity: Connectivity::new(),
            older_warning: OlderWarning::default(),
            situation: Situation::default(),
            active: false,
            is_removed: false,
            stepped: now,
            woke: None,
            next_review: now,
        }
    }

    /// Takes in the view. `lists` counts the lists that the view has had, and `versions` are as in [`ViewSummary`].
    pub fn observe(
        &mut self,
        topology: &Topology,
        profiles: &Profiles,
        versions: &[u64],
        lists: u64,
        now: Instant,
    ) {
        self.step(true, now);
        // The hash also covers each host's seat, and whether the host is up. A host that cannot reach the API server cannot yield its kinds
        // when its pod stops being Ready. It has to notice that its view is stale, and stand aside.
        let hosts = topology.members().flat_map(|member| {
            let seat: u64 = member.seat().map_or(0, |seat| seat.number.0.rotate_left(32));
            let seed = MemberKey::of(member.id()).0 ^ seat ^ u64::from(member.status() != Status::Up);
            topology.kinds_hosted_by(member).map(move |kind| xxh3_64_with_seed(kind.as_bytes(), seed))
        });
        self.view.hosts = hosts.fold(0, u64::wrapping_add);
        self.view.versions = versions.into();
        self.topology = topology.clone();
        self.profiles = profiles.clone();
        self.claims.iter_mut().for_each(|claims| claims.observe(topology));
        self.peers.spans_namespaces = versions.len() > 1;
        let missed = self.peers.observe(self.me, &self.role.kinds, topology, profiles, &self.tokens, now);
        let listed = std::mem::replace(&mut self.lists, lists) != lists;
        if listed {
            self.staleness.listed();
        }
        if (listed || missed) && self.role.runs_actors {
            self.blind_spot.open(versions, &mut self.peers, now);
            self.pinger.hurried = true;
        }
    }

    /// A link to the peer `id` has opened. Returns the messages that have to be sent first on that link.
    pub fn linked(&mut self, id: &str, now: Instant) -> Vec<Control> {
        let member_key = MemberKey::of(id);
        self.step(true, now);
        let peer = self.peers.entry(member_key, id, now);
        peer.unlinked = None;
        peer.closed = None;
        peer.pinged = Pinged::Never;
        self.pinger.has_newcomer = true;
        self.peers.changed = true;
        self.claims.iter_mut().for_each(|claims| claims.linked(member_key));
        let first = [Some(Control::Pod(self.role.pod.clone())), self.departed.message()];
        first.into_iter().flatten().chain(self.claims.iter().map(|claims| self.claim(claims))).collect()
    }

    /// The link to the peer `id` has closed. With a `farewell`, the peer has said that it has stopped for good.
    pub fn unlinked(&mut self, id: &str, farewell: bool, now: Instant) {
        self.step(true, now);
        let peer = self.peers.entry(MemberKey::of(id), id, now);
        peer.unlinked = Some(now);
        peer.view = None;
        peer.briefing = None;
        peer.closed = peer.closed.or(farewell.then_some(now));
        let ceiling = peer.ceiling;
        self.peers.changed = true;
        if farewell {
            self.peers.stop(MemberKey::of(id), u64::MAX, ceiling, &self.tokens);
        }
    }

    /// A peer says that this member has left the peer's view.
    pub fn disowned(&mut self, now: Instant) {
        self.step(true, now);
        self.reads.disowned = Some(now);
        // Stop issuing tokens now. The next message may bring a successor's clock before the lease is worked out
        // again.
        self.tokens.set_ceiling(0);
    }

    /// A member has left the view. If its process has exited, it answers nobody from now on.
    pub fn left(&mut self, id: &str, reason: LeftReason, now: Instant) {
        let member_key = MemberKey::of(id);
        self.step(true, now);
        if reason == LeftReason::Crashed && self.peers.get(member_key).is_some_and(Peer::is_known) {
            self.peers.entry(member_key, id, now).closed.get_or_insert(now);
        }
    }

    /// The last activation of an ended epoch has stopped.
    pub fn released(&mut self, kind: &str, epoch: u64, now: Instant) {
        self.step(true, now);
        if let Some(claims) = self.claims_for(kind) {
            claims.release(epoch);
        }
    }

    /// Takes the result of the read with this number. `pod_state` is `None` if the read failed.
    pub fn read(&mut self, number: u64, pod_state: Option<&PodState>, now: Instant) {
        self.step(true, now);
        self.witness.read(self.me, &mut self.peers, number, pod_state, now);
        if let Some(run) = &mut self.runs.current {
            run.roll_call.read(number, pod_state, &mut self.peers, now);
        }
        let member = self.takeovers.read(number, pod_state, &mut self.peers, &self.tokens, now);
        if let Some((member, gone)) = member.zip(pod_state.filter(|it| it.presence == Presence::Gone)) {
            self.departed.add(gone.date, member);
        }
        let Some(asked) = self.reader.finish(number) else { return };
        let is_member = self.reads.record(pod_state, asked);
        self.is_removed |= pod_state.is_some_and(|it| it.presence == Presence::Gone);
        match pod_state {
            Some(pod_state) if is_member && self.blind_spot.is_blind() => self.note_date(pod_state.date),
            Some(_) if is_member => {}
            _ => self.reader.rest(now),
        }
        if let Some(run) = self.runs.current.as_mut().filter(|_| !is_member) {
            run.hurried.get_or_insert(now);
        }
    }

    /// Raises the clock to the API server's time, but only once a run has begun. Until then our view may still show a
    /// member that has been removed. Our pings would raise that member's tokens above those of its successor.
    fn note_date(&mut self, date: u64) {
        self.date = self.date.max(date);
        if self.runs.current.as_ref().is_some_and(|run| run.begun) {
            self.tokens.pass(self.date);
        }
    }

    /// Takes the members of other namespaces that have a run. `runners` is `None` if the list failed.
    pub fn listed_runners(&mut self, run: u64, runners: Option<Vec<MemberKey>>, now: Instant) {
        self.step(true, now);
        if let Some(run) = self.runs.current.as_mut().filter(|current| current.id == run) {
            run.roll_call.listed(runners, now);
        }
    }

    /// The API server has confirmed our write. `date` is the API server's time in microseconds, or `None` if the pod
    /// shows that this member has been removed.
    pub fn written(&mut self, date: Option<u64>, now: Instant, effects: &mut impl Effects) {
        self.step(true, now);
        self.renew(now, effects);
        let old_run = self.runs.written.run;
        let was_refused = self.peers.refuse(self.runs.written.generation);
        if !self.runs.confirm(now) {
            self.end_run("its lease ran out while it was changing its record", now, effects);
        }
        match date {
            Some(date) if self.runs.written.run == self.runs.written.generation => self.note_date(date),
            Some(_) => {}
            None => self.is_removed = true,
        }
        self.pinger.hurried |= was_refused || self.runs.written.run != old_run;
    }

    /// Takes in a message from the peer `id`. Returns the reply, which has to be sent on the same link.
    ///
    /// A message with an impossible number has no effect, and gives an error. The caller must then cut the link,
    /// because later messages build on the refused message.
    pub fn receive(
        &mut self,
        id: &str,
        message: Control,
        now: Instant,
    ) -> Result<Option<Control>, ImpossibleNumber> {
        let member_key = MemberKey::of(id);
        self.step(false, now);
        if let Err(cause) = message.check(self.tokens.limit()) {
            if !std::mem::replace(&mut self.peers.entry(member_key, id, now).was_refused, true) {
                tracing::warn!(member = %Escaped(id), %cause, "refusing a member's messages");
            }
            return Err(cause);
        }
        Ok(self.take_in(member_key, id, message, now))
    }

    fn take_in(
        &mut self,
        member_key: MemberKey,
        id: &str,
        message: Control,
        now: Instant,
    ) -> Option<Control> {
        match message {
            Control::Ping(ping) => return Some(Control::Answer(self.pinged(member_key, id, ping, now))),
            Control::Answer(answer) => self.answered(member_key, id, answer, now),
            Control::Heard { kind, number } => self.claims_for(&kind)?.heard_by(member_key, number),
            Control::Claim { kind, number, claim, stamp } => {
                self.stamped(member_key, id, stamp, now);
                if let Some(claims) = self.claims_for(&kind) {
                    claims.claimed_by(member_key, number, claim);
                }
                return Some(Control::Heard { kind, number });
            }
            Control::Change { kind, number, change, stamp } => {
                self.stamped(member_key, id, stamp, now);
                if let Some(claims) = self.claims_for(&kind) {
                    claims.changed_by(member_key, number, &change)?;
                }
                return Some(Control::Heard { kind, number });
            }
            Control::Pod(pod) if pod.is_valid() => {
                self.peers.entry(member_key, id, now).pod.get_or_insert(pod);
            }
            Control::Pod(_) => {}
            Control::Ask { member, through } if member != self.me => {
                let clock = self.tokens.clock();
                let peer = self.peers.entry(member, "", now);
                return Some(Control::Report(witness::report(member, peer, through, clock, now)));
            }
            Control::Ask { .. } => {}
            Control::Declared { member, generation } => {
                self.peers.note_declaration(member, generation, member_key)
            }
            Control::Runners(runners) => self.peers.hear_of(self.me, &runners, now),
            Control::Gone(members) => {
                for (date, member) in members {
                    self.departed.add(date, member);
                    if member == self.me {
                        self.disowned(now);
                    }
                }
            }
            Control::Report(report) => {
                if self.peers.get(report.member)?.is_known() {
                    self.peers.stop(report.member, report.stopped, report.clock, &self.tokens);
                }
                if self.takeovers.report(member_key, report) {
                    self.next_review = now;
                }
            }
        }
        None
    }

    /// Takes in the run and the clock that a peer has sent with a claim or a ping.
    fn stamped(&mut self, member_key: MemberKey, id: &str, (run, clock): (u64, u64), now: Instant) {
        self.tokens.pass(clock);
        let peer = self.peers.entry(member_key, id, now);
        if peer.run < run {
            peer.run = run;
            self.peers.changed = true;
        }
    }

    fn pinged(&mut self, member_key: MemberKey, id: &str, ping: Ping, now: Instant) -> Answer {
        self.stamped(member_key, id, (ping.run, ping.clock), now);
        let peer = self.peers.entry(member_key, id, now);
        let promised = witness::answer(peer, &ping, now);
        peer.compare(ping.view, &self.view, now);
        self.peers.stop(member_key, ping.stopped, ping.clock, &self.tokens);
        let clock: u64 = self.tokens.clock().max(self.date);
        let brief =
            || self.blind_spot.brief(&self.peers, self.role.runs_actors, &self.view.versions, clock, now);
        Answer { number: ping.number, promised, briefing: ping.blind.then(brief) }
    }

    fn answered(&mut self, member_key: MemberKey, id: &str, answer: Answer, now: Instant) {
        let Some((evidence, generation)) = self.pinger.get(answer.number) else { return };
        if let Some(briefing) = &answer.briefing {
            self.peers.hear_of(self.me, &briefing.silent, now);
            // A member that we never saw may have had tokens above the API server's time, which is in whole seconds.
            self.date = self.date.max(briefing.clock);
        }
        let peer = self.peers.entry(member_key, id, now);
        // The first answer after a silence can change our choice of witnesses and voters, or let us take part.
        let was_silent = peer.promise_to_us.is_none_or(|last| last.asked + self.role.timing.overdue() <= now);
        if was_silent || answer.briefing.is_some() {
            self.next_review = now;
        }
        self.has_answer = true;
        if peer.pinged == Pinged::Awaiting(answer.number) {
            peer.pinged = Pinged::Answered;
        }
        peer.health.heard = peer.health.heard.max(evidence.asked);
        peer.health.ever = true;
        peer.is_voter = true;
        peer.briefing = answer.briefing.filter(|_| self.blind_spot.began_by(evidence.asked));
        if answer.promised {
            peer.promise_to_us = peer.promise_to_us.max(Some(evidence));
        } else {
            peer.refuses_us = Some(generation);
        }
    }

    /// Every input calls this first, so that a pause of this process is noticed before any deadline is checked. If
    /// the input `matters`, the next `advance` applies the rules.
    fn step(&mut self, matters: bool, now: Instant) {
        if now - std::mem::replace(&mut self.stepped, now) > self.role.timing.pause() {
            self.woke = Some(now);
            self.peers.wake(self.role.timing, now);
        }
        if matters {
            self.next_review = now;
        }
    }

    fn claims_for(&mut self, kind: &str) -> Option<&mut Claims> {
        self.claims_changed = true;
        self.claims.iter_mut().find(|claims| claims.kind == kind)
    }

    fn stamp(&self) -> (u64, u64) {
        (self.runs.id(), self.tokens.clock())
    }

    fn claim(&self, claims: &Claims) -> Control {
        let stamp = self.stamp();
        Control::Claim { kind: claims.kind.into(), number: claims.number, claim: claims.claim.clone(), stamp }
    }
}
