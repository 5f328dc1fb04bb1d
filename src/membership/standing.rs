//! The standing, which is the part of a record that is about ownership. `docs/record.md` describes the format.
//!
//! Each write of the standing is a *generation*. A *run* is a period in which the member may run actors, and is
//! numbered by the generation in which it began. The member runs actors only while it has a *lease*, which it keeps
//! by getting answers from its *witnesses* or its *voters*. Both are groups of peers that the standing names. A
//! witness *declares* a silent member by promising never to answer that generation again. Enough declarations make a
//! *verdict*, which says that the run is over. A *ceiling* is an upper bound on a member's fencing tokens. A member
//! that *stands aside* stays in the cluster but owns nothing.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::placement;

/// Names a member by the hash of its id. An id can be of any length, but a member key has a fixed size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MemberKey(pub u64);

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
    pub witnesses: Vec<MemberKey>,
    /// Other members that this member knows. Answers from a majority of them keep this member running.
    #[serde(skip_serializing_if = "is_default")]
    pub voters: Vec<MemberKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub aside: Option<Aside>,
    /// The members that this member cannot reach.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: Vec<MemberKey>,
    /// The declarations that this member has made as a witness.
    #[serde(skip_serializing_if = "is_default")]
    pub declared: Vec<Declaration>,
    /// The members that this member knows to be down, in cases where the declarations no longer show that.
    #[serde(skip_serializing_if = "is_default")]
    pub down: Vec<Verdict>,
    /// An upper bound on the fencing tokens that this member has issued.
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
    StoreUnusable,
    /// Other hosts have another store.
    StoreDiffers,
    /// The store serves another cluster.
    StoreTaken,
    /// A reason that a later version writes and this build does not know.
    #[serde(other)]
    Other,
}

/// A witness's promise never to answer `member` in this generation again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Declaration {
    pub member: MemberKey,
    pub generation: u64,
    /// The highest ceiling for tokens that the witness has heard from `member`.
    pub ceiling: u64,
}

/// States that this run of `member`, and every earlier run, is over for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub member: MemberKey,
    pub run: u64,
    /// An upper bound on the fencing tokens of that run.
    pub ceiling: u64,
}

/// How many of a member's witnesses, or of its voters, have to answer so that the member keeps its lease.
pub(crate) fn answers_needed(group: &[MemberKey]) -> usize {
    group.len().div_ceil(2)
}

/// How many of the group have to refuse to answer a member, so that the rest are too few to keep the member's lease.
pub(crate) fn refusals_needed(group: &[MemberKey]) -> usize {
    group.len() - answers_needed(group) + 1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Standing {
    /// Every clock, ceiling, generation and run in the standing.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        let declared =
            self.declared.iter().flat_map(|declaration| [declaration.generation, declaration.ceiling]);
        let down = self.down.iter().flat_map(|verdict| [verdict.run, verdict.ceiling]);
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
            Self::StoreUnusable => "store_unusable",
            Self::StoreDiffers => "store_differs",
            Self::StoreTaken => "store_taken",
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
            Self::StoreUnusable => "it cannot reach or open its store; its log has the cause",
            Self::StoreDiffers => "its store is not the store that the other hosts use; give every host the same store",
            Self::StoreTaken => "its store serves another cluster; give each cluster a store of its own",
            Self::Other => "for a reason of a later version",
        })
    }
}

impl MemberKey {
    pub fn of(id: &str) -> Self {
        Self(placement::seed(id))
    }
}

impl fmt::Debug for MemberKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A member key is written as 16 hex digits, because many readers of JSON round large numbers.
impl Serialize for MemberKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de> Deserialize<'de> for MemberKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map(Self).map_err(D::Error::custom)
    }
}
