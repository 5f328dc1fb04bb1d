//! Decodes the same bytes as several types. Whatever decodes must arrive unchanged when it is sent on.
//!
//! The codec is private to the crate and imports nothing from it, so it is compiled in from its source.
#![no_main]

#[path = "../../src/codec/mod.rs"]
#[expect(dead_code, unused_imports, reason = "only durable entities keep unknown fields")]
mod codec;

use std::{collections::BTreeMap, fmt::Debug, net::IpAddr};

use bytes::Bytes;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

/// Short names let the fuzzer find each variant.
#[derive(Debug, Serialize, Deserialize)]
enum Message {
    U,
    N(u8, i64, u128, i128, f32, f64),
    T(char, String, Bytes, Vec<Option<u8>>),
    O(Option<Option<Option<()>>>),
    K(BTreeMap<i64, bool>, BTreeMap<(u8, Option<bool>), char>),
    R(Option<Box<RawValue>>),
    L(Vec<Message>),
    P(Patch),
    B(Buffered),
}

#[derive(Debug, Serialize, Deserialize)]
struct Patch {
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_some")]
    a: Option<Option<u8>>,
    b: Option<Option<u8>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "t")]
enum Buffered {
    F {
        #[serde(flatten)]
        patch: Patch,
    },
    V {
        v: Vec<Untagged>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Address(IpAddr),
    Float(f32),
    Map(BTreeMap<u8, Bytes>),
}

fn deserialize_some<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
    Option::deserialize(from).map(Some)
}

fn check<T: Serialize + DeserializeOwned + Debug>(bytes: &[u8]) {
    let value: T = match codec::decode(bytes) {
        Ok(value) => value,
        Err(error) => {
            let cause: String = error.to_string();
            assert!(cause.chars().count() < 250 && !cause.contains(char::is_control));
            return;
        }
    };
    let encoded: Vec<u8> = match codec::encode(&value) {
        Ok(encoded) => encoded,
        // Bytes and JSON texts hold levels that the input's depth does not count.
        Err(error) => return assert!(error.to_string().contains("depth limit"), "{error}"),
    };
    assert_eq!(format!("{:?}", codec::decode::<T>(&encoded).unwrap()), format!("{value:?}"));
    assert_eq!(codec::encode_within(&value, encoded.len() - 1), Err(codec::Error::TooLarge));
    codec::decode::<IgnoredAny>(&encoded).unwrap();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check::<Message>(bytes);
    check::<Buffered>(bytes);
    check::<Value>(bytes);
    check::<Box<RawValue>>(bytes);
    if let Some((_, content)) = codec::split_variant(bytes)
        && codec::decode::<IgnoredAny>(bytes).is_ok()
    {
        codec::decode::<IgnoredAny>(content).unwrap();
    }
});
