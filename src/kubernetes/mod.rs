//! Talks to the API server, with deadlines, retries, bounded decoding and errors that say what to do.
//!
//! A *list* fetches all matching objects, and a *watch* then streams the changes to those objects. A *resource
//! version*, or *revision*, is a position in the history of etcd, which is the API server's store. A *probe* is a
//! small list that checks whether a watch is still up to date.

mod admission;
mod api;
mod call;
mod client;
mod connect;
mod decode;
pub(crate) mod identity;
pub(crate) mod lease;
mod list_watch;
mod metadata;
mod own_pod;
mod pod;
mod probe;
mod retry;
mod retry_budget;
mod throttle;
mod watcher;

pub(crate) use api::{Api, Policy};
pub(crate) use call::Object;
pub(crate) use client::Connection;
#[cfg(feature = "cluster")]
pub(crate) use connect::provider;
pub(crate) use list_watch::Update;
pub(crate) use own_pod::OwnPod;
pub(crate) use retry::Delays;
pub use retry::Retry;
pub(crate) use retry_budget::RetryBudget;
pub(crate) use watcher::Watcher;
