//! The metrics and the log lines of membership.

use std::{sync::Arc, time::Duration};

use crate::{Event, Status, Topology};

pub(super) struct Telemetry {
    cluster: Arc<str>,
}

impl Telemetry {
    /// Exports the gauge of each status from the start, so that an alert on "no member is up" has a value to test.
    pub fn new(cluster: Arc<str>) -> Self {
        let telemetry = Self { cluster };
        for status in [Status::Up, Status::NotReady, Status::Leaving, Status::Down, Status::Aside] {
            telemetry.members(status).increment(0);
        }
        telemetry
    }

    /// Updates the metrics for an event. `before` is the view before the event.
    pub fn count(&self, event: &Event, before: &Topology) {
        let cluster = || self.cluster.clone();
        let (Event::Joined(member) | Event::Changed(member) | Event::Left(member, _)) = event else { return };
        if let Some(old) = before.member(member.id()) {
            self.members(old.status()).decrement(1);
        }
        if let Event::Left(_, reason) = event {
            metrics::counter!("ractor_kube_leaves_total", "cluster" => cluster(), "reason" => reason.name())
                .increment(1);
            return;
        }
        self.members(member.status()).increment(1);
        if let Event::Joined(_) = event {
            metrics::counter!("ractor_kube_joins_total", "cluster" => cluster()).increment(1);
        }
    }

    /// Subtracts a stopped member's view from the gauges, which other members in the same process may share.
    pub fn uncount(&self, topology: &Topology) {
        topology.members().for_each(|member| self.members(member.status()).decrement(1));
    }

    pub fn view_age(&self, age: Duration) {
        metrics::gauge!("ractor_kube_view_age_seconds", "cluster" => self.cluster.clone()).set(age);
    }

    /// Logs an event. The joins from the first list are logged at debug level, because there can be thousands.
    pub fn log(&self, event: &Event, after_first_list: bool) {
        let cluster = &*self.cluster;
        match event {
            Event::Joined(member) if after_first_list => tracing::info!(cluster, %member, "member joined"),
            Event::Left(member, reason) => tracing::info!(cluster, %member, %reason, "member left"),
            Event::Changed(member) if member.status() == Status::Down => {
                tracing::warn!(cluster, %member, "member is down")
            }
            Event::Synced => tracing::info!(cluster, "the view is in sync"),
            Event::Stale(error) => tracing::warn!(cluster, %error, "the view is stale"),
            Event::Unreachable(member) => tracing::warn!(cluster, %member, "member is unreachable"),
            Event::Reachable(member) => tracing::info!(cluster, %member, "member is reachable again"),
            _ => tracing::debug!(cluster, "{event}"),
        }
    }

    fn members(&self, status: Status) -> metrics::Gauge {
        metrics::gauge!("ractor_kube_members", "cluster" => self.cluster.clone(), "status" => status.name())
    }
}
