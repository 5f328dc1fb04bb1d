//! Durable entities: actors whose state the library keeps in a store.
//!
//! - A *turn* is the handling of one message.
//! - A *session* is one activation's hold on its row, from the load until the actor is gone.
//! - A *change* is the state after a turn, if that state differs from the state before.
//! - A *tenure* is a period in which the store serves one running cluster.
//!
//! ```text
//!  actor --change--> session --> lane ------write--> store
//!  reply --------->  (held)  <-- outcome ----------'
//!                       '--> caller
//! ```
//!
//! | File | Job | Pure |
//! |---|---|---|
//! | `handler.rs` | What an application implements | |
//! | `actor.rs` | Runs a handler as a ractor actor, one turn for each message | |
//! | `snapshots.rs` | Encodes a state after each turn, and finds out whether the state has changed | Yes |
//! | `load.rs` | The steps from a claim to a loaded row | Yes |
//! | `pipeline.rs` | Which change is written next, and which replies may leave | Yes |
//! | `session.rs` | Connects one pipeline to its actor, its callers and the lanes | |
//! | `lanes.rs`, `batches.rs` | Batches the loads and the writes of all sessions. All requests to the store run here, not in an actor | |
//! | `requests.rs` | Deadlines, retries and metrics for those requests | |
//! | `admission.rs` | Whether this member may use the store | Yes |
//! | `monitor.rs` | Applies `admission.rs`, notices a restore, and removes expired rows | |
//! | `storage.rs` | The state that all sessions of a member share | |

mod actor;
mod admission;
mod batches;
mod handler;
mod lanes;
pub(crate) mod load;
mod monitor;
pub(crate) mod pipeline;
mod requests;
mod session;
mod snapshots;
mod storage;

pub(crate) use actor::{DurableActor, Placement};
pub(crate) use admission::ClusterName;
pub use handler::{Durable, OldState, Turn};
pub(crate) use monitor::{Monitor, Wiring};
pub(crate) use storage::Storage;
