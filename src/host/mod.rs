//! Runs an application's actors, whatever their role: their mailboxes, and the driver of their lifecycle.
//!
//! - An *activation* is one run of an actor, from its start to its stop.
//! - A *mailbox* is our queue for one identity. It *feeds* the actor one message at a time.
//! - A *driver* is the task that starts and stops one identity's actor, as the `lifecycle` folder decides.
//!
//! The folders `entity`, `singleton` and `worker` each implement two traits of this folder. [`Route`] takes the
//! messages for a kind, and [`Hosting`] tells a driver whether its actor may run and where its messages go.

mod capacity;
mod census;
mod congestion;
mod context;
mod driver;
mod forwarding;
mod hooks;
mod hosting;
mod long_waits;
mod mailbox;
mod pace;
mod queue;
mod route;
mod router;
mod slots;
mod start_queue;

pub(crate) use census::StateCensus;
pub(crate) use congestion::Congestion;
pub(crate) use context::{KindContext, MemberContext};
pub(crate) use driver::drive;
#[cfg(test)]
pub(crate) use forwarding::may_have_arrived;
pub(crate) use forwarding::{WINDOW, exchange, send_cast};
pub(crate) use hooks::Hooks;
pub(crate) use hosting::{ActivationLease, Factory, Hosting, Outcome};
pub(crate) use long_waits::{LongWait, LongWaits, Wait};
pub(crate) use mailbox::{CURRENT, EarlierTurns, Mailbox, RunningHandler, SubscriptionGuard, Summary};
pub(crate) use queue::{Ahead, Budgets, Queue};
pub(crate) use route::Route;
pub(crate) use router::Router;
pub(crate) use slots::LentSlot;
