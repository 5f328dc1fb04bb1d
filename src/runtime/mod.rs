//! Runs actors. The library's own actors run under a supervisor that restarts them. An application's actors run under
//! a *local lease*, which is the time until which this member may run them.

mod fencing;
mod instance;
mod lifecycle;
mod local_lease;
mod mandate;
#[cfg(feature = "cluster")]
mod marker;
mod supervisor;

pub(crate) use fencing::contain;
pub(crate) use instance::Instance;
pub(crate) use lifecycle::Lifecycle;
pub(crate) use local_lease::LocalLease;
pub(crate) use mandate::{Condition, Mandate};
#[cfg(feature = "cluster")]
pub(crate) use marker::{MARKER, send_marker};
pub(crate) use supervisor::{Durable, Supervisor};
