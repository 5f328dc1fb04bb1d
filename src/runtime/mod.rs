//! Runs actors. The library's own actors run under a supervisor that restarts them. An application's actors run under
//! a *local lease*, which is the time until which this member may run them.

mod fencing;
mod instance;
mod local_lease;
#[cfg(feature = "cluster")]
mod marker;
#[cfg(feature = "cluster")]
mod receipt;
mod serving;
mod shutdown;
#[cfg(feature = "cluster")]
mod standby;
mod supervisor;

pub(crate) use fencing::contain;
#[cfg(feature = "cluster")]
pub(crate) use fencing::describe_panic;
pub(crate) use instance::Instance;
pub(crate) use local_lease::LocalLease;
#[cfg(feature = "cluster")]
pub(crate) use marker::{MARKER, send_marker};
#[cfg(feature = "cluster")]
pub(crate) use receipt::{Receipt, send_in_span, send_with_receipt};
pub(crate) use serving::{Condition, PeerRuns, ServingState};
pub(crate) use shutdown::Shutdown;
#[cfg(feature = "cluster")]
pub(crate) use standby::{Standby, is_standby_thread};
pub(crate) use supervisor::{Restartable, Supervisor};
