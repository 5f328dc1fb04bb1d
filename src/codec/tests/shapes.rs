//! Particular shapes of types, and the claims that `docs/encoding.md` makes about them.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use bytes::Bytes;
use serde_json::{Value, json, value::RawValue};
use uuid::Uuid;

use super::*;

/// Checks the value by itself, and inside each attribute that makes serde buffer the value.
#[track_caller]
fn assert_unchanged_anywhere<T: Serialize + DeserializeOwned + Debug + Clone>(value: T) {
    assert_unchanged(value.clone());
    assert_unchanged(Adjacent::Full(value.clone()));
    assert_unchanged(Tagged::Full { a: value.clone() });
    assert_unchanged(Either::<bool, _>::Second(Field { a: value.clone() }));
    assert_unchanged(Flat { inner: Some(Field { a: value }) });
}

#[track_caller]
fn assert_like_json<R: DeserializeOwned + Debug>(value: impl Serialize) {
    let expected: R = serde_json::from_str(&serde_json::to_string(&value).unwrap()).unwrap();
    assert_eq!(convert::<R>(&value).map(|read| format!("{read:?}")), Ok(format!("{expected:?}")));
}

fn raw(text: &str) -> Box<RawValue> {
    RawValue::from_string(text.into()).unwrap()
}

#[test]
fn what_json_loses_arrives_unchanged() {
    assert_unchanged_anywhere((Some(None::<u8>), Some(()), Some(Value::Null), Some(Some(None::<()>))));
    assert_unchanged_anywhere((f64::NAN, f32::NAN, f64::INFINITY, f32::NEG_INFINITY, -0.0_f64, -0.0_f32));
    assert_unchanged_anywhere(BTreeMap::from([((1_u8, 2_u8), 'a'), ((3, 4), 'b')]));
    assert_unchanged_anywhere(BTreeMap::from([(None, 1), (Some(None), 2), (Some(Some(u64::MAX)), 3)]));
    assert_unchanged((u128::MAX, i128::MIN, 1_u128, -1_i128));
    assert_unchanged(Flat { inner: BTreeMap::from([(1_u32, true)]) });
    let nan: f64 = f64::from_bits(0xfff8_0000_0000_1234);
    assert_eq!(convert(&nan).map(f64::to_bits), Ok(nan.to_bits()));
    // The shortest decimal form of this float converts to its neighbour, if it is read as an `f64` first.
    assert_unchanged_anywhere(7.038531e-26_f32);
}

#[test]
fn types_that_ask_whether_the_format_is_readable_arrive_from_serdes_buffer() {
    let address: SocketAddr = "[::1]:80".parse().unwrap();
    assert_unchanged_anywhere((address, IpAddr::from([10, 0, 0, 1]), Uuid::nil(), Uuid::max()));
}

#[test]
fn bytes_are_not_taken_for_a_text_or_a_uuid() {
    assert_unchanged(Either::<String, _>::Second(Bytes::from_static(b"text")));
    assert_unchanged(Either::<Uuid, _>::Second(vec![0_u8; 16]));
    assert_unchanged_anywhere((vec![Some(1_u8)], vec![Some(1_u8), None], [7_u8; 3], Bytes::new()));
    for byte in [b'a', 0xff] {
        assert_unchanged(Either::<String, _>::Second(Bytes::from(vec![byte; 1024])));
        assert_unchanged_anywhere(Bytes::from(vec![byte; 1024]));
        assert_unchanged_anywhere(vec![byte; 1024]);
        assert_like_json::<Value>(vec![byte; 1024]);
    }
    assert_refused(convert::<String>(&b"text".to_vec()), "invalid type: sequence, expected a string");
}

