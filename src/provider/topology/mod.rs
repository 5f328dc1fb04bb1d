//! The topology actor, which owns the view and the subscribers.

mod actor;
mod handle;
mod snapshot;
mod subscriber;
mod telemetry;

pub(super) use actor::TopologyActor;
pub(crate) use handle::TopologyHandle;
pub(crate) use snapshot::Snapshot;
pub use subscriber::Events;
