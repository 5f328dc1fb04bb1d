//! What lets a durable actor recognize a call that it has had before.

use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::{Buf, BufMut};

/// The library sends a call again only this long after the call began. A store keeps an empty row for longer.
pub(crate) const RESEND_WINDOW: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Once {
    pub number: Option<CallNumber>,
    /// An earlier attempt of this call may have been stored.
    pub is_resent: bool,
    pub key: Option<CallKey>,
}

/// Identifies a call among all the calls to one actor, and says which of its caller's earlier calls are over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CallNumber {
    /// A random number for each member.
    pub caller: u64,
    /// Grows with each call of the caller.
    pub number: u64,
    /// The caller's calls to this actor that have lower numbers than this are over.
    pub lowest: u64,
    /// The calls under way have different slots. So the last call with this slot is over too, even if a call with a lower
    /// number is stuck.
    pub slot: u32,
}

/// An application's idempotency key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CallKey {
    /// A hash of the key and of the actor that the key was used for. The first 8 bytes depend only on the actor.
    pub key: [u8; 32],
    /// A hash of the message.
    pub message: [u8; 16],
}

impl CallNumber {
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        [self.caller, self.number, self.lowest].into_iter().for_each(|number| bytes.put_u64(number));
        bytes.put_u32(self.slot);
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        Some(Self {
            caller: bytes.try_get_u64().ok()?,
            number: bytes.try_get_u64().ok()?,
            lowest: bytes.try_get_u64().ok()?,
            slot: bytes.try_get_u32().ok()?,
        })
    }
}

impl CallKey {
    /// `receiver` is the actor's address, and `message` has the parts that have to be the same each time. Stores hold both
    /// hashes.
    pub fn new(receiver: &[u8], key: &str, message: &[&[u8]]) -> Self {
        let mut key: [u8; 32] = hash(&[receiver, key.as_bytes()]);
        key[..8].copy_from_slice(&hash::<8>(&[receiver]));
        Self { key, message: hash(message) }
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.put_slice(&self.key);
        bytes.put_slice(&self.message);
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (key, rest) = bytes.split_first_chunk()?;
        Some(Self { key: *key, message: *rest.first_chunk()? })
    }
}

/// The first bytes of the SHA-256 of the parts, each of which follows its length.
fn hash<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    *hash.finish().as_ref().first_chunk().expect("SHA-256 gives 32 bytes")
}
