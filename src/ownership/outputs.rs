//! Carries out what the machine decides.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, timeout};

use super::{
    Host, Permit, Timing,
    control::{Control, PodName},
    effects::Effects,
    pod_state::{PodState, date_of_write, runner_on},
    snapshot::ClaimsSnapshot,
    telemetry::Telemetry,
    token::Tokens,
};
use crate::{
    codec,
    kubernetes::{Api, Watcher},
    membership::{MemberKey, Pod, Standing},
    mesh::{Links, wire},
    provider::{Registrar, TopologyHandle},
    runtime::LocalLease,
};

/// A request to the API server that has ended.
pub(super) enum Done {
    Read(u64, Option<PodState>),
    /// Has the run for which the list was made.
    Listed(u64, Option<Vec<MemberKey>>),
    /// Has the API server's time, or `None` if this member has been removed.
    Written(Option<u64>),
}

pub(super) struct Outputs {
    pub api: Arc<Api>,
    pub registrar: Arc<Registrar>,
    pub topology: TopologyHandle,
    pub other_namespaces: Vec<String>,
    pub links: Links,
    pub hosts: Vec<Arc<dyn Host>>,
    pub tokens: Arc<Tokens>,
    pub timing: Timing,
    /// The lease of the current run. Between runs, the lease that the next run will use.
    pub lease: LocalLease,
    /// The requests that are under way: at most one write, and one read for each pod and purpose.
    pub requests: FuturesUnordered<BoxFuture<'static, Done>>,
    pub reads: u64,
    pub telemetry: Telemetry,
}

impl Effects for Outputs {
    fn send<'a>(&mut self, to: impl Iterator<Item = &'a str>, message: &Control) {
        let mut body: Option<Vec<u8>> = None;
        for link in to.flat_map(|id| self.links.get(id)) {
            link.send(
                wire::CONTROL,
                &[body.get_or_insert_with(|| codec::encode(message).unwrap_or_default())],
            );
        }
    }

    fn read(&mut self, id: &str, name: &PodName) -> u64 {
        self.reads += 1;
        let api = self.api.clone();
        let id = id.to_owned();
        let name = name.clone();
        let number = self.reads;
        let is_own_namespace = name.namespace == self.registrar.namespace;
        let limit = self.timing.lease();
        let read = async move {
            // In other namespaces, a member may only list and watch.
            let found = if is_own_namespace {
                api.get_if_exists(&name.namespace, &name.name).await
            } else {
                api.get_by_list(&name.namespace, &name.name).await
            };
            let pod: Option<Pod> =
                found.inspect_err(|error| tracing::debug!(%error, "cannot read a member's pod")).ok()?;
            Some(PodState::new(pod.as_ref(), &api.cluster, &id, &name, api.date()))
        };
        self.requests
            .push(timeout(limit, read).map(move |read| Done::Read(number, read.ok().flatten())).boxed());
        number
    }

    fn list_runners(&mut self, run: u64) {
        let api = self.api.clone();
        let namespaces: Vec<String> = self.other_namespaces.clone();
        let list = async move {
            let mut runners: Vec<MemberKey> = Vec::new();
            for namespace in namespaces {
                let pods: Vec<Pod> = Watcher::list_once(api.clone(), &namespace)
                    .await
                    .inspect_err(|error| tracing::debug!(%error, "cannot list another namespace"))
                    .ok()?;
                runners.extend(pods.iter().filter_map(|pod| runner_on(pod, api.date())));
            }
            Some(runners)
        };
        self.requests.push(list.map(move |runners| Done::Listed(run, runners)).boxed());
    }

    fn write(&mut self, standing: &Standing) {
        self.telemetry.write(standing);
        let api = self.api.clone();
        let registrar = self.registrar.clone();
        let standing = standing.clone();
        let write = async move {
            let pod = registrar.write_standing(standing).await;
            Done::Written(date_of_write(&pod, api.date()))
        };
        self.requests.push(write.boxed());
    }

    fn relist(&mut self) {
        self.topology.relist();
    }

    fn lease(&mut self, until: Instant) {
        let was_held: bool = self.lease.is_held();
        self.lease.set(until);
        // Forwarding needs only the lease, and a start needs a token too.
        if self.lease.is_held() && (!was_held || self.tokens.can_issue()) {
            self.hosts.iter().for_each(|host| host.lease_renewed());
        }
        self.telemetry.lease(Some(until), Instant::now());
    }

    fn revoke(&mut self) {
        self.telemetry.lease(None, Instant::now());
        std::mem::replace(&mut self.lease, LocalLease::suspendable(self.timing.suspension())).revoke();
    }

    fn clear(&mut self, kind: usize, snapshot: &Arc<ClaimsSnapshot>, ended: Option<u64>) -> bool {
        let permit =
            Permit { snapshot: snapshot.clone(), tokens: self.tokens.clone(), lease: self.lease.clone() };
        let is_held = self.hosts[kind].permit(permit, ended);
        if let Some(epoch) = ended.filter(|_| is_held) {
            self.telemetry.handover_begins(self.hosts[kind].kind(), epoch, Instant::now());
        }
        is_held
    }
}
