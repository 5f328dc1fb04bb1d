//! One session, with the test as its peer.

use std::time::Duration;

use fastrand::Rng;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use ractor::{
    Actor, ActorCell, ActorProcessingErr, ActorRef, pg,
    thread_local::{self, ThreadLocalActorSpawner},
};
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep},
};

use super::*;
use crate::remote::{
    frame::{
        Group,
        tests::{damaged_body, encoded},
    },
    message::{Content, DEFAULT_TIMEOUT, Head, MESSAGE_LIMIT, Purpose, cost},
    register_thread_local,
};

#[derive(Default)]
struct Recorded(Mutex<Vec<Vec<u8>>>);

impl Transport for Recorded {
    fn send_frame(&self, frame: &Frame<'_>) {
        self.0.lock().push(encoded(frame));
    }
}

struct Fixture {
    session: Session,
    link: Arc<Recorded>,
    shared: Arc<Shared>,
    metrics: PrometheusHandle,
}

impl Fixture {
    fn new() -> Self {
        let recorder = PrometheusBuilder::new().build_recorder();
        let shared = metrics::with_local_recorder(&recorder, || Shared::new("shop", &Shutdown::default()));
        let link = Arc::new(Recorded::default());
        let session = Session::start("peer", link.clone(), shared.clone());
        Self { session, link, shared, metrics: recorder.handle() }
    }

    fn hear(&self, frame: &Frame<'_>) {
        self.session.receive(&encoded(frame));
    }

    fn has_sent(&self, frame: &Frame<'_>) -> bool {
        self.link.0.lock().contains(&encoded(frame))
    }

    fn has_lost(&self, reason: &str, count: usize) -> bool {
        self.metrics
            .render()
            .contains(&format!("losses_total{{cluster=\"shop\",reason=\"{reason}\"}} {count}\n"))
    }

    /// Starts an actor that handles one message for each permit, and exports it.
    async fn export(&self, permits: Arc<Semaphore>) -> ActorCell {
        let actor: ActorCell = Actor::spawn(None, Gated(permits), ()).await.unwrap().0.get_cell();
        self.export_running(&actor);
        actor
    }

    fn export_running(&self, actor: &ActorCell) {
        let group = Group { scope: "exported".into(), name: actor.get_id().to_string() };
        pg::join_scoped(group.scope.clone(), group.name.clone(), vec![actor.clone()]);
        self.shared.exports.review(group);
    }

    /// Announces the actor 7 in `group`, and returns its proxy.
    async fn announce(&self, group: &str) -> ActorCell {
        self.hear(&Frame::Hello { process: self.session.peer.session });
        until(|| self.has_sent(&Frame::Subscribe)).await;
        self.hear(&Frame::Joined {
            actor: 7,
            group: Group { scope: pg::DEFAULT_SCOPE.into(), name: group.into() },
        });
        until(|| !members(group).is_empty()).await;
        members(group).remove(0)
    }
}

fn members(group: &str) -> Vec<ActorCell> {
    pg::get_members(&group.to_owned())
}

async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        sleep(Duration::from_millis(1)).await;
    }
}

struct Gated(Arc<Semaphore>);

impl Actor for Gated {
    type Msg = Vec<u8>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Vec<u8>>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Vec<u8>>, _: Vec<u8>, (): &mut ()) -> Result<(), ActorProcessingErr> {
        self.0.acquire().await?.forget();
        Ok(())
    }
}

/// A thread-local actor that handles one message for each permit.
#[derive(Default)]
struct GatedOnThread;

impl thread_local::ThreadLocalActor for GatedOnThread {
    type Msg = u16;
    type State = Arc<Semaphore>;
    type Arguments = Arc<Semaphore>;

    async fn pre_start(
        &self,
        _: ActorRef<u16>,
        permits: Self::State,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(permits)
    }

