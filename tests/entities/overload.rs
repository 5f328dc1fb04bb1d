//! An entity and a pool of workers get more calls than they can handle. This is row 108.

use std::time::Duration;

use futures::future::join_all;
use ractor_kube::CallErrorKind;

use crate::{offered::*, *};

/// A message takes this many milliseconds.
const PRESS: Kind<u64> = Kind::new("press");
const CREW: Kind<u64> = Kind::new("crew");

struct Press(Arc<Mutex<usize>>);

impl Actor for Press {
    type Msg = Request<u64>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (time, reply) = request.into_parts();
        sleep(millis(time)).await;
        *self.0.lock().unwrap() += 1;
        reply.send(());
        Ok(())
    }
}

/// A host, a caller, and the count of the messages that the host has handled.
async fn shop() -> (Cluster, Cluster, Arc<Mutex<usize>>) {
    let kubernetes = Kubernetes::default();
    let member = |pod| Cluster::builder("shop").local(&kubernetes.add_pod(pod)).mesh("secret");
    let handled = Arc::new(Mutex::new(0));
    let [first, second] = [handled.clone(), handled.clone()];
    let host =
        member("host")
            .entity(PRESS, move |_| (Press(first.clone()), ()))
            .workers(CREW, 4, move |_| (Press(second.clone()), ()));
    let host = host.join().await.unwrap();
    let caller = member("caller").join().await.unwrap();
    sleep(seconds(1)).await;
    (host, caller, handled)
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_entity_keeps_serving_and_refuses_the_other_calls_early() {
    let (host, caller, _) = shop().await;
    assert_keeps_serving("an entity", async |_| caller.entity(PRESS, "one").call(100).await).await;
    assert_keeps_serving("an entity on the caller's member", async |_| {
        host.entity(PRESS, "one").call(100).await
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn overloaded_workers_keep_serving_and_refuse_the_other_calls_early() {
    let (_host, caller, _) = shop().await;
    assert_keeps_serving("four workers", async |_| caller.worker(CREW).call(400).await).await;
}

#[tokio::test(start_paused = true)]
async fn handlers_with_a_rare_slow_message_keep_serving_too() {
    let (_host, caller, _) = shop().await;
    for every in [4, 10, 30] {
        // The mean time is 100 ms, whichever calls are refused.
        let time =
            |number: u64| if fastrand::Rng::with_seed(number).u64(..every) == 0 { 99 * every } else { 1 };
        for per_second in [20, 100] {
            let outcome =
                offer(per_second, &async |number| caller.entity(PRESS, "one").call(time(number)).await).await;
            println!("measured: one in {every} is slow, at {per_second} a second: {outcome:.2?}");
            assert!(outcome.served_per_second >= 0.6 * CAPACITY && outcome.wasted < 0.25, "{outcome:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_takes_much_of_the_timeout_keeps_serving_too() {
    let (_host, caller, _) = shop().await;
    for (time, per_second) in [(4000, 1), (4000, 10), (6000, 1)] {
        let outcome =
            offer(per_second, &async |_| caller.entity(PRESS, time.to_string()).call(time).await).await;
        println!("measured: {time} ms for each call, at {per_second} a second: {outcome:.2?}");
        assert!(outcome.served_per_second * time as f64 >= 750.0, "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_after_an_overload_waits_its_turn() {
    let (_host, caller, _) = shop().await;
    offer(20, &async |_| caller.worker(CREW).call(400).await).await;
    let outcomes = join_all((0..90).map(async |_| caller.worker(CREW).call(400).await)).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_waits_its_turn() {
    let (_host, caller, _) = shop().await;
    let outcomes = join_all((0..90).map(async |_| caller.entity(PRESS, "one").call(100).await)).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_entity_sheds_no_cast_and_takes_a_call_that_can_wait() {
    let (_host, caller, handled) = shop().await;
    let press = caller.entity(PRESS, "one");
    for _ in 0..400 {
        press.cast(100).await.unwrap();
    }
    sleep(seconds(5)).await;
    press.cast(100).await.unwrap();
    assert_eq!(press.call(100).await.unwrap_err().kind(), CallErrorKind::Overloaded);
    press.clone().timeout(Duration::from_secs(120)).call(100).await.unwrap();
    assert_eq!(*handled.lock().unwrap(), 402);
}
