//! The public entry points, [`Builder`] and [`Cluster`]. They start the lower layers, connect them, and stop them.

#[cfg(feature = "cluster")]
mod actors;
mod aside;
mod builder;
mod cluster;
mod context;
#[cfg(feature = "cluster")]
mod diagnostics;
#[cfg(feature = "cluster")]
mod drain;
#[cfg(feature = "cluster")]
mod durable;
#[cfg(all(any(test, fuzzing), feature = "cluster", feature = "local"))]
pub(crate) mod fuzzing;
mod health;
#[cfg(feature = "cluster")]
mod hosted;
mod leave;
#[cfg(feature = "cluster")]
mod mesh;
#[cfg(feature = "cluster")]
mod options;
mod parts;
#[cfg(feature = "cluster")]
mod placement;
mod report;
mod schedule;
mod setup;
mod signal;
mod start;

pub use builder::Builder;
pub use cluster::Cluster;
#[cfg(feature = "cluster")]
pub use context::Activation;
pub use context::Term;
pub use health::Health;
pub use report::Report;
pub use signal::shutdown_signal;
