//! The order in which a member's parts start.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::{sync::watch, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Cluster, aside::requested_standing, leave, parts::Parts, setup::Setup, signal::interruption};
use crate::{
    Error,
    provider::Provider,
    singleton::{self, Campaign, LeaseCache},
    text::distinct,
    time::{DEFAULT_STOP_TIMEOUT, after},
};

/// The future is boxed, and this function is not inlined. Otherwise every application would compile most of this crate
/// again, as a part of its own `main`.
#[inline(never)]
pub(super) fn start(setup: Setup, member: bool) -> BoxFuture<'static, Result<Cluster, Error>> {
    Box::pin(start_unless_interrupted(setup, member))
}

async fn start_unless_interrupted(setup: Setup, member: bool) -> Result<Cluster, Error> {
    // Listening for signals needs tokio's I/O driver, and the stand-in has to work in a runtime without that
    // driver.
    #[cfg(feature = "local")]
    if setup.local.is_some() {
        return start_parts(setup, member).await;
    }
    tokio::select! {
        biased;
        error = interruption() => Err(error),
        outcome = start_parts(setup, member) => outcome,
    }
}

async fn start_parts(mut setup: Setup, member: bool) -> Result<Cluster, Error> {
    setup.check(member)?;
    crate::telemetry::describe();
    let deadline = after(setup.join_timeout);
    let weak = setup.cluster.clone();
    #[cfg(feature = "local")]
    let process = setup.local.as_ref().map(|pod| {
        setup.settings.started = Some(pod.kubernetes.node_time());
        pod.process()
    });
    setup.settings.kinds = distinct(std::mem::take(&mut setup.settings.kinds));
    let parts = Arc::new(assemble(setup, member, deadline).await?);
    weak.set(&parts);

    // From here on, dropping this future or the last handle leaves the cluster.
    let cluster = Cluster::new(parts.clone());
    let join_failed = CancellationToken::new();
    let running = leave::run_until_shutdown(parts.clone(), join_failed.clone());
    #[cfg(feature = "local")]
    let running = leave::unless_killed(process, parts.provider.supervisor.clone(), running);
    tokio::spawn(running);

    let joined = parts.shutdown().requested.run_until_cancelled(join(&parts, deadline)).await;
    let Err(error) = joined.unwrap_or_else(|| Err(Error::stopped())) else { return Ok(cluster) };
    join_failed.cancel();
    if let Err(error) = cluster.leave().await {
        tracing::warn!(%error, "a record may be left on the pod");
    }
    Err(error)
}

/// Builds each layer, and hands it the parts that it needs from the lower layers.
async fn assemble(setup: Setup, member: bool, deadline: Instant) -> Result<Parts, Error> {
    let Setup { stop_timeout, lease_duration, min_members, leave_timeout, .. } = setup;
    let mut settings = setup.settings;
    settings.standing = setup.stand_aside.then(requested_standing);
    #[cfg(feature = "cluster")]
    let listening = {
        #[cfg(feature = "local")]
        let network = setup.local.as_ref().map(|pod| pod.network(settings.port));
        #[cfg(not(feature = "local"))]
        let network = None;
        setup.mesh.listen(&mut settings, member, network).await?
    };

    let provider = Provider::new(settings, member, deadline).await?;
    let terms = TaskTracker::new();
    let requested = watch::Sender::new(setup.stand_aside);
    terms.close();
    #[cfg(feature = "cluster")]
    let mesh = listening.and_then(|listening| {
        let terms = (!setup.singletons.is_empty()).then(|| terms.clone());
        listening.start(&provider, stop_timeout, terms, requested.subscribe())
    });
    #[cfg(feature = "cluster")]
    let serving_states = mesh.as_ref().map(|mesh| mesh.serving_states.clone());
    #[cfg(not(feature = "cluster"))]
    let serving_states = None;
    #[cfg(feature = "cluster")]
    let entity_kinds: Vec<String> = mesh.iter().flat_map(|mesh| mesh.kinds()).collect();
    #[cfg(not(feature = "cluster"))]
    let entity_kinds: Vec<String> = Vec::new();

    let namespace = setup.lease_namespace.unwrap_or_else(|| provider.namespaces[0].clone());
    let leases = LeaseCache::new(provider.api.clone(), namespace, provider.supervisor.clone());
    let campaign = |singleton| {
        Some(Arc::new(Campaign {
            singleton,
            lease_duration,
            stop_timeout: stop_timeout.unwrap_or(DEFAULT_STOP_TIMEOUT),
            cache: leases.clone(),
            registrar: provider.registrar.clone()?,
            topology: provider.topology.clone(),
            shutdown: provider.supervisor.shutdown.clone(),
            serving_states: serving_states.clone(),
            terms: terms.clone(),
        }))
    };
    Ok(Parts {
        campaigns: setup.singletons.into_iter().filter_map(campaign).collect(),
        #[cfg(feature = "cluster")]
        mesh,
        provider,
        leases,
        entity_kinds,
        min_members,
        leave_timeout,
        terms,
        requested,
        serving_states,
        left: watch::Sender::new(None),
    })
}

/// The record is written last, so that no peer ever sees a member that lacks a permission.
async fn join(parts: &Parts, deadline: Instant) -> Result<(), Error> {
    let Parts { provider, leases, campaigns, .. } = parts;
    provider.watch(deadline).await?;
    if let Some(campaign) = campaigns.first() {
        leases.watch(deadline).await?;
        campaign.check_permissions(deadline).await?;
    }
    provider.register(deadline).await?;
    campaigns.iter().for_each(|campaign| singleton::start(campaign.clone(), &provider.supervisor));
    #[cfg(feature = "cluster")]
    if let Some(mesh) = &parts.mesh {
        mesh.start_actors(provider, leases);
        mesh.settled(deadline).await;
    }
    Ok(())
}
