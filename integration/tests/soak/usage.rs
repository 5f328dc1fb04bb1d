//! What the oldest member and the tables take up, and the check that none of that grows.

use std::{collections::BTreeMap, fmt, fs};

use crate::branches::Branches;

pub struct Usage(BTreeMap<&'static str, u64>);

impl Usage {
    pub async fn of(branches: &Branches, orders: usize) -> Self {
        let eldest = branches.eldest();
        let process = format!("/proc/{}", eldest.process.id());
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let memory =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()).unwrap();
        let mut usage = BTreeMap::from([
            ("memory, KiB", memory.parse().unwrap()),
            ("files", fs::read_dir(format!("{process}/fd")).unwrap().count() as u64),
            ("tasks", eldest.get("/tasks").await.1.parse().unwrap()),
        ]);
        let sql = branches.database.sql().await;
        for (name, table) in [("entities, KiB", "entities"), ("messages, KiB", "messages")] {
            let size = sql.run(&format!("SELECT pg_total_relation_size('ractor_kube_{table}') / 1024")).await;
            usage.insert(name, size.parse().unwrap());
        }
        // Keys are kept for 24 hours, so their table grows all through a run. Its bytes for each key rise and fall as the pages of
        // its index split, so its rows are counted.
        let keys = sql.run(&format!("SELECT count(*) * 1000 / {orders} FROM ractor_kube_keys")).await;
        usage.insert("keys for each 1,000 orders", keys.parse().unwrap());
        Self(usage)
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Compares the median of the run's last quarter with the median of its second quarter.
pub fn assert_level(samples: &[Usage]) {
    let quarter = samples.len() / 4;
    let mut grown: Vec<&str> = Vec::new();
    for name in samples[0].0.keys() {
        let [early, late] = [quarter, samples.len() - quarter].map(|start| {
            let mut values = Vec::from_iter(samples[start..][..quarter].iter().map(|usage| usage.0[name]));
            values.sort_unstable();
            values[quarter / 2]
        });
        println!("measured: {name}: {early} in the second quarter, and {late} in the last");
        grown.extend((late > early + early / 10).then_some(*name));
    }
    assert!(grown.is_empty(), "these have grown by over a tenth: {grown:?}");
}
