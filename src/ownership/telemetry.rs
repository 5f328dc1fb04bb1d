//! The metrics of ownership, worked out from what the machine does.

use std::{collections::BTreeMap, sync::Arc};

use metrics::Counter;
use tokio::time::Instant;

use crate::membership::{Standing, standing::Declaration};

pub(super) struct Telemetry {
    cluster: Arc<str>,
    lapses: Counter,
    declarations: Counter,
    /// The end of the lease, while it is held.
    held_until: Option<Instant>,
    declared: Vec<Declaration>,
    /// For each kind and ended epoch that still has entities here, when the epoch ended.
    handovers: BTreeMap<(&'static str, u64), Instant>,
}

impl Telemetry {
    /// The counters are exported from the start, so that an alert sees their first rise.
    pub fn new(cluster: Arc<str>) -> Self {
        let lapses = metrics::counter!("ractor_kube_lease_lapses_total", "cluster" => cluster.clone());
        let declarations = metrics::counter!("ractor_kube_declarations_total", "cluster" => cluster.clone());
        Self {
            cluster,
            lapses,
            declarations,
            held_until: None,
            declared: Vec::new(),
            handovers: BTreeMap::new(),
        }
    }

    /// Notes the lease's new end, and counts a lapse if there was one. `until` is `None` when the run ends.
    pub fn lease(&mut self, until: Option<Instant>, now: Instant) {
        if self.held_until.zip(until).is_some_and(|(old, new)| old.min(new) <= now) {
            self.lapses.increment(1);
        }
        self.held_until = until.filter(|until| now < *until);
    }

    pub fn write(&mut self, standing: &Standing) {
        let new = standing.declared.iter().filter(|it| !self.declared.contains(it));
        self.declarations.increment(new.count() as u64);
        self.declared.clone_from(&standing.declared);
    }

    pub fn handover_begins(&mut self, kind: &'static str, epoch: u64, now: Instant) {
        self.handovers.insert((kind, epoch), now);
    }

    pub fn handover_ends(&mut self, kind: &'static str, epoch: u64) {
        if let Some(began) = self.handovers.remove(&(kind, epoch)) {
            metrics::histogram!("ractor_kube_handover_seconds", "cluster" => self.cluster.clone(), "kind" => kind)
                .record(began.elapsed());
        }
    }
}
