//! Actors that any member can call: entities, singletons and workers. An entity runs only on the member that owns
//! its identity.
//!
//! The files of this folder use these terms:
//!
//! - A *call* waits for a reply, and a *cast* does not. A *letter* is a queued call or cast.
//! - An *activation* is one run of an actor, from its start to its stop.
//! - A *hook* is one of the actor's methods that ractor calls, such as `pre_start` or `handle`.
//! - A *mailbox* is our queue for one identity. It *feeds* the actor one message at a time.
//! - A *directory* holds the identities of one kind that this member has. Each identity has a *driver*, the task
//!   that starts and stops its actor.
//! - A *permit* comes from the ownership layer, and says which identities this member may run.
//! - A handler *opens* a request when it calls `into_parts`.
//! - A *chain* lists the actors that wait for a call, so that cycles can be found.
//! - A *stamp* fixes the order of a waiting message when its identity moves to another member.

mod activation;
mod address;
mod admission;
mod backoff;
mod balancer;
mod broadcast;
mod call;
mod capacity;
mod census;
mod chain;
mod codec;
mod context;
mod dead_letter;
mod directory;
mod driver;
mod entity_ref;
mod error;
mod failure;
mod grant;
mod handover;
mod headers;
mod hooks;
mod hosts;
mod kind;
mod letter;
mod mailbox;
mod messages;
mod pacing;
mod pending;
mod pool;
mod protocol;
mod queue;
mod reply_to;
mod request;
mod route;
mod router;
mod singleton;
mod target;
#[cfg(feature = "opentelemetry_0_33")]
mod trace;

pub(crate) use census::Census;
pub(crate) use codec::Codec;
pub use codec::Replies;
pub(crate) use context::{KindContext, MemberContext, Role};
pub use dead_letter::DeadLetter;
pub(crate) use dead_letter::OnDeadLetter;
pub(crate) use directory::Directory;
pub use entity_ref::{EntityRef, MessagesRef};
pub use error::{CallError, CallErrorKind};
pub(crate) use grant::{Factory, Grant};
pub use headers::Headers;
pub(crate) use hooks::Hooks;
pub use hosts::Hosts;
pub use kind::Kind;
pub(crate) use kind::Settings;
pub use messages::{Accepts, Messages, PerMessage, Variant};
pub(crate) use pool::{Pool, WorkerFactory};
pub(crate) use protocol::{IDENTITY_LIMIT, MESSAGE_LIMIT};
pub use request::{Reply, Request};
pub(crate) use route::{Route, Runner};
pub(crate) use router::Router;
pub(crate) use singleton::SingletonHost;
pub(crate) use target::Target;
