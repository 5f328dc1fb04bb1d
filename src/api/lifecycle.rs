//! The order in which a member's parts start and stop.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Builder, Cluster, builder::distinct, cluster::Parts};
use crate::{Error, kubernetes::after, provider::Provider};

/// For taking back the record of a join that failed, which with a refusal still ends within 10 s.
const RETREAT: Duration = Duration::from_secs(2);

pub(super) async fn start(builder: Builder, member: bool) -> Result<Cluster, Error> {
    let Builder { mut settings, handle, singletons, .. } = builder;
    settings.check()?;
    singletons.check(&settings, member)?;
    let deadline = after(settings.join_timeout);
    settings.kinds = distinct(std::mem::take(&mut settings.kinds));

    #[cfg(feature = "local")]
    let process = builder.local.as_ref().map(crate::local::Pod::process);
    #[cfg(feature = "local")]
    {
        settings.started = builder.local.as_ref().map(|pod| pod.kubernetes.node_time());
    }
    #[cfg(feature = "cluster")]
    let entities = {
        #[cfg(feature = "local")]
        let network = builder.local.as_ref().map(|pod| super::local::network(pod, settings.port));
        #[cfg(not(feature = "local"))]
        let network = None;
        builder.entities.listen(&mut settings, member, network).await?
    };

    let provider = Provider::new(settings, member, deadline).await?;
    let (board, campaigns) = singletons.build(&provider);
    let parts = Arc::new(Parts {
        #[cfg(feature = "cluster")]
        entity_kinds: entities.as_ref().map(|entities| entities.kinds()).unwrap_or_default(),
        #[cfg(not(feature = "cluster"))]
        entity_kinds: Vec::new(),
        #[cfg(feature = "cluster")]
        mesh: entities.and_then(|entities| entities.start(&provider)),
        provider: provider.clone(),
        board,
        campaigns,
        left: watch::Sender::new(None),
    });
    let _ = handle.0.set(Arc::downgrade(&parts));

    // From here on, dropping this future or the last handle leaves the cluster.
    let keep = Arc::new(provider.life.leaving.clone().drop_guard());
    let cluster = Cluster { parts: parts.clone(), _keep: Some(keep) };
    let (failed, failure) = watch::channel(false);
    let accompany = accompany(parts.clone(), failure);
    #[cfg(feature = "local")]
    let accompany = super::local::within(process, provider.clone(), accompany);
    tokio::spawn(accompany);

    let steps = async {
        provider.follow(deadline).await?;
        if let Some(campaign) = parts.campaigns.first() {
            parts.board.follow(deadline).await?;
            campaign.check_permissions(deadline).await?;
        }
        provider.register(deadline).await?;
        parts.campaigns.iter().for_each(|campaign| campaign.start());
        Ok(())
    };
    match provider.life.leaving.run_until_cancelled(steps).await.unwrap_or_else(|| Err(Error::stopped())) {
        Ok(()) => Ok(cluster),
        Err(error) => {
            failed.send_replace(true);
            if let Err(error) = cluster.leave().await {
                tracing::warn!(%error, "a record may be left on the pod");
            }
            Err(error)
        }
    }
}

/// Outlives the member's actors, so that it can clean up whatever became of them.
async fn accompany(parts: Arc<Parts>, join_failed: watch::Receiver<bool>) {
    let Provider { life, supervisor, hub, settings, .. } = &*parts.provider;
    let evicted = async {
        life.evicted.cancelled().await;
        let deadline = after(settings.leave_timeout);
        parts.drain(deadline).await;
        parts.disconnect(deadline).await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = life.leaving.cancelled() => {}
        () = supervisor.stopped() => life.leaving.cancel(),
        () = evicted => {}
    }
    let time =
        if *join_failed.borrow() { RETREAT.min(settings.leave_timeout) } else { settings.leave_timeout };
    let deadline = after(time);
    let outcome = life.stopped.run_until_cancelled(parts.leave(time)).await;
    // An application's actor that blocks its thread cannot be waited for.
    let _ = timeout_at(deadline, supervisor.stop()).await;
    hub.close();
    parts.left.send_replace(Some(outcome.unwrap_or(Ok(()))));
}

impl Parts {
    /// Each step has its share of the time, so that one that hangs does not cost the later ones theirs.
    async fn leave(&self, time: Duration) -> Result<(), Error> {
        let Provider { registrar, life, settings, .. } = &*self.provider;
        let (began, retry) = (Instant::now(), &settings.retry);
        let by = |percent: u32| began + time * percent / 100;
        let registrar = registrar.as_ref().filter(|_| !life.evicted.is_cancelled());
        let announce = async {
            if let Some(registrar) = registrar
                && let Err(error) = registrar.announce(retry, by(30)).await
            {
                tracing::warn!(%error, "could not say that this member is leaving");
            }
        };
        tokio::join!(biased; announce, self.drain(by(60)));
        let mut outcome = Ok(());
        if let Some(registrar) = registrar {
            outcome = registrar.withdraw(retry, by(90)).await;
            if outcome.is_ok() && !self.provider.hub.topology().is_stale() {
                registrar.echo(by(90)).await;
            }
        }
        self.disconnect(by(95)).await;
        outcome.map_err(|error| error.during("the record is still on the pod"))
    }

    /// Stops the application's actors.
    async fn drain(&self, deadline: Instant) {
        let singletons =
            timeout_at(deadline, join_all(self.campaigns.iter().map(|campaign| campaign.resigned())));
        let entities = async {
            #[cfg(feature = "cluster")]
            if let Some(mesh) = &self.mesh {
                mesh.drain(deadline).await;
            }
        };
        let _ = tokio::join!(biased; singletons, entities);
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    async fn disconnect(&self, deadline: Instant) {
        #[cfg(feature = "cluster")]
        if let Some(mesh) = &self.mesh {
            mesh.close(deadline).await;
        }
    }
}

/// Starts listening for SIGTERM and Ctrl-C, and returns a future that ends at the first of them.
///
/// For an application that has more to do than [`Cluster::leave_on_signal`], such as closing its
/// own server first. From this call on, neither signal ends the process by itself.
///
/// # Errors
/// If the system refuses the signal handlers.
pub fn shutdown_signal() -> Result<impl Future<Output = ()> + Send + 'static, Error> {
    let refused = |error: std::io::Error| Error::config(format!("cannot listen for signals: {error}"));
    #[cfg(unix)]
    let [first, second] = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::terminate(), SignalKind::interrupt()].map(signal)
    };
    #[cfg(windows)]
    let (first, second) = (tokio::signal::windows::ctrl_shutdown(), tokio::signal::windows::ctrl_c());
    let (mut first, mut second) = (first.map_err(refused)?, second.map_err(refused)?);
    Ok(async move {
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
        }
    })
}
