//! Kubernetes as the membership provider for [ractor](https://docs.rs/ractor) actor clusters.
//!
//! Each member writes one label and one JSON annotation on its own pod, and watches the pods that
//! carry the label. There are no seed nodes, no gossip and no extra server.
//!
//! ```no_run
//! use ractor_kube::Cluster;
//!
//! # async fn run() -> Result<(), ractor_kube::Error> {
//! let cluster = Cluster::builder("shop").kind("shop.v1/Cart").join().await?;
//! if let Some(owner) = cluster.topology().owner("shop.v1/Cart", "user-42") {
//!     println!("user-42 lives at {}", owner.address());
//! }
//! cluster.leave_on_signal().await
//! # }
//! ```
//!
//! Start at [`Cluster`] and [`Builder`]. The application chooses a version feature of `k8s-openapi`,
//! such as `latest`; any one works with any server.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cluster` | Links between members, entities, workers, topics, and calls to singletons. Turn it on whenever anything turns on ractor's own `cluster` feature, or this crate fails to compile with "the trait `Message` is not implemented" |
//! | `postgres`, `sqlite` | A store for durable entities, whose state survives a crash. Each turns on `cluster` |
//! | `opentelemetry_0_33` | W3C trace context on every call, for applications with `opentelemetry` 0.33 and `tracing-opentelemetry` 0.34 |
//! | `local` | An embedded stand-in for Kubernetes, for tests |
//! | `backoff` | `backoff::ExponentialBackoff` as a [`Retry`] policy |
//! | `cli` | The `kubectl-ractor` program |
#![cfg_attr(docsrs, feature(doc_cfg))]

mod api;
#[cfg(all(feature = "cluster", feature = "local"))]
pub mod chaos;
#[cfg(feature = "cluster")]
mod client;
#[cfg(feature = "cluster")]
mod codec;
#[cfg(feature = "cluster")]
mod durable;
#[cfg(feature = "cluster")]
mod entity;
mod error;
#[cfg(feature = "cluster")]
mod host;
mod kubernetes;
#[cfg(feature = "cluster")]
mod lifecycle;
#[cfg(feature = "local")]
pub mod local;
mod membership;
#[cfg(feature = "cluster")]
mod mesh;
#[cfg(feature = "cluster")]
mod message;
#[cfg(feature = "cluster")]
mod ownership;
mod placement;
mod provider;
#[cfg(feature = "cluster")]
mod remote;
mod runtime;
#[cfg(all(test, feature = "cluster"))]
mod simulation;
mod singleton;
#[cfg(feature = "cluster")]
pub mod store;
mod telemetry;
mod text;
mod time;
#[cfg(feature = "cluster")]
mod topic;
#[cfg(feature = "cluster")]
mod worker;

#[cfg(feature = "cluster")]
pub use api::Activation;
#[cfg(fuzzing)]
pub use api::fuzzing::send_frames;
pub use api::{Builder, Cluster, Health, Report, Term, shutdown_signal};
#[cfg(feature = "cluster")]
pub use client::{EntityRef, Hosts, MessagesRef};
#[cfg(feature = "cluster")]
pub use durable::{Durable, OldState, Schedule, ScheduleError, Sent, Turn};
pub use error::{Error, ErrorKind};
/// The version of kube whose types are in this crate's signatures.
pub use kube;
pub use kubernetes::Retry;
pub use membership::{Address, AddressFamily, Event, LeftReason, Member, NonMember, Status, Topology};
#[cfg(feature = "cluster")]
pub use message::{
    Accepts, CallError, CallErrorKind, DeadLetter, Headers, Kind, MessageId, PerMessage, Receives, Replies,
    Reply, Request,
};
#[cfg(feature = "cluster")]
pub use placement::KeyRule;
pub use provider::Events;
/// The version of ractor whose types are in this crate's signatures.
pub use ractor;
#[cfg(feature = "cluster")]
pub use remote::register_thread_local;
pub use singleton::Holder;
#[cfg(feature = "cluster")]
pub use topic::{Missed, Subscription, Topic};

/// What the expansion of [`messages!`] names. It is no part of the API.
#[cfg(feature = "cluster")]
#[doc(hidden)]
pub mod __private {
    pub use crate::message::{Delivery, Messages, Variant, Whole};
}

/// Compiles the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[cfg_attr(all(feature = "cluster", feature = "local"), doc = include_str!("../docs/testing.md"))]
#[cfg_attr(feature = "cluster", doc = include_str!("../docs/getting-started.md"))]
#[cfg_attr(feature = "cluster", doc = include_str!("../docs/delivery.md"))]
#[cfg_attr(feature = "cluster", doc = include_str!("../docs/encoding.md"))]
#[cfg_attr(feature = "cluster", doc = include_str!("../docs/security.md"))]
#[cfg_attr(feature = "postgres", doc = include_str!("../docs/stores.md"))]
#[cfg_attr(all(feature = "postgres", feature = "local"), doc = include_str!("../docs/durable-start.md"))]
struct Manual;

/// The same for its pages about actors.
#[cfg(all(doctest, feature = "cluster", feature = "local"))]
#[doc = include_str!("../docs/actors/entities.md")]
#[doc = include_str!("../docs/actors/headers.md")]
#[doc = include_str!("../docs/actors/mesh.md")]
#[doc = include_str!("../docs/actors/messages.md")]
#[doc = include_str!("../docs/actors/placement.md")]
#[doc = include_str!("../docs/actors/remote.md")]
#[doc = include_str!("../docs/actors/singletons.md")]
#[doc = include_str!("../docs/actors/state.md")]
#[doc = include_str!("../docs/actors/stored-messages.md")]
#[doc = include_str!("../docs/actors/topics.md")]
#[doc = include_str!("../docs/actors/workers.md")]
struct ActorsManual;
