//! What the view says about a candidate's turn: whether the candidate may bid, and whether a holder should give way.
//! It reads no clock and does no I/O, so the simulation runs it too.

use std::{collections::BTreeMap, time::Duration};

use super::election::Evidence;
use crate::{
    Member, Retry, Status, Topology,
    kubernetes::{Delays, lease::Lease},
    membership::{Findings, MemberKey, Profiles},
    runtime::PeerRuns,
};

/// The least time that a member rests after a term. If its actor has failed, this lets the other candidates bid
/// first.
pub(crate) const REST: Duration = Duration::from_secs(1);
/// The rest doubles up to this length while the actor keeps ending by itself. A term that lasts this long resets the
/// rest.
const LONGEST_REST: Duration = Duration::from_secs(30);

/// What the candidate `me` knows of the cluster at one moment.
pub(crate) struct Outlook<'a> {
    pub me: &'a str,
    pub singleton: &'a str,
    pub topology: &'a Topology,
    pub findings: &'a Findings,
    pub profiles: &'a Profiles,
    pub has_mesh: bool,
}

impl Outlook<'_> {
    /// Whether a member that has not begun to leave may bid.
    pub fn is_eligible(&self) -> bool {
        match self.own_status() {
            Some(Status::Up) => true,
            Some(Status::NotReady | Status::Leaving) => self.is_last_resort(),
            _ => false,
        }
    }

    /// Whether the holder should end its term, although its process has not begun to leave.
    pub fn should_give_way(&self) -> bool {
        match self.own_status() {
            Some(Status::Aside) => true,
            Some(Status::Leaving) => !self.is_last_resort(),
            _ => false,
        }
    }

    /// The evidence about the latest Lease that the candidate has `seen`. With a mesh, `peers` is what ownership knows.
    pub fn evidence(&self, seen: Option<&Lease>, peers: Option<&BTreeMap<MemberKey, PeerRuns>>) -> Evidence {
        let term = seen.and_then(|lease| lease.term.as_ref());
        let eldest = || self.topology.members().min_by_key(|member| member.started()).map(Member::id);
        let holder: &str = seen.and_then(|lease| lease.holder.as_deref()).unwrap_or_default();
        let runs: Option<&PeerRuns> = peers.and_then(|peers| peers.get(&MemberKey::of(holder)));
        let run_is_over: bool = term.and_then(|term| term.run).is_some_and(|run| {
            runs.is_some_and(|runs| runs.last_over >= run) || self.shows_end_of(holder, run)
        });
        let has_exited: bool = term.is_some_and(|term| {
            self.findings.has_exited(&term.namespace, &term.pod, &term.pod_uid, term.started)
        });
        Evidence {
            holder_died: run_is_over || has_exited,
            holder_is_unknown: self.topology.member(holder).is_none()
                && !runs.is_some_and(|runs| runs.may_be_running),
            eldest: seen.is_none() && eldest() == Some(self.me),
        }
    }

    /// Whether the records show that this run of the holder is over. A candidate with no mesh has only the records.
    fn shows_end_of(&self, holder: &str, run: u64) -> bool {
        let holder = MemberKey::of(holder);
        self.profiles.get(holder).is_some_and(|it| it.standing.generation > run && it.standing.run != run)
            || self.profiles.down(holder).is_some_and(|(verdict, _)| verdict.run >= run)
    }

    /// Whether no other candidate could run the next term, once this member has left.
    #[cfg(feature = "cluster")]
    pub fn is_last_candidate(&self) -> bool {
        !self.topology.staying(self.me).any(|member| self.may_be_candidate(member))
    }

    /// Whether only members of an older protocol are left to run the next term. Such a member never asks for our casts,
    /// and starts no entity until we have left.
    #[cfg(feature = "cluster")]
    pub fn has_only_older_successors(&self) -> bool {
        let has_taken_over = |member: &Member| member.has_older_protocol() && member.status() == Status::Up;
        self.own_status() == Some(Status::Leaving)
            && self.topology.members().any(has_taken_over)
            && self.is_last_candidate()
    }

    /// Whether a member that is leaving should bid for the sake of its messages. Delayed casts gain nothing from a
    /// term here, so they wait for as long as another candidate may come.
    #[cfg(feature = "cluster")]
    pub fn needs_last_term(&self, has_waiting: bool) -> bool {
        has_waiting || self.is_last_candidate()
    }

    /// With a mesh, a member that is not `up` still runs a singleton while no candidate is `up`.
    fn is_last_resort(&self) -> bool {
        let is_better = |member: &Member| member.status() == Status::Up && self.may_be_candidate(member);
        self.has_mesh && !self.topology.members().any(is_better)
    }

    /// Records list only callable singletons. So if our own record lacks the singleton, any member may be a candidate.
    fn may_be_candidate(&self, member: &Member) -> bool {
        let lists = |member: &Member| member.registrations().iter().any(|it| it.is_singleton(self.singleton));
        lists(member) || !self.topology.member(self.me).is_some_and(lists)
    }

    fn own_status(&self) -> Option<Status> {
        self.topology.member(self.me).map(Member::status)
    }
}

/// How long a member rests between a term and its next bid.
pub(crate) struct Rests(Delays);

impl Rests {
    pub fn new() -> Self {
        Self(Retry::exponential(REST, LONGEST_REST).delays())
    }

    /// The rest after a term that `lasted` this long. `gave_up` says that the actor ended by itself.
    pub fn after_term(&mut self, gave_up: bool, lasted: Duration) -> Duration {
        if !gave_up || lasted > LONGEST_REST {
            self.0.reset();
        }
        self.0.next().max(REST)
    }
}
