//! Offers calls at a fixed rate to something that can serve ten a second.

use std::time::Duration;

use futures::future::join_all;
use ractor_kube::{CallError, CallErrorKind};
use tokio::time::{Instant, sleep};

pub const CAPACITY: f64 = 10.0;
const SECONDS: u64 = 60;
/// The calls of these first seconds are not counted.
const WARM_UP: u64 = 20;

#[derive(Debug)]
pub struct Outcome {
    pub served_per_second: f64,
    /// The part of the calls that neither succeeded nor were refused within a second.
    pub wasted: f64,
}

pub async fn offer(per_second: u64, call: &impl AsyncFn(u64) -> Result<(), CallError>) -> Outcome {
    let outcomes = join_all((0..SECONDS * per_second).map(async |number| {
        sleep(Duration::from_secs(number) / per_second as u32).await;
        let sent = Instant::now();
        (call(number).await, sent.elapsed())
    }))
    .await;
    sleep(Duration::from_secs(20)).await;
    let counted = &outcomes[(WARM_UP * per_second) as usize..];
    let served = counted.iter().filter(|(outcome, _)| outcome.is_ok()).count();
    let wasted = counted.iter().filter(|(outcome, took)| {
        outcome.as_ref().is_err_and(|error| error.kind() != CallErrorKind::Overloaded || took.as_secs() >= 1)
    });
    Outcome {
        served_per_second: served as f64 / (SECONDS - WARM_UP) as f64,
        wasted: wasted.count() as f64 / counted.len() as f64,
    }
}

pub async fn assert_keeps_serving(what: &str, call: impl AsyncFn(u64) -> Result<(), CallError>) {
    for per_second in [5, 9, 20, 50, 100] {
        let outcome = offer(per_second, &call).await;
        println!("measured: {what} is offered {per_second} calls a second: {outcome:.2?}");
        let least = if (per_second as f64) < CAPACITY { per_second as f64 } else { 0.8 * CAPACITY };
        assert!(outcome.served_per_second >= least && outcome.wasted <= 0.02, "{per_second}: {outcome:?}");
    }
}
