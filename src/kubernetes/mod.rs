//! Talking to the API server: deadlines, retries, bounded decoding and errors that explain themselves.

mod api;
mod call;
mod client;
mod decode;
mod follower;
pub(crate) mod identity;
pub(crate) mod lease;
mod pod;
mod retry;

pub(crate) use api::Api;
pub(crate) use call::{Collection, Object};
pub(crate) use client::Connection;
pub(crate) use follower::{Follower, Update};
pub use retry::Retry;
pub(crate) use retry::{Patience, after};
