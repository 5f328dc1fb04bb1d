//! Members whose protocol is too old to link with, called *older* members.
//!
//! For safety, an older member is an ordinary peer behind a partition that never heals. This member never hears from
//! an older member, so the silence proves nothing. Only the older member's record or the presence of its pod shows that
//! it has stopped.
//!
//! This file decides which side serves meanwhile: the side that was there first. Older members do the same by their
//! own rules, because an older newcomer stands aside until it is linked to the members that are up.

use super::{peer::Peer, peers::Peers};
use crate::Member;

/// A record that names no protocol counts as this version.
const UNNAMED: u32 = 1;

/// Whether a member of the view may have a mesh, and so is a peer. `kinds` are the kinds of entity that we host.
///
/// A record that names no protocol does not say whether its member has a mesh. Such a member is a peer only if it
/// could be running our identities.
pub(super) fn is_peer(member: &Member, kinds: &[&str]) -> bool {
    if member.protocol() == UNNAMED {
        member.kinds().iter().any(|kind| kinds.contains(&kind.as_str()))
    } else {
        member.may_have_mesh()
    }
}

/// Whether a member that stands aside has to stay aside because of older members.
///
/// Every member waits for an older member that may be running actors. A newcomer, which has never taken part, also
/// waits for idle older members. The exception is a cluster in which our protocol serves already. There an idle older
/// member is the stuck pod of a rollback, and must not keep out the replacements of our pods.
pub(super) fn must_wait(peers: &Peers, is_newcomer: bool) -> bool {
    let all = peers.iter().map(|(_, peer)| peer);
    let mut older = all.clone().filter(|peer| peer.is_older());
    let is_our_cluster = || all.clone().any(|peer| !peer.is_older() && peer.takes_part());
    older.clone().any(Peer::may_be_running)
        || (is_newcomer && older.any(|peer| peer.status().is_some()) && !is_our_cluster())
}

/// Warns of older members that this member does not wait for. The older members' own logs cannot say why they fail to
/// link.
#[derive(Default)]
pub(super) struct OlderWarning {
    /// The view has shown older members without a break since the last warning.
    has_warned: bool,
}

impl OlderWarning {
    /// A member that `is_waiting` logs its reason for standing aside, and needs no second warning.
    pub fn review(&mut self, peers: &Peers, is_waiting: bool) {
        let older = peers.iter().find(|(_, peer)| peer.is_older() && peer.status().is_some());
        let member: Option<&Member> = older.and_then(|(_, peer)| peer.member.as_ref());
        if let Some(member) = member.filter(|_| !self.has_warned && !is_waiting) {
            tracing::warn!(
                %member,
                "a member of an older release has joined, and its protocol is too old to link with; a rolling update \
                 cannot go back to that release, so deploy with the `Recreate` strategy"
            );
        }
        self.has_warned = member.is_some();
    }
}