#[test]
fn a_raw_value_keeps_its_text() {
    let text: &str = r#"{ "b": 1.000000000000000000001, "a": [1e999] }"#;
    assert_unchanged((raw(text), vec![Some(raw("null")), None], Adjacent::Full(raw(text))));
    assert_like_json::<Field<(u8, f32, Value)>>(Field { a: raw("[1, 0.1, {}]") });
    assert_like_json::<Box<RawValue>>((BTreeMap::from([(1, raw("[ 1 ]"))]), 0.1_f32, "\n", u128::MAX));
    assert_refused(convert::<Box<RawValue>>(&BTreeMap::from([((1, 1), 1)])), "no form in JSON");
}

/// With `arbitrary_precision`, serde_json writes every `Number` like this.
#[test]
fn a_number_of_arbitrary_precision_is_a_number() {
    #[derive(Serialize)]
    #[serde(rename = "$serde_json::private::Number")]
    struct Number {
        #[serde(rename = "$serde_json::private::Number")]
        digits: &'static str,
    }
    assert_eq!(convert(&Number { digits: "7" }), Ok(7_u8));
    assert_eq!(convert(&Number { digits: "0.5" }), Ok(json!(0.5)));
    assert_eq!(convert(&Number { digits: "18446744073709551616" }), Ok(1_u128 << 64));
    let precise: Value =
        serde_json::from_str("[0.1234567890123456789012345, 123456789012345678901234]").unwrap();
    assert_unchanged_anywhere(precise);
}

#[test]
fn texts_and_bytes_can_be_borrowed() {
    let bytes: Vec<u8> = encode(&("a\"b", Bytes::from_static(b"c"))).unwrap();
    assert_eq!(decode::<(&str, &[u8])>(&bytes), Ok(("a\"b", &b"c"[..])));
}

#[test]
fn changes_of_type_give_what_json_gives() {
    assert_like_json::<String>(Uuid::nil());
    assert_like_json::<Uuid>(Uuid::max().to_string());
    assert_like_json::<(f64, f32, f64, u8)>((0.1_f32, 0.1_f64, 7_u8, 7_i128));
    assert_like_json::<Tagged<f64>>(Tagged::Full { a: 0.1_f32 });
    assert_like_json::<Tagged<u8>>(Tagged::Full { a: 7_u128 });
    assert_like_json::<(Vec<u16>, Bytes, Vec<u8>)>((vec![1_u8], vec![1_u16], Bytes::from_static(b"a")));
    assert_like_json::<Tagged<BTreeMap<String, u8>>>(Tagged::Full { a: BTreeMap::from([(1, 2)]) });
    assert_like_json::<BTreeMap<bool, BTreeMap<i8, u8>>>(json!({"true": {"-1": 2}}));
    assert_like_json::<(Option<u8>, (), Option<u8>)>((Some(None::<u8>), Some(()), Some(Value::Null)));
    assert_like_json::<Value>((Bytes::from_static(b"a"), 1_u128 << 64, Ok::<u8, ()>(1), Some(())));
    assert_like_json::<Adjacent<u8>>(json!({"a": 1, "type": "Full"}));
}

#[test]
fn an_integer_is_not_taken_for_the_index_of_a_field_or_a_variant() {
    assert_refused(convert::<Field<u8>>(&BTreeMap::from([(0, 1)])), "expected field identifier");
    assert_refused(convert::<Tagged<Field<u8>>>(&Tagged::Full { a: BTreeMap::from([(0, 1)]) }), "identifier");
    assert_refused(convert::<Tagged<u8>>(&json!({"type": 0})), "expected variant identifier");
    assert_refused(convert::<Tagged<u8>>(&[0_u8]), "expected variant identifier");
}

#[test]
fn a_field_that_adds_its_own_some_arrives_unchanged_beside_a_field_that_does_not() {
    for a in [None, Some(None), Some(Some(1_u8))] {
        assert_unchanged_anywhere((Patch { a }, Field { a: Some(None::<u8>) }, BTreeMap::from([(1, 2)])));
        assert_unchanged(Either::<_, Value>::First(Patch { a }));
    }
    assert_unchanged_anywhere((Patch { a: Some(()) }, Patch { a: Some(Value::Null) }));
    assert_unchanged((Patch { a: Some(None::<Value>) }, Some(Value::Null), Patch { a: Some(None::<()>) }));
    assert_unchanged((Patch { a: Some(None::<Box<RawValue>>) }, Patch { a: Some(raw("null")) }));
}

