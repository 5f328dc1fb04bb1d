//! Actors addressed by kind and identity, each running on its owner and nowhere else.

mod activations;
mod caller;
mod dispatcher;
mod envelope;
mod error;
mod failure;
mod kind;
mod request;
mod router;

pub(crate) use activations::{Activations, Grant};
pub use caller::EntityRef;
pub(crate) use caller::Target;
pub(crate) use dispatcher::{AnyDispatcher, Dispatcher};
pub(crate) use envelope::Code;
pub use error::{CallError, CallErrorKind};
pub use kind::Kind;
pub use request::{Reply, Request};
pub(crate) use router::{Route, Router};
