//! The members at one moment.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::{Member, Status, placement, roster::Roster};

/// An immutable snapshot of the members. Cheap to take, to clone and to keep.
#[derive(Clone)]
pub struct Topology(Arc<Snapshot>);

#[derive(Clone, Default)]
struct Snapshot {
    members: Roster,
    /// The `up` members of each kind.
    hosts: BTreeMap<Arc<str>, Arc<Roster>>,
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

    /// The [`Up`](Status::Up) members that host `kind`, in order of id.
    pub fn hosts<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Member> + use<'a> {
        self.0.hosts.get(kind).into_iter().flat_map(|hosts| hosts.iter())
    }

    /// The member among [`hosts`](Self::hosts) that owns `identity`, or `None` if `kind` has no hosts.
    ///
    /// Members with the same view agree on the owner. When a member joins or leaves, only that member's share of the
    /// identities moves. This method allocates nothing and takes no lock.
    pub fn owner(&self, kind: &str, identity: &str) -> Option<&Member> {
        self.0.hosts.get(kind)?.winner(placement::key(kind, identity))
    }

    /// Whether this snapshot may be out of date, because the member could not get updates from the API server when
    /// the snapshot was taken.
    pub fn is_stale(&self) -> bool {
        self.0.stale
    }

    pub(crate) fn set_stale(&mut self, stale: bool) {
        Arc::make_mut(&mut self.0).stale = stale;
    }

    pub(super) fn put(&mut self, member: Member) {
        let hosts_the_same = |old: &Member| (old.status(), old.kinds()) == (member.status(), member.kinds());
        if !self.member(member.id()).is_none_or(hosts_the_same) {
            self.remove(member.id());
        }
        let snapshot = Arc::make_mut(&mut self.0);
        for kind in member.kinds().iter().filter(|_| member.status() == Status::Up) {
            Arc::make_mut(snapshot.hosts.entry(kind.as_str().into()).or_default()).put(member.clone());
        }
        snapshot.members.put(member);
    }

    pub(super) fn remove(&mut self, id: &str) {
        let Some(member) = self.member(id).cloned() else { return };
        let snapshot = Arc::make_mut(&mut self.0);
        snapshot.members.remove(id);
        for kind in member.kinds() {
            let Some(hosts) = snapshot.hosts.get_mut(kind.as_str()) else { continue };
            Arc::make_mut(hosts).remove(id);
            if hosts.is_empty() {
                snapshot.hosts.remove(kind.as_str());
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
