//! Durable entities and stores.

use std::time::Duration;

use ractor::{ActorProcessingErr, ActorRef};
use ractor_kube::{
    Cluster, Durable, Kind, MessageId, OldState, Request, Schedule, ScheduleError, Sent, Turn,
    chaos::Trial,
    local::Kubernetes,
    store::{
        Backup, Claim, Content, Dated, Effects, FailingMessage, FailingMessages, Inspection, Key, KeyAnswer,
        KeyQuery, KeyRecord, Memory, Message, Move, Name, NewState, Page, Place, Progress, Row, Scan,
        Scanned, Sighting, Stage, Store, StoreError, Write, conformance,
    },
};

use crate::send;

implements!([] for Turn<Request<bool, u32>>, Sent<'static>, OldState, Name, FailingMessages, Trial);
implements!([Clone] for Schedule, ScheduleError, MessageId, FailingMessage, Dated<u8>, Effects, Inspection, KeyRecord, KeyQuery, KeyAnswer);
implements!([Clone] for Message, Move, NewState, Page, Place, Progress, Scan, Scanned, Sighting, Stage);
implements!([Clone] for Memory, Backup, Claim, Content, Key, Row, Write, StoreError);
#[cfg(feature = "postgres")]
implements!([Clone + Store] for ractor_kube::store::Postgres);
#[cfg(feature = "sqlite")]
implements!([Clone + Store] for ractor_kube::store::Sqlite);

const TALLY: Kind<bool, u32> = Kind::new("tally");
const TOTAL: Kind<bool, u32> = Kind::new("total");

/// Counts its calls. The message `true` deletes the count.
struct Tally;

impl Durable for Tally {
    type Msg = Request<bool, u32>;
    type State = u32;
    const VERSION: u32 = 2;
    const EXPIRES_AFTER: Option<Duration> = Some(Duration::from_secs(3600));

    async fn on_start(
        &mut self,
        _: &mut Turn<Self::Msg>,
        _: ActorRef<Self::Msg>,
        _: &mut u32,
    ) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        request: Self::Msg,
        count: &mut u32,
    ) -> Result<(), ActorProcessingErr> {
        assert!(turn.exists() == (*count > 0) && ["ann", ""].contains(&turn.identity()));
        *count += 1;
        request.respond(|deletes| {
            if deletes {
                turn.delete();
            }
            *count
        });
        Ok(())
    }

    async fn on_stop(&mut self, _: &u32) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    fn upgrade(old: OldState) -> Result<u32, ActorProcessingErr> {
        Ok(old.decode::<u32>()? + old.version())
    }

    fn summary(count: &u32) -> Option<impl serde::Serialize> {
        Some(count)
    }
}

#[tokio::test(start_paused = true)]
async fn an_entity_and_a_singleton_keep_their_state_in_a_store() {
    let kubernetes = Kubernetes::new();
    let store = Memory::new();
    let builder = Cluster::builder("shop").local(&kubernetes.add_pod("a")).mesh("secret");
    let builder = builder.store(store.connection()).take_store_from("old", "shop");
    let cluster =
        send(builder.durable(TALLY, |_| Tally).durable_singleton(TOTAL, |_| Tally).join()).await.unwrap();
    for (deletes, count) in [(false, 1), (true, 2), (false, 1)] {
        assert_eq!(cluster.entity(TALLY, "ann").call(deletes).await, Ok(count));
        assert_eq!(cluster.singleton(TOTAL).call(deletes).await, Ok(count));
    }
    assert_eq!(store.summary("tally", "ann").as_deref(), Some("1"));
    assert_eq!(store.summary("total", "").as_deref(), Some("1"));
    send(conformance::check(&Memory::new())).await;
}
