//! A durable entity gets more calls than it can handle.

use ractor::ActorProcessingErr;
use ractor_kube::{Durable, Kind, Request, Turn};

use crate::{offered::assert_keeps_serving, *};

const TALLY: Kind<()> = Kind::new("tally");

struct Tally;

impl Durable for Tally {
    type Msg = Request<()>;
    type State = u64;

    async fn handle(
        &mut self,
        _: &mut Turn<Self::Msg>,
        request: Self::Msg,
        count: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        sleep(millis(100)).await;
        *count += 1;
        request.respond(|()| ());
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_durable_entity_keeps_serving_and_refuses_the_other_calls_early() {
    let bank = Bank::default();
    let host = bank.host_with("a", |builder| builder.durable(TALLY, |_| Tally)).await;
    host.store.slow_down(millis(20));
    let caller = bank.caller().await;
    assert_keeps_serving("a durable entity", async |_| caller.entity(TALLY, "one").call(()).await).await;
}
