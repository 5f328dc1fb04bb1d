//! What the ownership actor does after a panic.
//!
//! A panic can leave the machine halfway through a change, so the machine is not used again. The member's actors are
//! killed at once, and a new machine takes over a moment later. `machine/successor.rs` says what the new machine keeps.
//!
//! A kill of the ownership actor needs none of this, because a kill takes effect only between two changes.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
};

use futures::{FutureExt, stream::FuturesUnordered};
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep_until},
};

use super::OwnershipActor;
use crate::{membership::Aside, ownership::effects::Effects, runtime::Condition};

/// By how much peers' wait for a lease outlasts the lease. That is 450 ms by default.
const MARGIN_PERCENT: u32 = 15;

impl OwnershipActor {
    /// Runs the actor. A panic is passed on to the supervisor, which logs the panic and calls this again.
    pub(super) async fn run_and_recover(mut this: OwnedMutexGuard<Self>) {
        let work = async {
            if let Some(halted) = this.halted {
                // The new machine claims nothing, so peers may start our identities as soon as they hear from it. A
                // step that an actor had begun gets the same time to end as when a lease runs out.
                sleep_until(halted + this.outputs.timing.lease() * MARGIN_PERCENT / 100).await;
                this.replace_machine();
            }
            Self::run(&mut this).await;
        };
        if let Err(panic) = AssertUnwindSafe(work).catch_unwind().await {
            this.halt();
            resume_unwind(panic);
        }
    }

    /// Kills the member's actors and lets no others start, without the machine's help.
    fn halt(&mut self) {
        self.halted = Some(Instant::now());
        self.outputs.revoke();
        self.outputs.tokens.set_ceiling(0);
        self.serving.send_modify(|serving| {
            serving.condition = Condition::Aside(Aside::Starting);
            serving.run = None;
        });
        // The identities are given up under epoch 0, which no claim ever holds.
        for kind in 0..self.outputs.hosts.len() {
            self.outputs.clear(kind, &Arc::default(), Some(0));
        }
    }

    fn replace_machine(&mut self) {
        self.outputs.requests = FuturesUnordered::new();
        self.machine = self.machine.successor(Instant::now(), &mut self.outputs);
        // Messages may have been lost in the panic. On a new link, both ends send their whole claims again.
        self.outputs.links.all().iter().for_each(|link| link.cut());
        self.observe();
        self.halted = None;
    }
}
