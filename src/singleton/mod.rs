//! One actor for the whole cluster, on the member that holds a Lease.

mod board;
mod campaign;
mod candidate;
mod election;

pub(crate) use board::Board;
pub use board::Holder;
pub(crate) use campaign::{Campaign, Seat, Start};
