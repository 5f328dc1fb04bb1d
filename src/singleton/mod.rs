//! Runs one actor for the whole cluster, on the member that holds a Kubernetes Lease object.
//!
//! - **Candidate**: a member that has registered the singleton, and so may run it.
//! - **Bid**: a candidate's write that tries to take the Lease. The candidate whose bid succeeds is the **holder**.
//! - **Term**: the time from a successful bid until the holder's actor has stopped. The holder renews the Lease
//!   throughout the term, and releases it afterwards.
//! - **Token**: a term's fencing token. It is stored on the Lease, and is higher than the token of every earlier
//!   term.
//! - **Local lease**: the time until which the actor may act, by the holder's own clock. It ends before another
//!   candidate may count the Lease as expired.
//! - **Waiting out** a Lease: bidding only after having seen the Lease unchanged for its whole duration.
//!
//! With a mesh, a term also belongs to one *run* of its member, as the `ownership` folder calls a stretch of time in
//! which a member may have actors. Such a term is **bound** to its run. It needs no renewal of the Lease, and so lives
//! through an outage of the API server. In return, other candidates cannot wait out its Lease. They bid once the holder
//! has released the Lease, once the run is known to be over, or a while after the holder's pod has gone.

pub(crate) mod bidding;
#[cfg(feature = "cluster")]
mod callable;
mod campaign;
mod candidate;
pub(crate) mod election;
mod lease_cache;
mod renewal;
#[cfg(feature = "cluster")]
pub(crate) mod succession;
mod term_guard;

#[cfg(feature = "cluster")]
pub(crate) use callable::{CallableSingleton, SingletonCensus};
#[cfg(feature = "cluster")]
pub(crate) use campaign::Inbox;
pub(crate) use campaign::{Campaign, Singleton, TermControl};
pub(crate) use candidate::start;
pub use lease_cache::Holder;
pub(crate) use lease_cache::LeaseCache;
