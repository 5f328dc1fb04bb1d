//! Follows the owners of 10,000 identities through a rollout.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use ractor_kube::{Cluster, Topology};

pub const IDENTITIES: usize = 10_000;

#[derive(Default)]
pub struct Placements {
    owners: Vec<Option<String>>,
    changes: usize,
    /// The largest share that any host has had, against the even share of the Deployment's replicas.
    pub busiest: f64,
    pub had_no_host: bool,
}

fn owners(topology: &Topology, kind: &str, count: usize) -> Vec<Option<String>> {
    (0..count)
        .map(|identity| topology.owner(kind, &identity.to_string()).map(|it| it.id().to_owned()))
        .collect()
}

impl Placements {
    pub fn follow(observer: &Cluster, kind: &'static str, replicas: usize) -> Arc<Mutex<Self>> {
        let placements: Arc<Mutex<Self>> = Arc::default();
        let (noted, observer, mut events) = (placements.clone(), observer.clone(), observer.events());
        tokio::spawn(async move {
            while events.recv().await.is_some() {
                noted.lock().unwrap().note(&observer.topology(), kind, replicas);
            }
        });
        placements
    }

    /// How often the owner of an identity has changed, on average.
    pub fn moves(&self) -> f64 {
        self.changes as f64 / IDENTITIES as f64
    }

    fn note(&mut self, topology: &Topology, kind: &str, replicas: usize) {
        // A change of the hosts moves several percent of the identities, so a sample shows it.
        if self.owners.starts_with(&owners(topology, kind, 200)) {
            return;
        }
        let owners = owners(topology, kind, IDENTITIES);
        self.changes += self.owners.iter().zip(&owners).filter(|(before, now)| before != now).count();
        let mut shares: BTreeMap<&Option<String>, usize> = BTreeMap::new();
        owners.iter().for_each(|owner| *shares.entry(owner).or_default() += 1);
        self.had_no_host |= shares.contains_key(&None);
        self.busiest =
            self.busiest.max((shares.into_values().max().unwrap() * replicas) as f64 / IDENTITIES as f64);
        self.owners = owners;
    }
}