#[test]
fn an_untagged_unit_variant_does_not_take_a_some() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Update {
        Nothing,
        Nested(Option<Option<u8>>),
    }
    assert_unchanged([Update::Nothing, Update::Nested(Some(None))]);
}

#[test]
fn many_fields_that_add_their_own_some_take_few_readings() {
    thread_local!(static READINGS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

    #[derive(Clone, Debug, Serialize)]
    struct Counted;

    impl<'de> Deserialize<'de> for Counted {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            READINGS.set(READINGS.get() + 1);
            <()>::deserialize(from).map(|()| Self)
        }
    }

    let row = (Patch { a: Some(None::<u8>) }, BTreeMap::from([("b".to_owned(), Some(None::<u8>))]));
    assert_unchanged((Counted, Field { a: Some(()) }));
    assert_eq!(READINGS.take(), 1);
    assert_unchanged((Counted, vec![row.clone(); 1000]));
    assert_eq!(READINGS.take(), 7);
    assert_unchanged((Counted, Tagged::Full { a: vec![row; 1000] }));
    assert_eq!(READINGS.take(), 7);
}

#[test]
fn shapes_that_serde_cannot_read_back_are_errors() {
    fn round_trip<T: Serialize + DeserializeOwned>(value: T) -> Result<T, Error> {
        convert(&value)
    }
    assert_refused(round_trip(Tagged::Full { a: 1_u128 }), "128-bit integer inside `tag`");
    assert_refused(round_trip(Tagged::Full { a: i128::MIN }), "128-bit integer inside `tag`");
    assert_refused(round_trip(Either::<u128, u64>::First(1)), "128-bit integer inside `tag`");
    assert_refused(round_trip(Either::<u128, f64>::First(u128::MAX)), "128-bit integer inside `tag`");
    assert_refused(round_trip(Flat { inner: Some(Field { a: 1_u128 }) }), "128-bit integer inside `tag`");
    assert_refused(round_trip(Tagged::Full { a: raw("1") }), "`RawValue` inside `tag`");
    let after_a_refusal = (Patch { a: Some(None::<u8>) }, Tagged::Full { a: Some(raw("null")) });
    assert_refused(round_trip(after_a_refusal), "`RawValue` inside `tag`");
    assert_refused(round_trip(Either::<_, Value>::First(raw("[1]"))), "`RawValue` inside `tag`");
    assert_refused(round_trip(Flat { inner: Some(Field { a: raw("1") }) }), "`RawValue` inside `tag`");
    assert_refused(round_trip(Flat { inner: BTreeMap::from([((1, 2), 3)]) }), "expected field identifier");
    let twice_buffered = Tagged::Full { a: Flat { inner: BTreeMap::from([(1, 2)]) } };
    assert_refused(round_trip(twice_buffered), "expected field identifier");
    let nulls: BTreeMap<String, Option<()>> = (0..200).map(|key| (key.to_string(), Some(()))).collect();
    assert_refused(round_trip(Tagged::Full { a: (Patch { a: Some(None::<u8>) }, nulls) }), "over 128 fields");
}

/// Two values of each of these types give the format the same calls, or the type takes the same input for both.
#[test]
fn the_shapes_that_no_format_can_tell_apart_are_those_in_the_docs() {
    assert_eq!(convert(&Either::<u8, u16>::Second(1)), Ok(Either::<u8, u16>::First(1)));
    let nothing: Flat<Option<Patch<u8>>> = Flat { inner: None };
    assert_eq!(convert(&nothing), Ok(Flat { inner: Some(Patch::<u8> { a: None }) }));
    let cleared = Flat { inner: Patch { a: Some(None::<Value>) } };
    assert_eq!(convert(&cleared), Ok(Flat { inner: Patch { a: Some(Some(Value::Null)) } }));
}
