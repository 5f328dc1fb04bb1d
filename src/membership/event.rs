//! The events that subscribers receive.

use std::fmt;

use super::Member;
use crate::Error;

/// A change in the cluster, or in how up to date this member's view of the cluster is.
///
/// A member's events are `Joined`, any number of `Changed`, then `Left`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A member is present. A new subscriber first gets a `Joined` for each member, including the local member.
    Joined(Member),
    /// A member's status, kinds, metadata or address has changed, or something else that decides whether the member
    /// is one of the [`hosts`](crate::Topology::hosts) of a kind.
    Changed(Member),
    /// A member is gone. The event holds the member as it was last seen.
    Left(Member, LeftReason),
    /// The view is complete and is following the API server.
    Synced,
    /// This member cannot get updates from the API server. The view is kept as it is until the next `Synced`.
    Stale(Error),
    /// This member's own pod is gone or taken over, and the member has stopped acting. The process should end.
    Evicted,
    /// The link to a member is down, but that member is still in the cluster. Sent only with a mesh.
    Unreachable(Member),
    /// The link to an unreachable member is back.
    Reachable(Member),
}

/// Why a member left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LeftReason {
    /// The member announced that it was leaving, then removed its record.
    Graceful,
    /// The kubelet saw the member's container exit.
    Crashed,
    /// A new process has joined from the member's pod.
    Replaced,
    /// The member's pod, label or record was removed. The process may still be running.
    Removed,
    /// The member's pod was terminating, and the grace period ran out. The process may still be running.
    Expired,
    /// The member's pod is no longer reported as running, or the container that the member had only guessed to be its
    /// own has exited. The process may still be running.
    Lost,
}

impl LeftReason {
    /// Whether the member is known to run no actors any more.
    #[cfg(feature = "cluster")]
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Graceful | Self::Crashed | Self::Replaced)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Graceful => "graceful",
            Self::Crashed => "crashed",
            Self::Replaced => "replaced",
            Self::Removed => "removed",
            Self::Expired => "expired",
            Self::Lost => "lost",
        }
    }
}

/// Shows the variant's name in lower case.
impl fmt::Display for LeftReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Event {
    /// The member that the event is about, or `None` if the event is not about a member.
    pub fn member(&self) -> Option<&Member> {
        match self {
            Self::Joined(member)
            | Self::Changed(member)
            | Self::Left(member, _)
            | Self::Unreachable(member)
            | Self::Reachable(member) => Some(member),
            Self::Synced | Self::Stale(_) | Self::Evicted => None,
        }
    }
}

/// Shows one line for people to read, with the peer's text escaped.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |f: &mut fmt::Formatter<'_>, what: &str, member: &Member| {
            write!(
                f,
                "{what} {member}: {} at {} with {:?}",
                member.status(),
                member.address(),
                member.kinds()
            )
        };
        match self {
            Self::Joined(member) => describe(f, "joined", member),
            Self::Changed(member) => describe(f, "changed", member),
            Self::Left(member, reason) => write!(f, "left {member}: {reason}"),
            Self::Synced => f.write_str("synced"),
            Self::Stale(cause) => write!(f, "stale: {cause}"),
            Self::Evicted => f.write_str("evicted"),
            Self::Unreachable(member) => write!(f, "unreachable {member}"),
            Self::Reachable(member) => write!(f, "reachable {member}"),
        }
    }
}
