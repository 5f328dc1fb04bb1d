//! Durable entities: actors whose state, messages and reminders the library keeps in a store.
//!
//! - A *turn* is the handling of one message.
//! - A *session* is one activation's hold on its row, from the load until the actor is gone.
//! - A *change* is what a turn has to store: a new state, and *effects* such as the messages that the turn has sent.
//! - A *tenure* is a period in which the store serves one running cluster.
//!
//! ```text
//!  actor --change--> session --> lane ------write--> store <--scan-- monitor
//!  reply --------->  (held)  <-- outcome ----------'  |                 |
//!                       '--> caller    '--> courier <-|-----------------'
//!                                             |       |
//!  receiver's session <--notice---------------'       |
//!                     <--page of messages-------------'
//! ```
//!
//! | File | Job | Pure |
//! |---|---|---|
//! | `handler.rs`, `turn.rs` | What an application implements, and what its handler can do | |
//! | `schedule.rs` | When a reminder fires | Yes |
//! | `actor.rs` | Runs a handler as a ractor actor, one turn for each message | |
//! | `snapshots.rs` | Encodes a state after each turn, and finds out whether the state has changed | Yes |
//! | `load.rs` | The steps from a claim to a loaded row | Yes |
//! | `pipeline.rs` | Which change is written next, and which replies may leave | Yes |
//! | `receipts.rs`, `known_keys.rs` | Which calls have run, by their numbers and by their idempotency keys | Yes |
//! | `inbox.rs` | When stored messages are read, and which of them may be handled | Yes |
//! | `body.rs`, `attempt.rs` | The bytes of a stored message, and its fate after a failure | Yes |
//! | `session.rs` | Connects those parts to one actor, its callers and the lanes | |
//! | `lanes.rs`, `batches.rs` | Batches the requests of all sessions. The requests run here, not in an actor | |
//! | `requests.rs`, `clock.rs` | Deadlines, retries and metrics for those requests, and the store's time | |
//! | `courier.rs` | Tells receivers of their messages | |
//! | `relay.rs` | Delivers to receivers that are not durable | |
//! | `outbox.rs` | Stores the messages that are sent from outside a turn | |
//! | `admission.rs` | Whether this member may use the store | Yes |
//! | `scanner.rs` | When to look for due messages, and among which receivers | Yes |
//! | `monitor.rs`, `upkeep.rs` | Applies those two, notices a restore, and clears what has expired | |
//! | `storage.rs` | The state that all sessions of a member share | |

mod actor;
mod admission;
mod attempt;
mod batches;
mod body;
mod clock;
mod courier;
mod handler;
mod inbox;
mod known_keys;
mod lanes;
pub(crate) mod load;
mod monitor;
mod outbox;
pub(crate) mod pipeline;
mod receipts;
mod relay;
mod requests;
mod scanner;
mod schedule;
mod session;
mod snapshots;
mod storage;
mod turn;
mod upkeep;

pub(crate) use actor::{DurableActor, Placement};
pub(crate) use admission::ClusterName;
pub(crate) use attempt::DEFAULT_ATTEMPTS;
pub(crate) use courier::Courier;
pub use handler::{Durable, OldState};
pub(crate) use lanes::start as start_lanes;
pub(crate) use monitor::{Monitor, Wiring};
pub(crate) use outbox::Outbox;
pub use schedule::{Schedule, ScheduleError};
pub(crate) use storage::Storage;
pub use turn::{Sent, Turn};
