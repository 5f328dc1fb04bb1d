//! Actors addressed by kind and identity, each running on its owner and nowhere else.

mod caller;
mod claims;
mod door;
mod envelope;
mod error;
mod gateway;
mod isolation;
mod kind;
mod request;
mod shelf;

pub use caller::EntityRef;
pub(crate) use caller::{Locate, Target};
pub(crate) use door::{Door, Inlet, Mailbox};
pub(crate) use envelope::Status as Refusal;
pub use error::{CallError, CallErrorKind};
pub(crate) use gateway::Entities;
pub use kind::Kind;
pub use request::{Reply, Request};
pub(crate) use shelf::Shelf;
