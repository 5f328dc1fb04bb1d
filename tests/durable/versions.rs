//! Builds whose types of state differ.

use std::marker::PhantomData;

use ractor::ActorProcessingErr;
use ractor_kube::{Durable, Kind, OldState, Request, Turn};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::*;

/// The message has the fields to set, and the reply is the state.
const PROFILE: Kind<Value, Value> = Kind::new("profile");

#[derive(Default, Serialize, Deserialize)]
struct First {
    name: String,
}

#[derive(Default, Serialize, Deserialize)]
struct WithEmail {
    name: String,
    #[serde(default)]
    email: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Split {
    names: Vec<String>,
}

struct Build<S, const VERSION: u32>(PhantomData<S>);

impl<S: Default + Serialize + DeserializeOwned + Send + 'static, const VERSION: u32> Durable
    for Build<S, VERSION>
{
    type Msg = Request<Value, Value>;
    type State = S;
    const VERSION: u32 = VERSION;

    async fn handle(
        &mut self,
        _: &mut Turn<Self::Msg>,
        request: Self::Msg,
        state: &mut S,
    ) -> Result<(), ActorProcessingErr> {
        let (fields, reply) = request.into_parts();
        let mut all = serde_json::to_value(&*state)?;
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        *state = serde_json::from_value(all.clone())?;
        reply.send(all);
        Ok(())
    }

    fn upgrade(old: OldState) -> Result<S, ActorProcessingErr> {
        let First { name } = old.decode()?;
        Ok(serde_json::from_value(json!({"names": Vec::from_iter(name.split(' '))}))?)
    }
}

/// Runs a build for one call.
async fn call<S, const VERSION: u32>(bank: &Bank, fields: Value) -> Result<Value, CallError>
where
    Build<S, VERSION>: Durable<Msg = Request<Value, Value>>,
{
    let host =
        bank.elsewhere().host_with("a", |it| it.durable(PROFILE, |_| Build::<S, VERSION>(PhantomData))).await;
    let reply = host.cluster.entity(PROFILE, "ann").call(fields).await;
    host.cluster.leave().await.unwrap();
    reply
}

#[tokio::test(start_paused = true)]
async fn a_rollback_keeps_the_fields_of_the_later_build() {
    let bank = Bank::default();
    call::<WithEmail, 1>(&bank, json!({"name": "Ann", "email": "ann@example.com"})).await.unwrap();
    assert_eq!(call::<First, 1>(&bank, json!({"name": "Ann Lee"})).await, Ok(json!({"name": "Ann Lee"})));
    let both = json!({"name": "Ann Lee", "email": "ann@example.com"});
    assert_eq!(call::<WithEmail, 1>(&bank, json!({})).await, Ok(both));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_is_stored_with_the_first_change_and_an_older_build_then_refuses_the_state() {
    let bank = Bank::default();
    call::<First, 1>(&bank, json!({"name": "Ann Lee"})).await.unwrap();
    assert_eq!(call::<Split, 2>(&bank, json!({})).await, Ok(json!({"names": ["Ann", "Lee"]})));
    assert_eq!(call::<First, 1>(&bank, json!({})).await, Ok(json!({"name": "Ann Lee"})));

    call::<Split, 2>(&bank, json!({"names": ["Ann"]})).await.unwrap();
    assert_fails(
        call::<First, 1>(&bank, json!({"name": "x"})).await,
        CallErrorKind::Undecodable,
        "version 2",
    );
    assert_fails(call::<Split, 3>(&bank, json!({})).await, CallErrorKind::Undecodable, "the upgrade failed");
    assert_eq!(call::<Split, 2>(&bank, json!({})).await, Ok(json!({"names": ["Ann"]})));
}

#[tokio::test(start_paused = true)]
async fn state_that_does_not_decode_is_an_error_with_the_identity_and_is_never_replaced() {
    let bank = Bank::default();
    call::<First, 1>(&bank, json!({"name": "Ann"})).await.unwrap();
    let error = call::<Split, 1>(&bank, json!({"names": []})).await.unwrap_err();
    assert!(error.is_safe_to_retry() && error.to_string().contains("\"ann\""), "{error}");
    assert_fails(Err::<(), _>(error), CallErrorKind::Undecodable, "does not fit the state's type");
    let error = call::<bool, 1>(&bank, json!({})).await.unwrap_err();
    assert!(!error.to_string().contains("invalid type"), "serde's words can quote the state: {error}");
    assert_eq!(call::<First, 1>(&bank, json!({})).await, Ok(json!({"name": "Ann"})));
}