    async fn handle(
        &self,
        _: ActorRef<u16>,
        _: u16,
        permits: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        permits.acquire().await?.forget();
        Ok(())
    }
}

fn head(actor: u64, purpose: Purpose, length: usize) -> Head {
    Head { actor, purpose, length, variant_length: 0, metadata_length: None }
}

#[tokio::test(start_paused = true)]
async fn a_message_keeps_its_credit_and_its_room_until_it_is_handled_even_if_the_link_ends() {
    let fixture = Fixture::new();
    let permits = Arc::new(Semaphore::new(0));
    let actor: u64 = fixture.export(permits.clone()).await.get_id().pid();
    let cast = Frame::First { head: head(actor, Purpose::Cast, 2), bytes: b"ab" };
    let credit = Frame::Credit { actor, cost: cost(2) as u64 };
    fixture.hear(&cast);
    sleep(Duration::from_secs(60)).await;
    assert!(fixture.has_sent(&Frame::Received { pieces: 1 }) && !fixture.has_sent(&credit));
    permits.add_permits(1);
    until(|| fixture.has_sent(&credit)).await;

    fixture.hear(&cast);
    fixture.session.end();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(fixture.shared.incoming.in_use(), cost(2));
    permits.add_permits(1);
    until(|| fixture.shared.incoming.in_use() == 0).await;
}

#[tokio::test]
async fn a_thread_local_actor_takes_a_peers_messages_which_keep_their_room_until_they_are_handled() {
    register_thread_local::<GatedOnThread>();
    let fixture = Fixture::new();
    let permits = Arc::new(Semaphore::new(0));
    let spawner = ThreadLocalActorSpawner::new();
    let spawned =
        <GatedOnThread as thread_local::ThreadLocalActor>::spawn(None, permits.clone(), spawner.clone());
    let cell: ActorCell = spawned.await.unwrap().0.get_cell();
    fixture.export_running(&cell);
    let actor: u64 = cell.get_id().pid();
    let cast = Frame::First { head: head(actor, Purpose::Cast, 2), bytes: b"ab" };

    // The actor's messages are only casts, so the call cannot be decoded.
    fixture
        .hear(&Frame::First { head: head(actor, Purpose::Call { call: 9, timeout: None }, 0), bytes: b"" });
    until(|| fixture.has_sent(&Frame::NoReply { call: 9 }) && fixture.shared.incoming.in_use() == 0).await;

    fixture.hear(&cast);
    fixture.hear(&cast);
    permits.add_permits(1);
    until(|| permits.available_permits() == 0).await;
    // This wait is ten times as long as credit is gathered.
    sleep(Duration::from_millis(50)).await;
    assert_eq!(fixture.shared.incoming.in_use(), 2 * cost(2));
    permits.add_permits(1);
    until(|| fixture.has_sent(&Frame::Credit { actor, cost: 2 * cost(2) as u64 })).await;

    fixture.hear(&cast);
    permits.add_permits(1);
    until(|| fixture.shared.incoming.in_use() == 0).await;
    assert_eq!((permits.available_permits(), cell.get_status()), (0, ractor::ActorStatus::Running));
}

