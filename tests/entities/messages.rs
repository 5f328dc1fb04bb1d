//! Several messages to a kind, and what happens when its members are of different builds.

use ractor_kube::{CallError, CallErrorKind::*, PerMessage};

use crate::{clerk::*, *};

#[derive(Clone, Serialize, Deserialize)]
struct Audit {}

ractor_kube::messages! {
    /// The next build's, with one more message, in another order, and with `Task` renamed.
    enum Newer {
        Audit(Audit) -> u64,
        Chore(Task) -> String as "Task",
    }
}

/// An actor that keeps the shared enum inside a type of its own.
struct Auditor;
struct Own(Newer);

impl ractor::Message for Own {}

impl From<Request<Newer, PerMessage>> for Own {
    fn from(request: Request<Newer, PerMessage>) -> Self {
        Self(request.into())
    }
}

impl Actor for Auditor {
    type Msg = Own;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Own>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Own>,
        Own(message): Own,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Newer::Audit(request) => request.respond(|Audit {}| 7),
            Newer::Chore(request) => request.respond_async(async |_| "newer".into()).await,
        }
        Ok(())
    }
}

const fn newer(kind: ClerkKind) -> Kind<Newer, PerMessage> {
    Kind::new(kind.name())
}

#[tokio::test(start_paused = true)]
async fn each_message_has_its_own_reply_from_an_entity_a_worker_and_a_singleton() {
    let office = Office::default();
    let chief = office.clerk("a");
    let host = office.host("a").callable_singleton(CHIEF, move |term| chief(term.cluster(), "chief"));
    for member in &join([host, office.front("web")]).await {
        for actor in [member.entity(DESK, "x"), member.worker(POOL), member.singleton(CHIEF)] {
            assert_eq!(actor.call(Task(0, 1)).await.unwrap(), "a");
            assert_eq!(actor.call(Relay(vec![])).await.unwrap(), Ok(Pairs::new()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_an_older_host_does_not_know_has_its_own_error() {
    let office = Office::default();
    let [_old, web] = join([office.host("old"), office.front("web")]).await;
    let desk = web.entity(newer(DESK), "x");
    let error = desk.call(Audit {}).await.unwrap_err();
    assert!(!error.may_have_been_delivered() && !office.book().starts.contains_key("x"));
    assert_fails(Err::<(), _>(error), UnknownMessage, "does not know the message `Audit`");
    assert_fails(desk.cast(Audit {}).await, UnknownMessage, "old (");
    assert_fails(web.worker(newer(POOL)).call(Audit {}).await, UnknownMessage, "Audit");
    assert_fails(web.hosts(newer(DESK)).cast_to_active(Audit {}).await.remove(0).1, UnknownMessage, "Audit");
    assert_eq!(desk.call(Task(0, 1)).await.unwrap(), "old");

    let _new = join([office.front("new").workers(newer(POOL), 1, |_| (Auditor, ()))]).await;
    let new_host = web.topology().members().find(|member| member.pod() == "new").unwrap().id().to_owned();
    assert_eq!(web.worker_on(POOL, new_host).call(Task(0, 1)).await.unwrap(), "newer", "under its old name");
    for _ in 0..20 {
        assert_eq!(
            web.worker(newer(POOL)).call(Audit {}).await.unwrap(),
            7,
            "a job finds the host that knows it"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_is_sent_as_the_variant_of_an_enum_would_be() {
    #[derive(Serialize)]
    enum Plain {
        Task(u64, u64),
    }
    let office = Office::default();
    let [_a, web] = join([office.host("a"), office.front("web")]).await;
    assert_eq!(
        web.entity(Kind::<Plain, String>::new("desk"), "x").call(Plain::Task(0, 1)).await.unwrap(),
        "a"
    );
    let nameless = web.entity(Kind::<u64, String>::new("desk"), "x").call(1).await;
    assert_fails(nameless, Undecodable, "it has no name, and the kind has several messages");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_casts_moves_with_its_names_and_what_the_heir_cannot_read_is_a_dead_letter() {
    let office = Office::default();
    let [a, _b] = office.hosts(["a", "b"]).await;
    let [x] = desks(&a);
    for number in 0..5 {
        a.entity(DESK, &x).cast(Task(500, number)).await.unwrap();
    }
    a.leave().await.unwrap();
    sleep(seconds(5)).await;
    assert_eq!(office.numbers(), [0, 1, 2, 3, 4]);
    assert_eq!(office.book().notes[4].pod, "b");

    let office = Office::default();
    let [a, _b] = join([office.host("a"), office.front("b").entity(newer(DESK), |_| (Auditor, ()))]).await;
    let desk = a.entity(DESK, &desks::<1>(&a)[0]);
    desk.cast(Task(500, 0)).await.unwrap();
    desk.cast(Task(0, 1)).await.unwrap();
    desk.cast(Fail).await.unwrap();
    a.leave().await.unwrap();
    assert_eq!(office.book().dead_letters, [None]);
}

#[tokio::test(start_paused = true)]
async fn an_entity_passes_on_the_error_of_its_own_call() {
    let office = Office::default();
    let [_a, web] = join([office.host("a"), office.front("web")]).await;
    let passed_on = web.entity(DESK, "x").call(relay(&[(POOL, "nobody")])).await.unwrap();
    assert_eq!(passed_on, web.worker_on(POOL, "nobody").call(Relay(vec![])).await.flatten());
    assert_fails(passed_on, NoHost, "no member has the id \"nobody\"");
}

#[tokio::test(start_paused = true)]
async fn an_error_names_its_target_and_says_whether_a_retry_is_safe_even_when_it_is_passed_on() {
    let office = Office::default();
    let [_a, web] = join([office.host("a"), office.front("web")]).await;
    let facts = |error: CallError| {
        (error.actor_kind().map(String::from), error.identity().map(String::from), error.is_safe_to_retry())
    };
    let handled = web.entity(DESK, "x\n").call(Fail).await.unwrap_err();
    assert_eq!(facts(handled), (Some("desk".into()), Some("x\n".into()), false));
    let cycle = web.entity(DESK, "x").call(relay(&[(DESK, "x")])).await.unwrap().unwrap_err();
    assert_eq!(facts(cycle), (Some("desk".into()), Some("x".into()), true));
    let no_host = web.worker_on(POOL, "nobody").call(Fail).await.unwrap_err();
    assert_eq!(facts(no_host), (Some("pool".into()), None, true));
}

#[test]
fn a_call_errors_target_matches_its_version_1_vector() {
    let vector = r#"{"kind":"cycle","delivered":false,"message":"why","actor_kind":"cart","identity":"ada"}"#;
    let error: CallError = serde_json::from_str(vector).unwrap();
    assert_eq!((error.actor_kind(), error.identity()), (Some("cart"), Some("ada")));
    assert_eq!(serde_json::to_string(&error).unwrap(), vector);
}

#[test]
fn a_call_error_matches_its_version_1_vector() {
    for (name, kind) in [("unknown_message", UnknownMessage), ("cycle", Cycle), ("unsupported", Unsupported)]
    {
        let vector = format!(r#"{{"kind":"{name}","delivered":false,"message":"why"}}"#);
        let error: CallError = serde_json::from_str(&vector).unwrap();
        assert_eq!((error.kind(), serde_json::to_string(&error).unwrap()), (kind, vector));
    }
    let later: CallError =
        serde_json::from_str(r#"{"kind":"new","delivered":false,"message":"why"}"#).unwrap();
    assert_eq!(
        (later.kind(), later.may_have_been_delivered(), later.to_string()),
        (OutcomeUnknown, false, "why".into())
    );
}

/// Programs rely on the inference of these types, and leave them out.
#[tokio::test(start_paused = true)]
async fn the_types_of_a_plain_kind_are_still_inferred() {
    let kubernetes = Kubernetes::new();
    let journal = Journal::default();
    let builder = Cluster::builder("shop").local(&kubernetes.add_pod("a")).mesh("secret");
    let builder = builder.entity(Kind::new("probe"), move |_| (Probe::singleton(&journal, "x", "a"), ()));
    let a = builder.join().await.unwrap();
    let reply: String = a.entity(Kind::new("probe"), "x").call(Order::Note(1)).await.unwrap();
    assert_eq!(reply, "a");
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_handler_ran_succeeds_even_if_the_request_stayed_unopened() {
    let office = Office::default();
    let [a, web] = join([office.host("a"), office.front("web")]).await;
    for address in [a.entity(DESK, "x"), web.entity(DESK, "x"), web.worker(POOL)] {
        assert_eq!(address.call(Ring).await, Ok(()));
    }
    assert_eq!(office.numbers(), [0; 3]);
}
