//! What the members of one process have to agree on.
//!
//! ractor keeps one set of process groups for the whole process, so this state is global too.
//! Two processes can have several links between them, one for each pair of their members. Only one of those links
//! at a time mirrors the peer's actors, or else a group would show each actor several times.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// The right to mirror the actors of one other process.
pub(super) type MirrorLock = OwnedMutexGuard<()>;

/// A random number that tells this process from its peers.
pub(super) fn id() -> u64 {
    static ID: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));
    *ID
}

/// A number that no other session of this process has. It is the node in the ids of the session's proxies.
pub(super) fn next_session() -> u64 {
    // A `NodeServer` of the application's own would count its nodes from 0.
    static NEXT: AtomicU64 = AtomicU64::new(1_000_000_000);
    NEXT.fetch_add(1, Relaxed)
}

/// Waits until no other link mirrors the actors of `process`.
pub(super) async fn lock_mirror_of(process: u64) -> MirrorLock {
    static LOCKS: Mutex<BTreeMap<u64, Weak<AsyncMutex<()>>>> = Mutex::new(BTreeMap::new());
    let lock: Arc<AsyncMutex<()>> = {
        let mut locks = LOCKS.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&process).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(process, Arc::downgrade(&lock));
        lock
    };
    lock.lock_owned().await
}
