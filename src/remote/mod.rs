//! ractor's process groups and remote actors, carried over the links.
//!
//! Each member announces the local actors that are in a process group and whose messages can be serialized
//! (`exports`). Each peer starts a *proxy* for such an actor: a ractor actor with a remote id, which joins the
//! same groups (`mirror`, `proxy`). A message then takes this way:
//!
//! ```text
//! ActorRef -> proxy -> sender (outbox) -> link -> receiver (assembler) -> the actor's mailbox
//! ```
//!
//! ractor's mailboxes have no bound, and a cast cannot wait. So a message waits in the outbox until the actor
//! has worked through the earlier messages, and a message that finds no room there is dropped and counted
//! (`budget`, `loss`). `docs/actors/remote.md` is the manual, and `docs/record.md` describes the frames.

mod assembler;
mod budget;
mod exports;
mod frame;
mod loss;
mod mailbox;
mod message;
mod mirror;
mod outbox;
mod process;
mod proxy;
mod proxy_thread;
mod receiver;
mod sender;
mod service;
mod session;
mod thread_local;

pub(crate) use service::RemoteActors;
pub use thread_local::register_thread_local;
