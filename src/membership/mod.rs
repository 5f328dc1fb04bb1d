//! The rules of membership, as plain data and functions: no I/O and no clock.
//!
//! A *member* is one process of the cluster. Each member writes a *record*, which is JSON that describes the member,
//! into an annotation of its own pod. A member's *view* is what it knows from watching those pods, and a *topology*
//! is a snapshot of the members in a view. The
//! *standing* is the part of a record that is about ownership, and `standing.rs` explains its terms.

mod backlog;
mod candidates;
mod clock_limit;
mod event;
mod findings;
#[cfg(feature = "cluster")]
mod identity_hash;
pub(crate) mod link_fault;
mod load_report;
mod member;
pub(crate) mod pod;
mod priority;
mod profiles;
mod readiness;
pub(crate) mod record;
mod registration;
mod roster;
mod seat;
mod seating;
pub(crate) mod standing;
mod status;
mod store_mark;
mod topology;
mod view;
mod waits;

#[cfg(test)]
pub(crate) mod tests;

pub(crate) use backlog::Backlog;
pub(crate) use clock_limit::{ClockLimit, ImpossibleNumber};
pub use event::{Event, LeftReason};
pub(crate) use findings::Findings;
pub use findings::NonMember;
#[cfg(feature = "cluster")]
pub(crate) use identity_hash::identity_hash;
pub(crate) use link_fault::Unlinked;
#[cfg(feature = "cluster")]
pub(crate) use load_report::KindLoad;
pub(crate) use load_report::LoadReport;
pub use member::{Address, AddressFamily, Member};
pub(crate) use pod::Pod;
pub(crate) use profiles::{Profile, Profiles};
pub(crate) use readiness::Readiness;
#[cfg(feature = "cluster")]
pub(crate) use record::PROTOCOL;
pub(crate) use record::Record;
pub(crate) use registration::Registration;
pub(crate) use seat::{Revision, Seat, SeatStage};
pub(crate) use seating::Seating;
pub(crate) use standing::{Aside, MemberKey, Standing};
pub use status::Status;
pub(crate) use store_mark::StoreMark;
pub use topology::Topology;
pub(crate) use view::View;
pub(crate) use waits::WaitGroup;
#[cfg(feature = "cluster")]
pub(crate) use waits::WaitingIdentity;
