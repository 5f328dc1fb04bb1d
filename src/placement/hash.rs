//! The rendezvous hash that picks the owner of an identity. All members must compute the same hash, so it
//! is part of the stored format. Read `docs/record.md` before you change it.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The hash of a member's id. This is also the member's seat, unless its record names another seat.
pub(crate) fn seed(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

/// The hash of an identity and its kind, or of a part of an identity and its group.
pub(crate) fn key(kind: &str, identity: &str) -> u64 {
    xxh3_64_with_seed(identity.as_bytes(), xxh3_64(kind.as_bytes()))
}

/// The host whose seat has the highest score owns the key. Both inputs are hashes already, so one
/// multiplication mixes them well enough.
pub(crate) fn score(key: u64, seat: u64) -> u64 {
    let product = u128::from(key ^ seat) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
