//! Remembers which idempotency keys an activation's entity has, so that a new key needs no read.
//!
//! The first key is looked up together with the entity's other keys. Only this activation can add keys from then on.

use crate::store::{Key, KeyQuery};

/// How many keys the first read lists, and how many are remembered. An entity with more keys looks up each key.
const MOST_LISTED: usize = 128;
const MOST_KNOWN: usize = 1024;

#[derive(Default)]
pub(super) enum KnownKeys {
    #[default]
    Unread,
    /// Every key of the group has its last bytes among `tails`.
    All {
        group: [u8; 8],
        tails: Vec<[u8; 4]>,
    },
    TooMany,
}

fn split(Key(key): &Key) -> ([u8; 8], [u8; 4]) {
    (*key.first_chunk().expect("a key has 32 bytes"), *key.last_chunk().expect("a key has 32 bytes"))
}

impl KnownKeys {
    /// The query for a call's key. `None` if the key is certainly new, and the key then counts as used.
    pub fn query(&mut self, key: Key) -> Option<KeyQuery> {
        let (its_group, tail) = split(&key);
        match self {
            Self::Unread => Some(KeyQuery { key, limit: MOST_LISTED }),
            Self::All { group, tails } if *group == its_group && !tails.contains(&tail) => {
                tails.push(tail);
                if tails.len() > MOST_KNOWN {
                    *self = Self::TooMany;
                }
                None
            }
            _ => Some(KeyQuery { key, limit: 0 }),
        }
    }

    /// The store has listed these keys for the query.
    pub fn learn(&mut self, KeyQuery { key, limit }: KeyQuery, listed: &[Key]) {
        if listed.len() < limit {
            let tails: Vec<[u8; 4]> = listed.iter().chain([&key]).map(|key| split(key).1).collect();
            *self = Self::All { group: split(&key).0, tails };
        } else if limit > 0 {
            *self = Self::TooMany;
        }
    }
}
