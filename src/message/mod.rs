//! What callers and actors exchange: kinds, requests, replies, headers and errors, and their form on the wire.
//!
//! This folder and the folders that build on it use these terms:
//!
//! - A *call* waits for a reply, and a *cast* does not. An *envelope* is a queued call or cast.
//! - A handler *opens* a request when it calls `into_parts`.
//! - A *hook* is one of the actor's methods that ractor calls, such as `pre_start` or `handle`.
//! - A *chain* lists the actors that wait for a call, so that cycles can be found.
//! - A *stamp* fixes the order of a waiting message when its identity moves to another member.

pub(crate) mod chain;
mod codec;
mod dead_letter;
mod envelope;
mod error;
mod gate;
pub(crate) mod headers;
mod kind;
mod messages;
mod once;
pub(crate) mod protocol;
mod reply_to;
mod request;
mod role;
mod stored;
#[cfg(feature = "opentelemetry_0_33")]
pub(crate) mod trace;
mod tracking;
mod whole;

pub use codec::Replies;
pub(crate) use codec::{Codec, Named};
pub use dead_letter::DeadLetter;
pub(crate) use dead_letter::{Loss, OnDeadLetter};
pub(crate) use envelope::{Envelope, Metadata, Refused};
pub use error::{CallError, CallErrorKind};
pub(crate) use gate::Gate;
pub use headers::Headers;
pub use kind::Kind;
pub(crate) use kind::Settings;
pub use messages::{Accepts, Messages, PerMessage, Variant};
pub(crate) use once::{CallKey, CallNumber, Once, RESEND_WINDOW};
pub(crate) use reply_to::{CallId, Path, ReplyTo, Response, Value};
pub use request::{Reply, Request};
pub(crate) use role::Role;
pub use stored::MessageId;
pub(crate) use stored::{Notice, OUTBOX, Origin, Post, Receiver};
pub(crate) use tracking::{Progress, Tracker, Tracking};
pub use whole::{Delivery, Receives, Whole};
