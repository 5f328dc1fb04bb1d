//! Decides whether another member would take the messages of an identity that is lost, or whose member is leaving.

use crate::{Topology, lifecycle::Successor};

/// The successor of an identity that this member has lost. `can_send` says that this member holds its lease, and has a
/// link to the owner that the view shows.
pub(crate) fn of_lost(topology: &Topology, kind: &str, can_send: bool) -> Successor {
    if can_send {
        Successor::Reachable
    } else if topology.hosts(kind).any(|host| !host.has_older_protocol()) {
        // A view that gives a lost identity to this member is only ahead of the permit, or behind it.
        Successor::Expected
    } else {
        Successor::None
    }
}

/// The successor of an identity that the member `me` still has while that member is leaving.
pub(crate) fn of_leaving(topology: &Topology, kind: &str, me: &str) -> Successor {
    if topology.expects_successor(kind, me) { Successor::Expected } else { Successor::None }
}
