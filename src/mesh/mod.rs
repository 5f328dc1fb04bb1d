//! One encrypted, authenticated link to each member, which carries heartbeats and the frames of services.
//!
//! Links only show which members can be reached. Kubernetes alone decides who is a member.
//!
//! The *dialer* is the end that opens a connection, and the *listener* is the end that accepts it. A *service* is
//! an upper layer that receives the frames with certain tags. A link ends in one of two ways: an end says
//! *farewell*, which is a last frame after everything that was queued, or an end *cuts* the link at once. A member
//! *disowns* a peer by telling the peer that it has left the member's view.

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
pub(crate) mod pulse;
pub(crate) mod reachability;
mod reconciler;
pub(crate) mod redial;
mod service;
mod splitter;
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
