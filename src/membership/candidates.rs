//! The members that can be hosts of one kind, and the owners that follow from them.

use std::sync::{Arc, OnceLock};

use super::{Member, MemberKey, priority::Priority, roster::Roster};
use crate::placement::{Host, Layout, Name};

#[derive(Clone, Default)]
pub(super) struct Candidates {
    /// One roster for each [`Priority`].
    rosters: [Roster; Priority::COUNT],
    /// How many of the members have a seat, a group or pins for the kind. While no member has, an owner is found
    /// without a layout.
    with_own_placement: usize,
    /// Worked out when it is first needed. Snapshots share the result until the hosts change.
    placed: Arc<OnceLock<Placed>>,
}

struct Placed {
    layout: Layout,
    /// For each of the layout's seats, the position of its member in the roster of the hosts.
    positions: Vec<usize>,
}

impl Candidates {
    /// The members with the best priority. `None` if there is no candidate.
    pub fn hosts(&self) -> Option<&Roster> {
        self.rosters.iter().find(|roster| !roster.is_empty())
    }

    /// Whether no candidate has a better priority.
    pub fn is_best(&self, priority: Priority) -> bool {
        self.rosters[..priority as usize].iter().all(Roster::is_empty)
    }

    pub fn add(&mut self, kind: &str, member: &Member, priority: Priority) {
        self.with_own_placement += usize::from(member.has_own_placement(kind));
        self.placed = Arc::default();
        self.update(member, priority);
    }

    /// Replaces a candidate by a version that is placed the same.
    pub fn update(&mut self, member: &Member, priority: Priority) {
        self.rosters[priority as usize].put(member.clone());
    }

    pub fn remove(&mut self, kind: &str, member: &Member, priority: Priority) {
        self.with_own_placement -= usize::from(member.has_own_placement(kind));
        self.placed = Arc::default();
        self.rosters[priority as usize].remove(member.id());
    }

    pub fn owner(&self, name: Name<'_>) -> Option<&Member> {
        if self.with_own_placement == 0 {
            return self.hosts()?.winner(name.key(None));
        }
        let Placed { layout, positions } = self.placed(name.kind);
        self.hosts()?.nth(positions[layout.owner_index(name)?])
    }

    pub fn layout(&self, kind: &str) -> &Layout {
        &self.placed(kind).layout
    }

    fn placed(&self, kind: &str) -> &Placed {
        self.placed.get_or_init(|| {
            let mut hosts: Vec<(usize, &Member)> =
                self.hosts().into_iter().flat_map(Roster::iter).enumerate().collect();
            // The oldest host's group counts, so a new group takes effect at the end of a rollout, and not with a canary.
            let oldest = hosts.iter().map(|(_, host)| *host).min_by_key(|host| host.started());
            let group = oldest.and_then(|host| host.placement(kind)?.group.clone());
            hosts.sort_by_key(|(_, host)| host.seat_rank());
            let described = hosts.iter().map(|(_, host)| {
                let MemberKey(member) = MemberKey::of(host.id());
                let seat: u64 = host.seat_for(kind).map_or(member, |seat| seat.number.0);
                Host { member, seat, kept: host.placement(kind).map(|placement| &placement.kept) }
            });
            let layout = Layout::new(described, group);
            let mut positions: Vec<usize> = vec![0; layout.seats.len()];
            for (position, host) in &hosts {
                if let Some(index) = layout.index_of(MemberKey::of(host.id()).0) {
                    positions[index] = *position;
                }
            }
            Placed { layout, positions }
        })
    }
}
