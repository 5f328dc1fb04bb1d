//! What a member says in its record about its own readiness.
//!
//! A readiness probe can fail for a few seconds although nothing is wrong, for example after a restart of the kubelet.
//! So a member whose pod has been Ready stays a host while the pod is not Ready, until the member *yields* the kind.
//! A view has no memory and no timers, so the member itself records both facts. `priority.rs` reads them.
//!
//! The time until a member yields a kind runs only while another host of that kind is up. So nothing moves when all
//! pods stop being Ready together, nor when they recover one after another.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{Record, Status, Topology, priority::Priority};

/// How long a member keeps a kind while its pod is not Ready and another host is up. This outlasts the default period
/// of a probe, which is 10 s.
const YIELD_AFTER: Duration = Duration::from_secs(15);

/// Keeps the fields `was_ready` and `yielded_kinds` of this member's record up to date.
#[derive(Default)]
pub(crate) struct Readiness {
    /// When to yield each kind whose time is running.
    deadlines: BTreeMap<String, Instant>,
}

impl Readiness {
    /// Updates this member's `record` from the view, and returns whether the record has changed. Call this after each
    /// change of the view, and at the [`next_deadline`](Self::next_deadline).
    pub fn review(&mut self, record: &mut Record, topology: &Topology, now: Instant) -> bool {
        let deadlines = std::mem::take(&mut self.deadlines);
        let Some(me) = topology.member(&record.id) else { return false };
        let mut changed = false;
        match me.status() {
            Status::Up if record.has_run() => {
                changed = !record.was_ready || !record.yielded_kinds.is_empty();
                record.was_ready = true;
                record.yielded_kinds.clear();
            }
            Status::NotReady => {
                for (kind, priority) in me.priorities() {
                    let has_ready_host = || topology.hosts(kind).any(|host| host.status() == Status::Up);
                    if priority != Priority::Regular || !has_ready_host() {
                        continue;
                    }
                    let deadline = deadlines.get(kind).copied().unwrap_or(now + YIELD_AFTER);
                    if deadline <= now {
                        changed |= record.yielded_kinds.insert(kind.into());
                    } else {
                        self.deadlines.insert(kind.into(), deadline);
                    }
                }
            }
            _ => {}
        }
        changed
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.values().min().copied()
    }
}
