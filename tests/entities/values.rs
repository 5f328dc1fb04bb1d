//! Values arrive unchanged, and with the same result on the owner and across a link.

use std::{fmt::Debug, marker::PhantomData, net::IpAddr};

use ractor_kube::{CallError, CallErrorKind};
use serde::{Deserializer, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use uuid::Uuid;

use crate::*;

trait Payload: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> Payload for T {}

/// Replies with the debug text of the message that it got, and with the message itself.
struct Mirror<T>(PhantomData<T>);

impl<T: Payload> Actor for Mirror<T> {
    type Msg = Request<T, (String, T)>;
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
        let (message, reply) = request.into_parts();
        reply.send((format!("{message:?}"), message));
        Ok(())
    }
}

/// Calls a mirror whose type is `Hosted`, from its owner and then from another member.
async fn reflect<Sent: Payload, Hosted: Payload>(value: &Sent) -> [Result<(String, Sent), CallError>; 2] {
    let kubernetes = Kubernetes::default();
    let member =
        |pod: &str| Cluster::builder("shop").local(&kubernetes.add_pod(pod)).mesh("a secret for the tests");
    let hosted: Kind<Hosted, (String, Hosted)> = Kind::new("mirror");
    let owner: Cluster = member("owner").entity(hosted, |_| (Mirror(PhantomData), ())).join().await.unwrap();
    let other: Cluster = member("other").join().await.unwrap();
    let called: Kind<Sent, (String, Sent)> = Kind::new("mirror");
    [owner.entity(called, "x").call(value.clone()).await, other.entity(called, "x").call(value.clone()).await]
}

/// Checks that the host sees `sent` as `expected`, and that the caller gets `sent` back.
async fn assert_arrives_as<Sent: Payload, Hosted: Payload>(sent: Sent, expected: Hosted) {
    for outcome in reflect::<Sent, Hosted>(&sent).await {
        let (seen, returned) = outcome.unwrap();
        assert_eq!(seen, format!("{expected:?}"));
        assert_eq!(format!("{returned:?}"), format!("{sent:?}"));
    }
}

async fn assert_unchanged<T: Payload>(value: T) {
    assert_arrives_as(value.clone(), value).await;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged<T> {
    Value { value: T },
}

#[tokio::test(start_paused = true)]
async fn a_null_inside_a_some_arrives_unchanged() {
    fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
        Option::deserialize(from).map(Some)
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Patch {
        name: Option<Option<String>>,
        touched: Option<()>,
        extra: Option<Value>,
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
        age: Option<Option<u8>>,
    }

    let cleared = Patch { name: Some(None), touched: Some(()), extra: Some(Value::Null), age: Some(None) };
    let untouched = Patch { name: None, touched: None, extra: None, age: None };
    assert_unchanged((cleared.clone(), untouched, Tagged::Value { value: cleared })).await;
}

#[tokio::test(start_paused = true)]
async fn addresses_uuids_and_raw_values_arrive_inside_any_attribute() {
    type Identifiers = (IpAddr, Uuid);

    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u64),
        Identifiers(Identifiers),
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Everything {
        tagged: Tagged<Identifiers>,
        untagged: Untagged,
        raw: Box<RawValue>,
        #[serde(flatten)]
        rest: BTreeMap<String, Identifiers>,
    }

    let identifiers: Identifiers = ([10, 0, 0, 1].into(), Uuid::from_u128(7));
    assert_unchanged(Everything {
        tagged: Tagged::Value { value: identifiers },
        untagged: Untagged::Identifiers(identifiers),
        raw: RawValue::from_string(r#"{ "price": 1.10 }"#.into()).unwrap(),
        rest: [("flattened".to_owned(), identifiers)].into(),
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn numbers_and_keys_that_json_lacks_arrive_unchanged() {
    assert_unchanged((f64::NAN, f32::NEG_INFINITY, -0.0, u128::MAX, BTreeMap::from([((1, 2), 3)]))).await;
}

#[tokio::test(start_paused = true)]
async fn a_type_can_change_as_it_can_in_json() {
    let id = Uuid::from_u128(7);
    let old = (Uuid::nil(), id.to_string(), 0.1_f32, BTreeMap::from([(1, vec![2_u8])]), 'a');
    let nil: String = "00000000-0000-0000-0000-000000000000".into();
    assert_arrives_as(old, (nil, id, 0.1_f64, json!({"1": [2]}), Some("a".to_owned()))).await;
}

#[tokio::test(start_paused = true)]
async fn a_value_that_serde_cannot_read_back_fails_on_every_member() {
    for outcome in reflect::<_, Tagged<u128>>(&Tagged::Value { value: 1_u128 }).await {
        let error: CallError = outcome.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::Undecodable);
        assert!(error.to_string().contains("128-bit integer inside `tag`"), "{error}");
    }
}
