//! Running actors: the member's own under a supervisor, and an application's under a local lease.

mod fencing;
mod instance;
mod lifecycle;
mod local_lease;
mod mandate;
mod supervisor;

pub(crate) use fencing::contain;
pub(crate) use instance::Instance;
pub(crate) use lifecycle::Lifecycle;
pub(crate) use local_lease::LocalLease;
pub(crate) use mandate::{Condition, Mandate};
pub(crate) use supervisor::{Durable, Supervisor};
