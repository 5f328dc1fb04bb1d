//! The hasher for the table of identities.

use std::hash::{BuildHasher, DefaultHasher, Hasher};

/// A random salt, so that users cannot choose identities that collide. Unlike with `RandomState`, a simulation's
/// seed decides the salt.
pub(super) struct Salt(u64);

impl Default for Salt {
    fn default() -> Self {
        Self(fastrand::u64(..))
    }
}

impl BuildHasher for Salt {
    type Hasher = DefaultHasher;

    fn build_hasher(&self) -> DefaultHasher {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.0);
        hasher
    }
}
