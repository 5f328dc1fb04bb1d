//! A serialized message as it travels: a head, and one run of bytes that can be cut into pieces.

use std::time::Duration;

/// The longest message or reply, in bytes.
pub(super) const MESSAGE_LIMIT: usize = 256 << 20;
/// What a message costs besides its bytes. Credit is counted in costs, so this number is part of the protocol.
const OVERHEAD: usize = 128;
/// What a call costs on each member until the call is answered.
pub(super) const CALL_COST: usize = 1024;
/// The deadline of a call whose caller has set no timeout.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

/// What a message, or a piece of a message, of `length` bytes counts for in budgets and windows.
pub(super) fn cost(length: usize) -> usize {
    length.saturating_add(OVERHEAD)
}

/// Messages that travel one after another on a link. The pieces of different streams take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stream {
    /// To the actor with this pid, which runs on the receiver.
    To(u64),
    /// From the actor with this pid, which runs on the sender.
    RepliesOf(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Cast,
    Call {
        call: u64,
        timeout: Option<Duration>,
    },
    Reply {
        call: u64,
    },
    /// The actor is to stop once it has handled the messages before this one.
    Drain,
}

/// Describes a payload, which is the message's arguments, then its variant's name, then its metadata.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Head {
    pub actor: u64,
    pub purpose: Purpose,
    /// The length of the whole payload.
    pub length: usize,
    pub variant_length: usize,
    pub metadata_length: Option<usize>,
}

impl Head {
    pub fn stream(&self) -> Stream {
        match self.purpose {
            Purpose::Reply { .. } => Stream::RepliesOf(self.actor),
            _ => Stream::To(self.actor),
        }
    }

    /// Whether the variant's name and the metadata fit in the payload.
    pub fn is_consistent(&self) -> bool {
        let tail = self.variant_length.checked_add(self.metadata_length.unwrap_or(0));
        tail.is_some_and(|tail| tail <= self.length)
    }
}

/// What ractor makes of a message. A reply has only `args`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Content {
    pub variant: String,
    pub args: Vec<u8>,
    pub metadata: Option<Vec<u8>>,
}

impl Content {
    pub fn head(&self, actor: u64, purpose: Purpose) -> Head {
        let variant_length: usize = self.variant.len();
        let metadata_length: Option<usize> = self.metadata.as_ref().map(Vec::len);
        let length: usize = self.args.len() + variant_length + metadata_length.unwrap_or(0);
        Head { actor, purpose, length, variant_length, metadata_length }
    }

    /// The arguments come first in the payload, so that neither member has to copy them.
    pub fn into_payload(self) -> Vec<u8> {
        let metadata: Vec<u8> = self.metadata.unwrap_or_default();
        let mut payload: Vec<u8> = self.args;
        payload.reserve_exact(self.variant.len() + metadata.len());
        payload.extend_from_slice(self.variant.as_bytes());
        payload.extend_from_slice(&metadata);
        // The budget counts only the length.
        payload.shrink_to_fit();
        payload
    }

    /// `head` must be consistent, and `payload` must have the length that `head` gives.
    pub fn from_payload(head: &Head, mut payload: Vec<u8>) -> Self {
        let mut take_last = |length: usize| payload.split_off(payload.len() - length);
        let metadata: Option<Vec<u8>> = head.metadata_length.map(&mut take_last);
        let variant: String = String::from_utf8_lossy(&take_last(head.variant_length)).into_owned();
        Self { variant, args: payload, metadata }
    }
}
