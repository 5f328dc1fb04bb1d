//! The order in which a member's parts stop.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::parts::Parts;
use crate::{Error, provider::Provider, time::after};

/// The time for removing the record after a failed join. It is short, so that a refused join still ends within
/// 10 s.
const UNDO_JOIN: Duration = Duration::from_secs(2);

/// Waits for a reason to stop, and then stops everything. This is a plain task and not an actor, so that it can
/// still remove the record after the supervisor is gone.
pub(super) async fn run_until_shutdown(parts: Arc<Parts>, join_failed: CancellationToken) {
    let shutdown = parts.shutdown();
    let supervisor = &parts.provider.supervisor;
    let leave_timeout = parts.leave_timeout;
    let evicted = async {
        shutdown.evicted.cancelled().await;
        let deadline = after(leave_timeout);
        drain(&parts, deadline, deadline).await;
        disconnect(&parts, deadline).await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = shutdown.leaving.cancelled() => {}
        () = supervisor.stopped() => shutdown.leaving.cancel(),
        () = evicted => {}
    }
    let time = if join_failed.is_cancelled() { UNDO_JOIN.min(leave_timeout) } else { leave_timeout };
    let deadline = after(time);
    let outcome = shutdown.stopped.run_until_cancelled(leave(&parts, time)).await;
    // The wait is bounded because the application's code may block its thread.
    let _ = timeout_at(deadline, supervisor.stop()).await;
    let mut close = pin!(parts.provider.close());
    let is_closed = timeout_at(deadline, &mut close).await.is_ok();
    parts.left.send_replace(Some(outcome.unwrap_or(Ok(()))));
    if !is_closed {
        close.await;
    }
}

/// Each step has its own share of the time, so that a step that hangs leaves time for the later steps.
async fn leave(parts: &Parts, time: Duration) -> Result<(), Error> {
    let Provider { registrar, topology, .. } = &parts.provider;
    let began = Instant::now();
    let by = |percent: u32| began + time * percent / 100;
    let registrar = registrar.as_ref().filter(|_| !parts.shutdown().evicted.is_cancelled());
    let announce = async {
        if let Some(registrar) = registrar
            && let Err(error) = registrar.announce(by(45)).await
        {
            tracing::warn!(%error, "could not say that this member is leaving");
        }
    };
    tokio::join!(biased; announce, drain(parts, by(60), by(75)));
    // Peers cut their links to a member soon after its record is gone.
    #[cfg(feature = "cluster")]
    if let Some(mesh) = &parts.mesh {
        mesh.finish_replies(by(75)).await;
    }
    let mut outcome = Ok(());
    if let Some(registrar) = registrar {
        outcome = registrar.withdraw(by(90)).await;
        if outcome.is_ok() && !topology.current().is_stale() {
            registrar.echo(by(90)).await;
        }
    }
    disconnect(parts, by(95)).await;
    outcome.map_err(|error| error.during("the record is still on the pod"))
}

/// Stops the application's actors. No other member waits for workers to stop, so workers can have a later deadline.
#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
async fn drain(parts: &Parts, deadline: Instant, for_workers: Instant) {
    #[cfg(feature = "cluster")]
    if let Some(mesh) = &parts.mesh {
        tokio::join!(biased; mesh.drain(&parts.terms, deadline), mesh.finish_jobs(for_workers));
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
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = kill => {}
            () = running => drop(alive),
        }
    }
}
