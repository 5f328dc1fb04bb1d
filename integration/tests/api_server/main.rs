//! Tests against a real etcd and kube-apiserver. `integration/run` starts them.

mod admission;
mod clocks;
mod counter;
mod deploys;
mod devices;
mod durable;
mod faults;
mod fencing;
mod formats;
mod grace;
mod guest;
mod kubeconfig;
mod load;
mod mesh;
mod mixed;
mod monitoring;
mod plugin;
mod processes;
mod readiness;
mod remote;
mod restarts;
mod restores;
mod rotation;
mod scenarios;
mod seats;
mod sidecars;
mod slowness;
mod terms;
mod waits;

use std::time::Duration;

use integration::{Bed, Process};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}

/// Creates a pod, and starts `examples/member` in it.
async fn member(bed: &Bed, pod: &str, more: &[&str]) -> Process {
    bed.pod(pod).await;
    bed.run("examples/member", pod, &[&["--cluster", "shop", "--port", "4697", "--json"], more].concat())
}
