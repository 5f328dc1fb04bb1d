//! The rules of release 1, kept as they were, for the members of the simulation that still follow them.

mod claims;
mod isolation;
mod machine;
mod timing;

pub(super) use claims::Claims;
pub(super) use machine::{Effects, Ownership, Situation};
pub(super) use timing::{HASTE, TICK};
