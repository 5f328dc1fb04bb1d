//! The entities that wait for a call. With this list, a cycle of calls is found before it blocks them all.

use std::{fmt, sync::Arc};

use crate::{placement, text::Escaped};

/// The most hops in a chain. A longer cycle is not found.
const LENGTH_LIMIT: usize = 64;
const NAME_LIMIT: usize = 200;

/// An actor that has made a call from one of its hooks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hop {
    pub key: u64,
    /// Used only in error messages.
    pub name: Arc<str>,
}

/// Each actor waits for the next actor, and the last actor waits for the call that carries the chain.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Chain(pub Vec<Hop>);

/// The identity is `None` for a singleton.
pub(crate) fn key(kind: &str, identity: Option<&str>) -> u64 {
    identity.map_or_else(|| !placement::key(kind, ""), |identity| placement::key(kind, identity))
}

impl Hop {
    pub fn new(kind: &str, identity: Option<&str>) -> Self {
        let name = identity.map_or_else(|| kind.to_owned(), |identity| format!("{kind}/{identity}"));
        Self { key: key(kind, identity), name: name[..name.floor_char_boundary(NAME_LIMIT)].into() }
    }

    /// Stands for whichever worker gets one call. The key is random, because the kind's other workers are not
    /// waiting.
    pub fn job(kind: &str) -> Self {
        Self { key: fastrand::u64(..), ..Self::new(kind, None) }
    }
}

impl Chain {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn and(&self, last: &Hop) -> Self {
        let kept = &self.0[self.0.len().saturating_sub(LENGTH_LIMIT - 1)..];
        Self(kept.iter().chain([last]).cloned().collect())
    }

    pub fn has(&self, key: u64) -> bool {
        self.0.iter().any(|hop| hop.key == key)
    }

    /// The cycle that arises if the last actor in this chain calls `target`.
    pub fn cycle(&self, target: u64) -> Option<Self> {
        let hops = self.0.iter().skip_while(|hop| hop.key != target);
        Some(Self(hops.clone().chain([hops.clone().next()?]).cloned().collect()))
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arrows = std::iter::once("").chain(std::iter::repeat(" -> "));
        arrows.zip(&self.0).try_for_each(|(arrow, hop)| write!(f, "{arrow}{}", Escaped(&hop.name)))
    }
}
