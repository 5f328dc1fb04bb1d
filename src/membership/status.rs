//! How far a member takes part.

use std::fmt;

/// How far a member takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// Its pod is Ready. Only such members own anything.
    Up,
    /// It runs, but its pod is not Ready.
    NotReady,
    /// It has begun to leave, or its pod is terminating.
    Leaving,
    /// Other members have lost it, and its actors have stopped for good. It is up again once it is back.
    Down,
    /// It stands aside and owns nothing: it is still linking, cannot do its job, or was asked to.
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
