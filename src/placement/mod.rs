//! Which host owns an identity. Everything here is a pure function of the hosts' records, so members with the same view
//! agree. `docs/record.md` specifies the function.
//!
//! - A **key** is the hash of an identity. Kinds in one **group** hash a common part of their identities, so that
//!   related entities get the same key.
//! - A **seat** is a number that a host holds. A key belongs to the host whose seat has the highest score for the key.
//!   A new pod that inherits an old pod's seat gets exactly the old pod's keys.
//! - A **pin** gives one key to one host, whatever the scores are. The identities that always run are pinned, so that
//!   the hosts' shares of them are even.
//! - A **layout** is the seats, the group and the pins of one kind.

mod balance;
mod group;
mod hash;
mod kept;
mod layout;

pub(crate) use group::Group;
#[cfg(feature = "cluster")]
pub use group::KeyRule;
pub(crate) use hash::{key, score, seed};
#[cfg(feature = "cluster")]
pub(crate) use kept::MOST_KEPT;
pub(crate) use kept::{KeptKeys, KindPlacement};
pub(crate) use layout::{Host, Layout, Name};
#[cfg(feature = "cluster")]
pub(crate) use layout::{Pair, Parts};
