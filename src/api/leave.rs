//! The order in which a member's parts stop.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::maybe_done};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    parts::Parts,
    schedule::{Deadlines, Schedule},
};
use crate::{Error, ErrorKind, provider::Registrar, time::after};

/// The time for removing the record after a failed join. It is short, so that a refused join still ends within
/// 10 s.
const UNDO_JOIN: Duration = Duration::from_secs(2);

/// Waits for a reason to stop, and then stops everything. This is a plain task and not an actor, so that it can
/// still remove the record after the supervisor is gone.
pub(super) async fn run_until_shutdown(parts: Arc<Parts>, join_failed: CancellationToken) {
    let shutdown = parts.shutdown();
    let supervisor = &parts.provider.supervisor;
    let evicted = async {
        shutdown.evicted.cancelled().await;
        let mut schedule = Schedule::of(&parts);
        schedule.for_actors(|deadline| drain(&parts, deadline)).await;
        disconnect(&parts, schedule.last_steps(Duration::ZERO).links).await;
        pending().await
    };
    tokio::select! {
        biased;
        () = shutdown.requested.cancelled() => {}
        () = supervisor.stopped() => shutdown.requested.cancel(),
        () = evicted => {}
    }
    let mut schedule = Schedule::of(&parts);
    if join_failed.is_cancelled() {
        schedule = Schedule::fixed(UNDO_JOIN.min(schedule.time));
    } else if let Some(keeper) = &parts.provider.seat_keeper {
        let linger = timeout(schedule.time / 2, shutdown.evicted.run_until_cancelled(keeper.linger()));
        shutdown.stopped.run_until_cancelled(linger).await;
    }
    shutdown.leaving.cancel();
    let registrar = parts.provider.registrar.as_deref().filter(|_| !shutdown.evicted.is_cancelled());
    let waited = shutdown.stopped.run_until_cancelled(hand_over(&parts, registrar, &mut schedule)).await;
    let deadlines: Deadlines = schedule.last_steps(waited.unwrap_or_default());
    let outcome = shutdown.stopped.run_until_cancelled(depart(&parts, registrar, deadlines)).await;
    // The wait is bounded because the application's code may block its thread.
    let _ = timeout_at(deadlines.end, supervisor.stop()).await;
    let mut close = pin!(parts.provider.close());
    let is_closed = timeout_at(deadlines.end, &mut close).await.is_ok();
    parts.left.send_replace(Some(outcome.unwrap_or(Ok(()))));
    if !is_closed {
        close.await;
    }
}

/// Says that this member is leaving, and stops its actors. Returns how long the API server has held up the leave.
async fn hand_over(parts: &Parts, registrar: Option<&Registrar>, schedule: &mut Schedule) -> Duration {
    let patience: Duration = schedule.network_time * 45 / 100;
    let give_up: Instant = after(patience);
    let waited: Duration = {
        let mut announced = pin!(maybe_done(announce(registrar, patience)));
        tokio::select! {
            biased;
            () = announced.as_mut().then(|()| pending::<()>()) => {}
            () = schedule.for_actors(|deadline| drain(parts, deadline)) => {}
        }
        let drained = Instant::now();
        let _ = timeout_at(give_up.min(schedule.deadlines.actors), announced).await;
        drained.elapsed()
    };
    // Peers cut their links to a member soon after its record is gone.
    #[cfg(feature = "cluster")]
    if let Some(mesh) = &parts.mesh {
        schedule.for_actors(|deadline| mesh.finish_replies(deadline)).await;
    }
    waited
}

/// Writes `leaving` into the record. While the API server is out, begins again each time that `patience` has passed,
/// because peers send calls here until they know of the leave.
async fn announce(registrar: Option<&Registrar>, patience: Duration) {
    let Some(registrar) = registrar else { return };
    let mut has_warned = false;
    while let Err(error) = registrar.announce(after(patience)).await {
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(%error, "could not say that this member is leaving");
        }
        if error.kind() != ErrorKind::Timeout {
            return;
        }
    }
}

/// Removes the record and closes the links. Each step has its own deadline, so that a step that hangs leaves time for
/// the next.
async fn depart(parts: &Parts, registrar: Option<&Registrar>, deadlines: Deadlines) -> Result<(), Error> {
    let mut outcome = Ok(());
    if let Some(registrar) = registrar {
        outcome = registrar.withdraw(deadlines.record).await;
        if outcome.is_ok() && !parts.provider.topology.current().is_stale() {
            registrar.echo(deadlines.record).await;
        }
    }
    disconnect(parts, deadlines.links).await;
    outcome.map_err(|error| error.during("the record is still on the pod"))
}

/// Stops the application's actors. If the deadline moves, this future is dropped and the function is called again.
async fn drain(parts: &Parts, deadline: Instant) {
    #[cfg(feature = "cluster")]
    if let Some(mesh) = &parts.mesh {
        mesh.drain(&parts.terms, deadline).await;
        return;
    }
    let _ = timeout_at(deadline, parts.terms.wait()).await;
}

#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
async fn disconnect(parts: &Parts, deadline: Instant) {
    #[cfg(feature = "cluster")]
    if let Some(mesh) = &parts.mesh {
        mesh.close(deadline).await;
    }
}

/// On the stand-in, stops the member without a leave when its simulated process is killed. The code that kills the
/// process can wait for that stop.
#[cfg(feature = "local")]
pub(super) fn unless_killed(
    process: Option<crate::local::Process>,
    supervisor: crate::runtime::Supervisor,
    running: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    let alive = process.as_ref().map(|process| process.members.token());
    async move {
        let kill = async {
            if let Some(process) = process {
                process.dead.cancelled().await;
                supervisor.stop().await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            () = kill => {}
            () = running => drop(alive),
        }
    }
}
