//! The builder and the handle, which put the layers together.

mod builder;
mod cluster;
#[cfg(feature = "cluster")]
mod entities;
mod lifecycle;
#[cfg(feature = "local")]
mod local;
mod singletons;

pub use builder::Builder;
pub use cluster::Cluster;
#[cfg(feature = "cluster")]
pub use entities::Activation;
pub use lifecycle::shutdown_signal;
pub use singletons::Term;
