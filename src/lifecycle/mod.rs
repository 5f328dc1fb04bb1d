//! The life of one identity on one member. The same state machine serves an entity, a singleton and a worker.
//!
//! The machine reads no clock and does no I/O. A [`Situation`], [`Event`]s and the time go in. [`Action`]s and the
//! next wake-up come out. `host/driver.rs` runs the machine in production, and the simulation runs the same machine.
//!
//! ```text
//!                     an actor is needed
//!                             |
//!                             v
//!       .------------ AwaitingOwnership <-----------------------------------------------.
//!       |                     | the peers have heard this member's claim                |
//!       |                     v                                                         |
//!       +------------- AwaitingRelease                                                  |
//!       |                     | the earlier owners have forwarded their casts           |
//!       |                     v                                                         |
//!       +-------------- AwaitingSlot <--------------------------------.                 |
//!       |                     | the kind's limits leave room          | no other member |
//!       |                     v                                       | takes the       |
//!       +-------------- AwaitingToken                                 | messages        |
//!       |                     | the lease is held, a token is issued  |                 |
//!       |                     v                                       |                 |
//!       |                  Loading ------. only if durable; not       |                 |
//!       |                     |          | needed any more or revoked |                 |
//!       |                     v          |                            |                 |
//!       | the identity    Starting ------+ too slow, failed           |                 |
//!       | is lost, or         |          | or revoked                 |                 |
//!       | no actor is         v          |                            |                 |
//!       | needed           Running       |                            |                 |
//!       | any more            | idle, moving, leaving,                |                 |
//!       |                     v ending by itself or revoked           |                 |
//!       |                 Stopping <-----'                            |                 |
//!       |                     | the actor is gone                     |                 |
//!       v                     v                                       |                 |
//!       +---------------------+--- lost, with messages ------> HandingOver - regained ->+
//!                             +--- an actor is needed, and one failed --> BackingOff -->+
//!                             +--- an actor is needed -------------------------------->+
//!                             +--- delayed casts, or a recent failure --> Dormant ---->-'
//!                             '--- nothing is left ---------------------> Gone
//! ```
//!
//! `HandingOver`, `BackingOff` and `Dormant` return to the fork below `Stopping` whenever their cause ends. A state
//! whose condition already holds is skipped, so a worker skips the states that concern ownership.
//!
//! A lost identity's messages are forwarded at once, while its actor may still be `Stopping`. The state
//! `HandingOver` is for the messages that are left when the actor is gone.
//!
//! | File | Decides |
//! |---|---|
//! | `machine.rs` | What each event changes, and which of the files below is asked |
//! | `starting.rs` | Whether an actor is needed, and what the start waits for |
//! | `stopping.rs` | When an actor stops, in which steps, and when it is killed |
//! | `handover.rs` | Where the messages of a lost identity go |
//! | `failures.rs` | How long to wait after a failure |

mod failures;
mod handover;
mod inputs;
mod machine;
mod outputs;
mod rules;
mod starting;
mod state;
mod stopping;
mod timer;

#[cfg(test)]
mod tests;

pub(crate) use inputs::{ActorStatus, Backlog, Ending, Event, Ownership, Right, Situation, Successor};
pub(crate) use machine::{LONG_WAIT, Lifecycle};
pub(crate) use outputs::{Action, Interests, KillCause, LossCause, Next};
pub(crate) use rules::{Rules, last_feed};
pub(crate) use state::{State, StopStep};
