//! The status of a member.

use std::fmt;

/// The state that a member is in, which decides whether the member is one of the
/// [`hosts`](crate::Topology::hosts) of its kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// The member's pod is Ready. Without a mesh, only members with this status own anything.
    Up,
    /// The member is running, but its pod is not Ready.
    NotReady,
    /// The member has begun to leave, or its pod is terminating.
    Leaving,
    /// Other members have lost contact with the member, and the actors that it ran have stopped for good. The member
    /// is up again once it is back in contact.
    Down,
    /// The member stands aside and owns nothing, because it is still linking to its peers, cannot do its job, or was
    /// asked to stand aside.
    Aside,
}

impl Status {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::NotReady => "not_ready",
            Self::Leaving => "leaving",
            Self::Down => "down",
            Self::Aside => "aside",
        }
    }
}

/// Shows `up`, `not_ready`, `leaving`, `down` or `aside`.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
