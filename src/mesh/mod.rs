//! One encrypted, authenticated link to each member, which carries heartbeats and the frames of services.
//!
//! Links only tell who can be reached. Kubernetes alone decides who is a member.

mod connection;
mod connector;
mod dialer;
mod error;
pub(crate) mod fields;
mod handshake;
mod key;
mod known_keys;
mod lanes;
mod link;
mod links;
mod listener;
mod pulse;
mod reachability;
mod reconciler;
mod service;
mod tls;
mod transport;
pub(crate) mod wire;

pub(crate) use handshake::Credentials;
pub(crate) use key::ProcessKey;
pub(crate) use link::{Awaited, Link, Lost};
pub(crate) use links::Links;
pub(crate) use reconciler::Mesh;
pub(crate) use service::{LinkEvent, Service};
pub(crate) use tls::Tls;
pub(crate) use transport::{DialError, Network, Socket, Tcp};
