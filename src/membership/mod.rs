//! The rules of membership, as plain data and functions: no I/O and no clock.

mod backlog;
mod event;
mod member;
pub(crate) mod placement;
pub(crate) mod pod;
pub(crate) mod record;
mod roster;
mod topology;
mod view;

#[cfg(test)]
pub(crate) mod tests;

pub(crate) use backlog::Backlog;
pub use event::{Event, LeftReason};
pub use member::{Address, AddressFamily, Member, Status};
pub(crate) use pod::Pod;
pub(crate) use record::Record;
pub use topology::Topology;
pub use view::NonMember;
pub(crate) use view::View;
