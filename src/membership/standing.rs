//! What a record says about ownership. `docs/record.md` describes the format.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::placement;

/// A member, by the hash of its id. An id can be of any length, and this cannot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Seed(pub u64);

/// The part of a record that the ownership actor writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Standing {
    /// Grows by one with each write.
    pub generation: u64,
    /// The generation in which the present run began, or 0 if the member runs no actors.
    #[serde(skip_serializing_if = "is_default")]
    pub run: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub witnesses: Vec<Seed>,
    /// The other members that it knows, of which a majority keeps it running.
    #[serde(skip_serializing_if = "is_default")]
    pub voters: Vec<Seed>,
    #[serde(skip_serializing_if = "is_default")]
    pub aside: Option<Aside>,
    /// The members that it cannot reach.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: Vec<Seed>,
    /// What it has declared as a witness.
    #[serde(skip_serializing_if = "is_default")]
    pub declared: Vec<Declaration>,
    /// The members that it knows to be down, where the declarations no longer show it.
    #[serde(skip_serializing_if = "is_default")]
    pub down: Vec<Verdict>,
    /// No token that it has issued is higher.
    #[serde(skip_serializing_if = "is_default")]
    pub clock: u64,
}

/// Why a member stands aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Aside {
    Starting,
    Unreachable,
    Stale,
    Requested,
    /// Members of an older protocol are in the cluster.
    Protocol,
    /// A reason of a later version.
    #[serde(other)]
    Other,
}

/// A witness will never answer `member` in this generation again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Declaration {
    pub member: Seed,
    pub generation: u64,
    /// The highest ceiling for tokens that the witness has heard from it.
    pub ceiling: u64,
}

/// This run of `member`, and every earlier one, is over for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub member: Seed,
    pub run: u64,
    /// No token of that run is higher.
    pub ceiling: u64,
}

/// How many of a member's witnesses, or of its voters, have to answer for it to keep its lease.
pub(crate) fn answers_needed(group: &[Seed]) -> usize {
    group.len().div_ceil(2)
}

/// How many of them have to give it up, so that the rest are too few to keep its lease.
pub(crate) fn refusals_needed(group: &[Seed]) -> usize {
    group.len() - answers_needed(group) + 1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Standing {
    /// Every clock, ceiling, generation and run in the standing.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        let declared = self.declared.iter().flat_map(|it| [it.generation, it.ceiling]);
        let down = self.down.iter().flat_map(|it| [it.run, it.ceiling]);
        [self.generation, self.run, self.clock].into_iter().chain(declared).chain(down)
    }
}

impl Aside {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Unreachable => "unreachable",
            Self::Stale => "stale",
            Self::Requested => "requested",
            Self::Protocol => "protocol",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for Aside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => {
                "it has not linked to the other members yet; if this lasts, check the secret and the port"
            }
            Self::Unreachable => "it cannot reach members that are alive; check the network between them",
            Self::Stale => {
                "its view is stale, and other members have a newer one; check its way to the API server"
            }
            Self::Requested => "the application has asked for it",
            Self::Protocol => {
                "members of an older release are in the cluster, and their protocol is too old to link with; a rolling \
                 update cannot replace them, so deploy with the `Recreate` strategy"
            }
            Self::Other => "for a reason of a later version",
        })
    }
}

impl Seed {
    pub fn of(id: &str) -> Self {
        Self(placement::seed(id))
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A seed is written as 16 hex digits, because many readers of JSON round large numbers.
impl Serialize for Seed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de> Deserialize<'de> for Seed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map(Self).map_err(D::Error::custom)
    }
}
