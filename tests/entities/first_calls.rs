//! A kind gets more first calls than it can start entities for.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::future::join_all;
use ractor_kube::Activation;
use tokio::time::{Instant, sleep_until};

use crate::{offered::*, *};

/// A message takes this many milliseconds.
const GUEST: Kind<u64> = Kind::new("guest");

#[derive(Clone, Copy, Default)]
struct Start {
    time: Duration,
    /// The start first calls another new entity of the same kind.
    has_partner: bool,
    /// No start ends in this period.
    stall: Option<(Instant, Instant)>,
}

struct Guest(Start, Activation);

impl Actor for Guest {
    type Msg = Request<u64>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        let Self(start, activation) = self;
        if start.has_partner && !activation.identity().starts_with("partner") {
            activation
                .cluster()
                .entity(GUEST, format!("partner of {}", activation.identity()))
                .call(0)
                .await?;
        }
        sleep(start.time).await;
        if let Some((_, end)) = start.stall.filter(|(begin, _)| *begin <= Instant::now()) {
            sleep_until(end).await;
        }
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        request.respond_async(async |time| sleep(millis(time)).await).await;
        Ok(())
    }
}

struct Hotel {
    _host: Cluster,
    caller: Cluster,
    guests: AtomicU64,
}

impl Hotel {
    async fn open(kind: Kind<u64>, start: Start) -> Self {
        let kubernetes = Kubernetes::default();
        let member = |pod| Cluster::builder("shop").local(&kubernetes.add_pod(pod)).mesh("secret");
        let host = member("host").entity(kind, move |activation| (Guest(start, activation), ()));
        let _host = host.join().await.unwrap();
        let caller = member("caller").join().await.unwrap();
        sleep(seconds(1)).await;
        Self { _host, caller, guests: AtomicU64::new(0) }
    }

    async fn first_call(&self, time: u64) -> Result<(), ractor_kube::CallError> {
        self.caller.entity(GUEST, self.guests.fetch_add(1, Relaxed).to_string()).call(time).await
    }
}

fn start_of(time: u64) -> Start {
    Start { time: millis(time), ..Start::default() }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_first_calls_keeps_starting_entities_and_the_other_calls_are_refused_early() {
    for (name, kind, start) in [
        ("1 start at once", GUEST.max_starting(1), 100),
        ("16 starts at once", GUEST.max_starting(16), 1600),
        ("a cap of 20", GUEST.max_active(20), 2000),
    ] {
        let hotel = Hotel::open(kind, start_of(start)).await;
        assert_keeps_serving(name, async |_| hotel.first_call(0).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_a_flood_of_starts_that_start_other_entities() {
    let hotel = Hotel::open(GUEST.max_starting(4), Start { has_partner: true, ..start_of(200) }).await;
    assert_keeps_serving("starts with partners", async |_| hotel.first_call(0).await).await;
}

#[tokio::test(start_paused = true)]
async fn so_does_a_flood_of_first_calls_whose_handlers_are_slow() {
    for time in [3000, 6000] {
        let hotel = Hotel::open(GUEST.max_starting(2), start_of(200)).await;
        assert_keeps_serving("slow first handlers", async |_| hotel.first_call(time).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_of_all_starts_refuses_no_call_that_can_be_served_afterwards() {
    for (places, stall) in [(128, 3), (128, 6), (8, 3), (8, 6)] {
        let begin = Instant::now() + seconds(7);
        let start = Start { stall: Some((begin, begin + seconds(stall))), ..start_of(20) };
        let hotel = Hotel::open(GUEST.max_starting(places), start).await;
        let outcomes = join_all((0..1200).map(async |number| {
            sleep_until(begin - seconds(1) + millis(10 * number)).await;
            hotel.first_call(0).await
        }))
        .await;
        assert_eq!(outcomes.into_iter().find(Result::is_err), None, "{places} places, {stall} s");
    }
}

#[tokio::test(start_paused = true)]
async fn one_very_slow_first_call_makes_no_later_call_fail() {
    let hotel = Hotel::open(GUEST.max_active(4), start_of(200)).await;
    assert!(join_all((0..30).map(|_| hotel.first_call(0))).await.iter().all(Result::is_ok));
    hotel.caller.entity(GUEST, "slow").timeout(seconds(3600)).call(3_000_000).await.unwrap();
    let outcomes = join_all((0..100).map(|_| hotel.first_call(0))).await;
    assert_eq!(outcomes.into_iter().find(Result::is_err), None);
}
