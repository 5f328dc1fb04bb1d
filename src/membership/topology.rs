//! The members at one moment.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::{Member, candidates::Candidates, priority::Priority, roster::Roster};
use crate::placement::{Layout, Name};

/// An immutable snapshot of the members. Cheap to take, to clone and to keep.
#[derive(Clone)]
pub struct Topology(Arc<Snapshot>);

#[derive(Clone, Default)]
struct Snapshot {
    members: Roster,
    candidates: BTreeMap<Arc<str>, Arc<Candidates>>,
    stale: bool,
}

impl Topology {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Every member, of any status, in order of id.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.0.members.iter()
    }

    /// The member with this id.
    pub fn member(&self, id: &str) -> Option<&Member> {
        self.0.members.get(id)
    }

    /// How many members there are, of any status.
    pub fn len(&self) -> usize {
        self.0.members.len()
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.members.is_empty()
    }

    /// The members among which the identities of `kind` are placed, in order of id.
    ///
    /// These are the [`Up`](crate::Status::Up) members that list the kind. For members without a mesh, that is the
    /// whole rule. With a mesh, a member that runs entities also stays a host while its pod is briefly not Ready. It
    /// gives the kind up once its pod has been not Ready for 15 s during which another host was up. In a rollout, a new
    /// pod becomes a host of entities when it takes over from an old pod, and the old pod stays a host until then.
    ///
    /// If that leaves no host, the hosts are the first of these groups that has a member with a mesh:
    ///
    /// 1. Members that wait to take over from an old pod.
    /// 2. Members that would be hosts if their pods were not terminating, and that have not begun to leave.
    /// 3. Members that are not Ready, with those whose pods are terminating as a later group.
    /// 4. Members that have begun to leave, and may still be running entities.
    ///
    /// A member that is down or stands aside is never a host.
    pub fn hosts<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Member> + use<'a> {
        self.roster_of_hosts(kind).into_iter().flat_map(Roster::iter)
    }

    /// The member among [`hosts`](Self::hosts) that owns `identity`, or `None` if `kind` has no hosts.
    ///
    /// Members with the same view agree on the owner. When a member joins or leaves, only that member's share of the
    /// identities moves. For a kind that is not registered as an entity, this method allocates nothing and takes no lock.
    /// For an entity, the same holds after the first call since the hosts have changed.
    pub fn owner(&self, kind: &str, identity: &str) -> Option<&Member> {
        self.0.candidates.get(kind)?.owner(Name { kind, identity })
    }

    /// All that decides the owners of the kind's identities. `None` if the kind has no hosts.
    pub(crate) fn layout(&self, kind: &str) -> Option<&Layout> {
        Some(self.0.candidates.get(kind)?.layout(kind))
    }

    /// Whether `kind` has a host other than the member `me`, and that host is not leaving.
    #[cfg(feature = "cluster")]
    pub(crate) fn has_other_host(&self, kind: &str, me: &str) -> bool {
        self.hosts(kind).any(|host| host.id() != me && host.status() != super::Status::Leaving)
    }

    /// Whether `member` takes new messages for `kind` although its pod is terminating, because no other host is left.
    #[cfg(feature = "cluster")]
    pub(crate) fn is_last_resort(&self, kind: &str, member: &Member) -> bool {
        !member.has_begun_to_leave() && self.hosts(kind).any(|host| host.id() == member.id())
    }

    /// Whether the view shows that the member `me` has begun to leave. Only then does it also show every member that
    /// joined just before.
    #[cfg(feature = "cluster")]
    pub(crate) fn shows_leave_of(&self, me: &str) -> bool {
        self.member(me).is_none_or(Member::has_begun_to_leave)
    }

    /// The members other than `me` that can take over from a member that leaves. Their pods need not be Ready yet.
    #[cfg(feature = "cluster")]
    pub(crate) fn staying<'a>(&'a self, me: &'a str) -> impl Iterator<Item = &'a Member> {
        self.members()
            .filter(move |member| member.id() != me && member.is_staying() && !member.has_older_protocol())
    }

    /// Whether another member may yet take the messages that the leaving member `me` has for `kind`.
    #[cfg(feature = "cluster")]
    pub(crate) fn expects_successor(&self, kind: &str, me: &str) -> bool {
        let hosts_kind = |member: &Member| member.kinds().iter().any(|hosted| hosted == kind);
        !self.shows_leave_of(me) || self.staying(me).any(hosts_kind)
    }

    /// Whether this snapshot may be out of date, because the member could not get updates from the API server when
    /// the snapshot was taken.
    pub fn is_stale(&self) -> bool {
        self.0.stale
    }

    /// The kinds of which `member` is one of the [`hosts`](Self::hosts).
    pub(crate) fn kinds_hosted_by<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a str> {
        let is_best = |(kind, priority): &(&str, Priority)| {
            self.0.candidates.get(*kind).is_some_and(|candidates| candidates.is_best(*priority))
        };
        member.priorities().filter(is_best).map(|(kind, _)| kind)
    }

    fn roster_of_hosts(&self, kind: &str) -> Option<&Roster> {
        self.0.candidates.get(kind)?.hosts()
    }

    pub(crate) fn set_stale(&mut self, stale: bool) {
        Arc::make_mut(&mut self.0).stale = stale;
    }

    pub(super) fn put(&mut self, member: Member) {
        let is_placed_as_before: bool =
            self.member(member.id()).is_some_and(|old| old.is_placed_like(&member));
        if !is_placed_as_before {
            self.remove(member.id());
        }
        let snapshot = Arc::make_mut(&mut self.0);
        for (kind, priority) in member.priorities() {
            let candidates = Arc::make_mut(snapshot.candidates.entry(kind.into()).or_default());
            if is_placed_as_before {
                candidates.update(&member, priority);
            } else {
                candidates.add(kind, &member, priority);
            }
        }
        snapshot.members.put(member);
    }

    pub(super) fn remove(&mut self, id: &str) {
        let Some(member) = self.member(id).cloned() else { return };
        let snapshot = Arc::make_mut(&mut self.0);
        snapshot.members.remove(id);
        for (kind, priority) in member.priorities() {
            let Some(candidates) = snapshot.candidates.get_mut(kind) else { continue };
            Arc::make_mut(candidates).remove(kind, &member, priority);
            if candidates.hosts().is_none() {
                snapshot.candidates.remove(kind);
            }
        }
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<&Member> = self.members().collect();
        f.debug_struct("Topology").field("stale", &self.is_stale()).field("members", &members).finish()
    }
}

#[cfg(test)]
mod tests;
