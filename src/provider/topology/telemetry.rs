//! The metrics and the log lines of membership.

use std::{sync::Arc, time::Duration};

use crate::{Event, LeftReason, Status, Topology};

const STATUSES: [Status; 5] = [Status::Up, Status::NotReady, Status::Leaving, Status::Down, Status::Aside];

pub(super) struct Telemetry {
    cluster: Arc<str>,
}

impl Telemetry {
    /// Exports every series from the start, so that an alert has a value to test, and sees the first increase.
    pub fn new(cluster: Arc<str>) -> Self {
        use LeftReason::*;
        let telemetry = Self { cluster };
        telemetry.show_members(&Topology::new());
        telemetry.joins().increment(0);
        for reason in [Graceful, Crashed, Replaced, Removed, Expired, Lost] {
            telemetry.leaves(reason).increment(0);
        }
        telemetry
    }

    pub fn count(&self, event: &Event) {
        match event {
            Event::Joined(_) => self.joins().increment(1),
            Event::Left(_, reason) => self.leaves(*reason).increment(1),
            _ => {}
        }
    }

    pub fn show_members(&self, topology: &Topology) {
        let mut counts: [(Status, u32); STATUSES.len()] = STATUSES.map(|status| (status, 0));
        for member in topology.members() {
            counts
                .iter_mut()
                .filter(|(status, _)| *status == member.status())
                .for_each(|(_, count)| *count += 1);
        }
        for (status, count) in counts {
            self.members(status).set(count);
        }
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

    fn joins(&self) -> metrics::Counter {
        metrics::counter!("ractor_kube_joins_total", "cluster" => self.cluster.clone())
    }

    fn leaves(&self, reason: LeftReason) -> metrics::Counter {
        metrics::counter!("ractor_kube_leaves_total", "cluster" => self.cluster.clone(), "reason" => reason.name())
    }

    fn members(&self, status: Status) -> metrics::Gauge {
        metrics::gauge!("ractor_kube_members", "cluster" => self.cluster.clone(), "status" => status.name())
    }
}
