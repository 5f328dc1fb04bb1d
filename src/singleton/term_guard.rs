//! What shows outside the process that a term is running: the log, the gauge and the pod's deletion cost.

use super::Campaign;
use crate::runtime::LocalLease;

/// Lives as long as a term. However the term ends, dropping the guard logs the end, revokes the local lease, and
/// takes the term out of the gauge and the deletion cost.
pub(super) struct TermGuard<'a> {
    campaign: &'a Campaign,
    lease: LocalLease,
}

impl<'a> TermGuard<'a> {
    pub fn new(campaign: &'a Campaign, lease: LocalLease, token: u64) -> Self {
        tracing::info!(singleton = ?campaign.singleton.name, token, "a term begins");
        campaign.registrar.count_term(1);
        campaign.gauge().set(1);
        Self { campaign, lease }
    }
}

impl Drop for TermGuard<'_> {
    fn drop(&mut self) {
        let Campaign { singleton, registrar, .. } = self.campaign;
        tracing::info!(singleton = ?singleton.name, in_time = self.lease.is_held(), "a term ends");
        self.lease.revoke();
        registrar.count_term(-1);
        self.campaign.gauge().set(0);
    }
}
