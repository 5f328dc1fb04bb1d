//! Runs your own workload under seeded faults, so that you can check your own invariant (features `cluster` and `local`).
//!
//! ```
//! # use ractor_kube::{Durable, Kind, Request, Turn, ractor::ActorProcessingErr};
//! # const COUNTER: Kind<u64, u64> = Kind::new("counter");
//! # struct Counter;
//! # impl Durable for Counter {
//! #     type Msg = Request<u64, u64>;
//! #     type State = u64;
//! #     async fn handle(&mut self, _: &mut Turn<Self::Msg>, request: Self::Msg, total: &mut u64) -> Result<(), ActorProcessingErr> {
//! #         request.respond(|amount| { *total += amount; *total });
//! #         Ok(())
//! #     }
//! # }
//! use std::time::Duration;
//! use ractor_kube::chaos::{Trial, for_each_seed};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! for_each_seed(0..2, async |seed| {
//!     let mut trial = Trial::start(seed, |builder, store| builder.store(store).durable(COUNTER, |_| Counter)).await;
//!     let counter = trial.cluster().entity(COUNTER, "a");
//!     for number in 0..50 {
//!         let counter = counter.clone().idempotency_key(number.to_string()).timeout(Duration::from_secs(60));
//!         counter.call(1).await.unwrap();
//!         tokio::time::sleep(Duration::from_millis(300)).await;
//!     }
//!     trial.calm().await;
//!     assert_eq!(counter.call(0).await, Ok(50));
//! })
//! .await;
//! # }
//! ```

mod faults;

use std::{
    fmt,
    ops::Range,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::faults::Site;
use crate::{Builder, Cluster, runtime::describe_panic, store::Memory, text::setting};

/// The environment variable that replaces the seeds.
const SEEDS: &str = "RACTOR_KUBE_SEEDS";
/// Each trial's store starts at midnight UTC on 1 January 2030.
const START: Duration = Duration::from_secs(1_893_456_000);
/// How long the cluster may take to recover, and how long the members of one seed get to go before the next seed.
const PATIENCE: Duration = Duration::from_secs(300);
/// This outlasts the delay before a message is tried again whose receiver was down.
const QUIET: Duration = Duration::from_secs(5);

/// Runs `test` for each seed. Use a runtime with one thread and paused time.
///
/// A seed fixes the faults and the library's random delays. Tokio orders some wake-ups of the same instant at random, so a
/// run can still differ now and then.
///
/// The environment variable `RACTOR_KUBE_SEEDS` replaces `seeds` by one seed, or by a range such as `0..1000`.
///
/// # Panics
/// If `test` panics, with the seed in the message. Or if there is no seed to run.
pub async fn for_each_seed(seeds: Range<u64>, mut test: impl AsyncFnMut(u64)) {
    let seeds: Range<u64> = match std::env::var(SEEDS).ok().and_then(|text| setting(&text)) {
        Some(text) => parse_seeds(&text)
            .unwrap_or_else(|| panic!("{SEEDS} has to be a number, or a range such as 0..1000")),
        None => seeds,
    };
    assert!(!seeds.is_empty(), "the range of seeds {seeds:?} is empty");
    for seed in seeds {
        if let Err(panic) = AssertUnwindSafe(test(seed)).catch_unwind().await {
            panic!("seed {seed} failed; repeat it with {SEEDS}={seed}; {}", describe_panic(panic));
        }
        sleep(PATIENCE).await;
    }
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    match text.split_once("..") {
        Some((first, end)) => Some(number(first)?..number(end)?),
        None => Some(number(text)?..number(text)?.checked_add(1)?),
    }
}

/// Three hosts and a store on the [stand-in](crate::local), which get a fault every few seconds until [`calm`](Self::calm).
///
/// | Fault | What happens |
/// |---|---|
/// | A kill | A host crashes, and starts again |
/// | A replacement | A new pod joins, and an old pod leaves |
/// | A freeze | For up to 8 s, nothing that a host sends reaches its peers, the API server or the store. Its writes land afterwards. Its timers go on, unlike those of a frozen process |
/// | A partition | One host is cut off from the other members |
/// | A faulty store | The store is slow, is out, or loses the answers to commits |
pub struct Trial {
    cluster: Cluster,
    store: Memory,
    history: Arc<Mutex<Vec<String>>>,
    calmed: CancellationToken,
    /// Ends with the hosts, once they are well again.
    striking: Option<AbortOnDropHandle<Site>>,
    calm_site: Option<Site>,
}

impl Trial {
    /// Starts the cluster. `host` gets each host's builder, which has its pod and its mesh, and the host's connection to the
    /// store. Pass that connection to [`Builder::store`], and register your kinds.
    ///
    /// This also seeds the thread's `fastrand`, from which the library takes its random delays.
    ///
    /// # Panics
    /// If a host cannot join, or does not become ready.
    pub async fn start(seed: u64, host: impl Fn(Builder, Memory) -> Builder + Send + Sync + 'static) -> Self {
        fastrand::seed(seed);
        let store = Memory::starting_at(SystemTime::UNIX_EPOCH + START);
        let site: Site = Site::start(seed, store.clone(), Box::new(host)).await;
        let cluster: Cluster = site.caller().await;
        let history: Arc<Mutex<Vec<String>>> = site.history.clone();
        let calmed = CancellationToken::new();
        let striking = Some(AbortOnDropHandle::new(tokio::spawn(site.strike_until(calmed.clone()))));
        Self { cluster, store, history, calmed, striking, calm_site: None }
    }

    /// A member that only calls, and that no fault strikes.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The store, with no faults. Use it to [`skip`](Memory::skip) time.
    pub fn store(&self) -> &Memory {
        &self.store
    }

    /// A line for each fault so far.
    pub fn faults(&self) -> Vec<String> {
        self.history.lock().clone()
    }

    /// Ends the faults. Returns once the hosts are ready, and for 5 s no stored message has been due or on its way. That
    /// wait ends after 5 minutes, for example if a receiver has no host.
    ///
    /// # Panics
    /// If the hosts do not recover.
    pub async fn calm(&mut self) {
        self.calmed.cancel();
        if let Some(striking) = self.striking.take() {
            self.calm_site = Some(striking.await.expect("the hosts recover from each fault"));
        }
        // Reminders that repeat often never leave the store quiet.
        let _ = timeout(PATIENCE, async {
            let mut quiet = Duration::ZERO;
            while quiet < QUIET {
                sleep(QUIET / 200).await;
                quiet = if self.store.unfinished().is_empty() { quiet + QUIET / 200 } else { Duration::ZERO };
            }
        })
        .await;
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial").field("faults", &self.faults()).finish_non_exhaustive()
    }
}
