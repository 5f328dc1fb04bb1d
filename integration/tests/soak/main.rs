//! `examples/bank` under every kind of fault, on a real API server and a real PostgreSQL. `integration/run soak` starts it.
//!
//! `MINUTES` is the length of the run, and `SEED` repeats the order of an earlier run's faults.

mod branches;
mod customers;
mod usage;

use std::time::Duration;

use branches::{Branches, Fault};
use customers::Customers;
use tokio::time::{Instant, sleep};
use usage::Usage;

/// A run has addresses for about 250 pods.
const MINUTES: std::ops::RangeInclusive<u64> = 5..=90;
const CALM: Duration = Duration::from_secs(10);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.trim().parse().unwrap_or_else(|_| panic!("{name} is no whole number")))
}

#[tokio::test]
async fn every_account_is_right_and_nothing_leaks() {
    let minutes = setting("MINUTES", 60);
    assert!(MINUTES.contains(&minutes), "MINUTES has to be in {MINUTES:?}");
    let seed = setting("SEED", fastrand::u64(..));
    println!("SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);

    let mut branches = Branches::open().await;
    let customers = Customers::start(branches.doors.clone(), &mut random).await;
    let began = Instant::now();
    let mut samples = Vec::new();
    while began.elapsed().as_secs() < minutes * 60 {
        let fault = random.choice(Fault::ALL).unwrap();
        branches.suffer(fault, &mut random).await;
        customers.until_all_are_served().await;
        sleep(CALM).await;
        let usage = Usage::of(&branches, customers.orders()).await;
        println!("{:.0?}, after {fault:?}: {} orders; {usage:?}", began.elapsed(), customers.orders());
        samples.push(usage);
    }
    customers.finish(branches.eldest()).await;
    usage::assert_level(&samples);
}
