//! Whatever an actor's `From` does with a cast, the cast is handled once or is a dead letter.

use ractor_kube::Headers;

use crate::*;

const TILL: Kind<Sale> = Kind::new("till");

/// Says what `From` does with the request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Sale {
    Open(u64),
    /// The handler ends the actor.
    OpenAndClose(Ending),
    OpenAndPanic,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Ending {
    Stop,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TillMessage {
    Sale(Sale),
    /// `From` has dropped the request unopened. The handler stops the actor.
    Unopened,
    Count,
    End(Ending),
}

impl ractor::Message for TillMessage {}

impl From<Request<Sale>> for TillMessage {
    fn from(request: Request<Sale>) -> Self {
        match request.headers().get("from") {
            Some("panics") => panic!("a conversion's bug"),
            Some("drops") => return Self::Unopened,
            _ => {}
        }
        let (sale, _) = request.into_parts();
        assert_ne!(sale, Sale::OpenAndPanic, "a conversion's bug");
        Self::Sale(sale)
    }
}

type LostSale = (Option<Sale>, Headers);

#[derive(Clone, Default)]
struct Till {
    handled: Arc<Mutex<Vec<TillMessage>>>,
    lost: Arc<Mutex<Vec<LostSale>>>,
    running: Arc<Mutex<Option<ActorRef<TillMessage>>>>,
}

impl Actor for Till {
    type Msg = TillMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<TillMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        *self.running.lock().unwrap() = Some(myself);
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<TillMessage>,
        message: TillMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        self.handled.lock().unwrap().push(message);
        match message {
            TillMessage::Sale(Sale::OpenAndClose(Ending::Stop))
            | TillMessage::End(Ending::Stop)
            | TillMessage::Unopened => myself.stop(None),
            TillMessage::Sale(Sale::OpenAndClose(Ending::Fail)) | TillMessage::End(Ending::Fail) => {
                return Err("a till's bug".into());
            }
            TillMessage::Sale(_) | TillMessage::Count => {}
        }
        Ok(())
    }
}

impl Till {
    /// A member on which the entity `x` is running, and has handled nothing.
    async fn start(&self) -> Cluster {
        let till = self.clone();
        let lost = self.lost.clone();
        let builder = Cluster::builder("shop").local(&Kubernetes::new().add_pod("a")).mesh("secret");
        let builder = builder.entity(TILL, move |_| (till.clone(), ())).on_dead_letter(move |mut letter| {
            assert!(!letter.may_have_been_delivered());
            lost.lock().unwrap().push((letter.take_message(TILL), letter.headers().clone()));
        });
        let cluster = builder.join().await.unwrap();
        cluster.entity(TILL, "x").cast(Sale::Open(0)).await.unwrap();
        self.settled().await;
        cluster
    }

    /// What has been handled since the last time.
    async fn settled(&self) -> Vec<TillMessage> {
        sleep(seconds(30)).await;
        std::mem::take(&mut self.handled.lock().unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn a_cast_whose_conversion_panics_is_a_dead_letter_with_its_message() {
    let till = Till::default();
    let cluster = till.start().await;
    let entity = cluster.entity(TILL, "x");
    let [before, after] = ["panics", "opens"].map(|habit| Headers::default().with("from", habit));
    before.clone().scope(entity.cast(Sale::Open(1))).await.unwrap();
    after.clone().scope(entity.cast(Sale::OpenAndPanic)).await.unwrap();
    entity.cast(Sale::Open(2)).await.unwrap();
    assert_eq!(till.settled().await, [TillMessage::Sale(Sale::Open(2))]);
    assert_eq!(
        *till.lost.lock().unwrap(),
        [(Some(Sale::Open(1)), before), (Some(Sale::OpenAndPanic), after)]
    );
}

#[tokio::test(start_paused = true)]
async fn an_opened_cast_behind_a_message_that_ends_the_actor_reaches_the_next_activation() {
    for ending in [Ending::Stop, Ending::Fail] {
        let till = Till::default();
        let cluster = till.start().await;
        let own = [TillMessage::Count, TillMessage::End(ending)];
        let actor = till.running.lock().unwrap().clone().unwrap();
        own.into_iter().for_each(|message| actor.cast(message).unwrap());
        for number in [1, 2] {
            cluster.entity(TILL, "x").cast(Sale::Open(number)).await.unwrap();
        }
        let sales = [1, 2].map(|number| TillMessage::Sale(Sale::Open(number)));
        assert_eq!(till.settled().await, [own, sales].concat());
        assert_eq!(*till.lost.lock().unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_converted_cast_whose_own_handler_ends_the_actor_is_handled_only_once() {
    let till = Till::default();
    let cluster = till.start().await;
    let entity = cluster.entity(TILL, "x");
    for sale in [Ending::Stop, Ending::Fail].map(Sale::OpenAndClose) {
        entity.cast(sale).await.unwrap();
        assert_eq!(till.settled().await, [TillMessage::Sale(sale)]);
    }
    Headers::default().with("from", "drops").scope(entity.cast(Sale::Open(1))).await.unwrap();
    assert_eq!(till.settled().await, [TillMessage::Unopened]);
    assert_eq!(*till.lost.lock().unwrap(), []);
}
