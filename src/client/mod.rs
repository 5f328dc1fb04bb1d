//! The caller's side: addresses, the choice of a host, retries, and the bounds on the calls that are under way.

mod address;
mod admission;
mod balancer;
mod call;
mod caller;
mod entity_ref;
mod failure;
mod hosts;
mod numbers;
mod pending;
mod roles;
mod stored;
mod target;

pub(crate) use caller::Caller;
pub use entity_ref::{EntityRef, MessagesRef};
pub(crate) use failure::Failure;
pub use hosts::Hosts;
pub(crate) use stored::Storable;
pub(crate) use target::Target;
