//! Whether this member may run an identity now.

mod actor;
mod claims;
mod control;
mod isolation;
mod machine;
mod permit;
mod timing;

pub(crate) use actor::{OwnershipActor, OwnershipHandle};
pub(crate) use permit::{Host, Permit};
pub(crate) use timing::HASTE;
