//! The caller's part in stored messages: checking a message before it is stored, and the library's own calls for it.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Caller, Target,
    address::{Address, encode, headers_for_call, unencodable},
    call::{Call, check_sizes},
    failure::Failure,
};
use crate::{
    codec,
    message::{
        CallError,
        CallErrorKind::{BadKey, NoHost, Unsupported},
        Headers, Named, OUTBOX, Post, Receiver, Role,
        protocol::Head,
    },
};

/// How many outboxes there are. All messages to one receiver pass through the same outbox, which keeps their order.
const OUTBOXES: u64 = 16;

/// A message that may be stored.
pub(crate) struct Storable {
    pub message: Vec<u8>,
    pub headers: Headers,
}

impl Storable {
    /// Encodes a message, and gives it the headers that a cast would get now.
    pub fn new<M: Serialize>(
        role: Role,
        kind: &str,
        identity: &str,
        message: Named<M>,
    ) -> Result<Self, CallError> {
        Self::check(Head { kind, identity, ..Head::default() }, encode(message))
            .map_err(|failure| failure.of_stored_message(role, kind, identity))
    }

    fn check(mut head: Head<'_>, message: Result<Vec<u8>, codec::Error>) -> Result<Self, Failure> {
        head.headers = headers_for_call();
        #[cfg(feature = "opentelemetry_0_33")]
        let (_span, head) = crate::message::trace::CallSpan::begin(head);
        check_sizes(&head)?;
        Ok(Self { message: message.map_err(unencodable)?, headers: head.headers })
    }
}

impl Failure {
    /// The error for a message to this receiver that cannot be stored.
    pub fn of_stored_message(self, role: Role, kind: &str, identity: &str) -> CallError {
        self.into_error(
            "send to",
            &role.describe(kind, identity),
            kind,
            (role == Role::Entity).then_some(identity),
        )
    }
}

impl Address {
    /// The target's address in a store.
    pub(super) fn receiver(&self) -> Bytes {
        Receiver::address(
            self.target.addressee().role(),
            self.kind,
            self.target.identity().unwrap_or_default(),
        )
    }

    /// Has an outbox store the message. `head` is that of a call to the message's receiver.
    pub(super) async fn post(
        &self,
        caller: &Caller,
        head: Head<'_>,
        message: Vec<u8>,
        delay: Duration,
    ) -> Result<Bytes, Failure> {
        if matches!(self.target, Target::Worker(_)) {
            return Err(Failure::new(
                Unsupported,
                "a stored message outlives any one member; use `Cluster::worker`",
            ));
        }
        check_sizes(&head)?;
        let address: Bytes = self.receiver();
        let identity: String = (xxh3_64(&address) % OUTBOXES).to_string();
        let key: Bytes = self.key_for_receiver(&message)?;
        let post: Vec<u8> = encode(Named(None, Post { address, message: message.into(), delay, key }))
            .map_err(unencodable)?;
        let timeout: Duration = head.time_left.unwrap_or_default();
        let outbox = Target::Identity(identity);
        caller.call(&outbox, Head { kind: OUTBOX.name(), ..head }, &post, timeout).await.map_err(|failure| {
            match failure.kind {
                NoHost => {
                    Failure::new(NoHost, "no member with a store is up; give the hosts `Builder::store`")
                }
                BadKey => failure,
                _ => Failure { cause: format!("its outbox has failed: {}", failure.cause), ..failure },
            }
        })
    }
}

impl Caller {
    /// Makes a call of the library's own. `head` needs only the kind and the optional fields.
    pub async fn call(
        &self,
        target: &Target,
        head: Head<'_>,
        message: &[u8],
        timeout: Duration,
    ) -> Result<Bytes, Failure> {
        let identity: &str = target.identity().unwrap_or_default();
        let head =
            Head { wants_reply: true, to: target.addressee(), identity, time_left: Some(timeout), ..head };
        let mut call = Call::new(self, target, head, Instant::now(), timeout);
        call.make(&Bytes::copy_from_slice(message)).await.map_err(|failure| call.conclude(failure))
    }
}
