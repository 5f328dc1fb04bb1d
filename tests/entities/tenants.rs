//! A handler that has several tenants' requests open never makes a call with the wrong tenant's headers.

use futures::future::join_all;
use ractor_kube::{Headers, Reply};

use crate::{clerk::*, *};

/// Collects two requests, and then makes a call for each. The reply is the tenant that the call has carried.
const BATCH: Kind<Way, Option<String>> = Kind::new("batch");

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Way {
    /// Each request is opened when it comes.
    OpenAtOnce,
    /// Both are opened by the second handler.
    OpenTogether,
    /// The second handler answers the first request before it opens its own, and then makes a call.
    AnswerFirst,
    /// Both are opened at once, and each call is made in the scope of its reply's headers.
    Choose,
    /// Each is opened at once, and a task makes its call a second later, in the scope of the current headers.
    Spawn,
}

struct Batch(Cluster);

#[derive(Default)]
struct Held {
    unopened: Vec<Request<Way, Option<String>>>,
    open: Vec<Reply<Option<String>>>,
}

async fn carried_tenant(cluster: &Cluster) -> Option<String> {
    cluster.entity(DESK, "x").call(Relay(vec![])).await.unwrap().unwrap().remove("tenant")
}

impl Actor for Batch {
    type Msg = Request<Way, Option<String>>;
    type State = Held;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<Held, ActorProcessingErr> {
        Ok(Held::default())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        held: &mut Held,
    ) -> Result<(), ActorProcessingErr> {
        let is_kept = request.headers().get("keep").is_some();
        let answers_first = request.headers().get("answer first").is_some() && !held.open.is_empty();
        if answers_first {
            held.open.remove(0).send(None);
            let (_, reply) = request.into_parts();
            reply.send(carried_tenant(&self.0).await);
            return Ok(());
        }
        held.unopened.push(request);
        if is_kept && held.unopened.len() < 2 {
            return Ok(());
        }
        let (ways, replies): (Vec<_>, Vec<_>) = held.unopened.drain(..).map(Request::into_parts).unzip();
        held.open.extend(replies);
        if ways[0] == Way::Spawn {
            let cluster = self.0.clone();
            let reply = held.open.remove(0);
            tokio::spawn(Headers::current().scope(async move {
                sleep(seconds(1)).await;
                reply.send(carried_tenant(&cluster).await);
            }));
        } else if held.open.len() == 2 {
            for reply in std::mem::take(&mut held.open) {
                let tenant = match ways[0] {
                    Way::Choose => reply.headers().scope(carried_tenant(&self.0)).await,
                    _ => carried_tenant(&self.0).await,
                };
                reply.send(tenant);
            }
        }
        Ok(())
    }
}

/// Calls the batch once for each tenant, all at the same time.
async fn carried(cluster: &Cluster, way: Way, tenants: [&str; 2]) -> Vec<Option<String>> {
    let calls = tenants.map(async |tenant| {
        let mut headers = Headers::default().with("tenant", tenant);
        if way == Way::OpenTogether {
            headers = headers.with("keep", "");
        } else if way == Way::AnswerFirst {
            headers = headers.with("answer first", "");
        }
        headers.scope(cluster.entity(BATCH, "b").call(way)).await.unwrap()
    });
    join_all(calls).await
}

async fn member() -> Cluster {
    let builder = Office::default().host("a").entity(BATCH, |it| (Batch(it.cluster().clone()), ()));
    builder.join().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn calls_carry_no_headers_while_requests_with_different_headers_are_open() {
    let cluster = member().await;
    for way in [Way::OpenAtOnce, Way::OpenTogether] {
        assert_eq!(carried(&cluster, way, ["acme", "globex"]).await, [None, None], "{way:?}");
        let acme = Some("acme".to_owned());
        assert_eq!(carried(&cluster, way, ["acme", "acme"]).await, [acme.clone(), acme], "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_may_be_for_a_request_that_its_handler_has_just_answered() {
    let cluster = member().await;
    assert_eq!(carried(&cluster, Way::AnswerFirst, ["acme", "globex"]).await, [None, None]);
    assert_eq!(carried(&cluster, Way::AnswerFirst, ["acme", "acme"]).await, [None, Some("acme".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_or_its_task_can_choose_the_request_that_a_call_is_for() {
    let cluster = member().await;
    for way in [Way::Choose, Way::Spawn] {
        let tenants = ["acme", "globex"];
        assert_eq!(carried(&cluster, way, tenants).await, tenants.map(|it| Some(it.to_owned())), "{way:?}");
    }
}