#[tokio::test(start_paused = true)]
async fn a_call_to_an_actor_that_is_not_exported_fails_and_is_counted_and_credited() {
    let fixture = Fixture::new();
    let hidden = Actor::spawn(None, Gated(Arc::new(Semaphore::new(1))), ()).await.unwrap().0;
    let actor: u64 = hidden.get_id().pid();
    assert!(fixture.has_lost("stopped", 0));
    fixture
        .hear(&Frame::First { head: head(actor, Purpose::Call { call: 9, timeout: None }, 0), bytes: b"" });
    assert!(fixture.has_sent(&Frame::NoReply { call: 9 }) && fixture.has_lost("stopped", 1));
    assert!(fixture.has_sent(&Frame::Credit { actor, cost: cost(0) as u64 }));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_peer_never_answers_fails_at_its_deadline_and_frees_its_room() {
    let fixture = Fixture::new();
    for timeout in [Some(Duration::from_secs(5)), None] {
        let (port, reply) = oneshot::channel::<Vec<u8>>();
        let port = match timeout {
            Some(timeout) => (port, timeout).into(),
            None => port.into(),
        };
        let began = Instant::now();
        fixture.session.sender.call(7, Content::default(), port);
        assert!(tokio::time::timeout(2 * DEFAULT_TIMEOUT, reply).await.unwrap().is_err());
        assert_eq!(
            (began.elapsed(), fixture.shared.outgoing.in_use()),
            (timeout.unwrap_or(DEFAULT_TIMEOUT), 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_too_large_or_unconfirmed_at_the_end_of_the_link_is_counted() {
    let fixture = Fixture::new();
    let sender: &Arc<Sender> = &fixture.session.sender;
    sender.answer(7, 9, Some(vec![0; MESSAGE_LIMIT + 1]));
    assert!(fixture.has_lost("too_large", 1) && fixture.has_sent(&Frame::NoReply { call: 9 }));

    let (port, mut reply) = oneshot::channel::<Vec<u8>>();
    sender.cast(7, Content::default());
    sender.call(7, Content::default(), port.into());
    fixture.hear(&Frame::Received { pieces: 1 });
    fixture.session.end();
    sender.cast(7, Content::default());
    assert_eq!(reply.try_recv(), Err(oneshot::error::TryRecvError::Closed));
    assert!(fixture.has_lost("unlinked", 2) && fixture.shared.outgoing.in_use() == 0);
}

#[tokio::test]
async fn a_proxy_empties_its_mailbox_while_the_application_holds_its_runtime() {
    let fixture = Fixture::new();
    let proxy: ActorCell = fixture.announce("never awaited").await;
    proxy.send_message(b"ab".to_vec()).unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while !fixture.has_sent(&Frame::First { head: head(7, Purpose::Cast, 2), bytes: b"ab" }) {
        assert!(Instant::now() < deadline, "the proxy did not run");
        std::thread::yield_now();
    }
    fixture.session.end();
}

#[tokio::test]
async fn a_proxy_that_dies_with_a_supervisor_is_replaced_and_its_actor_is_not_killed() {
    let fixture = Fixture::new();
    let is_replaced = |old: &ActorCell| {
        old.get_status() == ractor::ActorStatus::Stopped && members("supervised").len() == 1
    };
    let proxy: ActorCell = fixture.announce("supervised").await;
    proxy.try_get_supervisor().unwrap().kill();
    until(|| is_replaced(&proxy)).await;

    let proxy: ActorCell = members("supervised").remove(0);
    let supervisor: ActorCell = fixture.export(Arc::new(Semaphore::new(0))).await;
    proxy.link(supervisor.clone());
    supervisor.stop(None);
    until(|| is_replaced(&proxy)).await;

    fixture.session.end();
    until(|| members("supervised").is_empty()).await;
    assert!(!fixture.has_sent(&Frame::Kill { actor: 7 }));
}

#[tokio::test]
async fn damaged_frames_cause_no_panic_and_leave_nothing_behind() {
    let mut rng = Rng::with_seed(1);
    let mut handled: usize = 0;
    for _ in 0..100 {
        let fixture = Fixture::new();
        let permits = Arc::new(Semaphore::new(1000));
        let actor: ActorCell = fixture.export(permits.clone()).await;
        for _ in 0..100 {
            fixture.session.receive(&damaged_body(&mut rng, actor.get_id().pid()));
            tokio::task::yield_now().await;
        }
        handled += 1000 - permits.available_permits();
        fixture.session.end();
        actor.kill();
        until(|| fixture.shared.incoming.in_use() + fixture.shared.outgoing.in_use() == 0).await;
    }
    assert!(handled > 10, "only {handled} messages reached an actor");
}
