//! The outward signs of a term: the log, the gauge and the deletion cost.

use super::Campaign;
use crate::runtime::LocalLease;

/// Dropping it undoes them all and revokes the local lease, however the term ends.
pub(super) struct TermGuard<'a> {
    campaign: &'a Campaign,
    lease: LocalLease,
}

impl<'a> TermGuard<'a> {
    pub fn new(campaign: &'a Campaign, lease: LocalLease, token: u64) -> Self {
        tracing::info!(singleton = ?campaign.singleton.name, token, "a term begins");
        campaign.registrar.count_term(1);
        let guard = Self { campaign, lease };
        guard.gauge().set(1);
        guard
    }

    fn gauge(&self) -> metrics::Gauge {
        let (cluster, singleton) =
            (self.campaign.cache.api.cluster.clone(), self.campaign.singleton.name.clone());
        metrics::gauge!("ractor_kube_singleton_held", "cluster" => cluster, "singleton" => singleton)
    }
}

impl Drop for TermGuard<'_> {
    fn drop(&mut self) {
        let Campaign { singleton, registrar, .. } = self.campaign;
        tracing::info!(singleton = ?singleton.name, in_time = self.lease.is_held(), "a term ends");
        self.lease.revoke();
        registrar.count_term(-1);
        self.gauge().set(0);
    }
}
