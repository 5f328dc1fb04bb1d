//! The supervised actors that maintain one member's record and view.
//!
//! The *registrar* writes the member's record on the member's own pod. A *watcher* follows the pods of one namespace.
//! The *topology actor* builds the view from those pods, and sends events to subscribers. An *observer* has a view
//! but writes no record, so an observer is not a member.

mod container;
mod join;
mod registrar;
mod registration;
mod seat_keeper;
mod settings;
mod topology;
mod watcher;

pub(crate) use join::Provider;
pub(crate) use registrar::Registrar;
pub(crate) use settings::{Settings, check_duration};
pub use topology::Events;
pub(crate) use topology::{Snapshot, TopologyHandle};
