//! The bytes of each form in `docs/encoding.md`. Users' databases hold such bytes, so never change a vector.

use std::{collections::BTreeMap, net::IpAddr};

use bytes::Bytes;
use serde_json::{Value, value::RawValue};

use super::*;

#[track_caller]
fn assert_vector<T: Serialize + DeserializeOwned + Debug>(value: T, bytes: &[u8]) {
    assert_eq!(encode(&value).unwrap().escape_ascii().to_string(), bytes.escape_ascii().to_string());
    assert_eq!(format!("{:?}", decode::<T>(bytes).unwrap()), format!("{value:?}"));
}

#[test]
fn numbers_match_their_version_1_vectors() {
    assert_vector(0_u8, b"\x18\x00");
    assert_vector(23_u16, b"\x17");
    assert_vector(24_i8, b"\x18\x18");
    assert_vector(256_u32, b"\x19\x01\x00");
    assert_vector(65_536_i64, b"\x1a\x00\x01\x00\x00");
    assert_vector(1_u64 << 32, b"\x1b\x00\x00\x00\x01\x00\x00\x00\x00");
    assert_vector(-1_i8, b"\x20");
    assert_vector(-257_i16, b"\x39\x01\x00");
    assert_vector(i64::MIN, b"\x3b\x7f\xff\xff\xff\xff\xff\xff\xff");
    assert_vector(258_u128, b"\xc2\x50\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x02");
    assert_vector(258_i128, b"\xc2\x50\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x02");
    assert_vector(-259_i128, b"\xc3\x50\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x02");
    assert_vector(1.5_f32, b"\xfa\x3f\xc0\x00\x00");
    assert_vector(-0.0_f64, b"\xfb\x80\0\0\0\0\0\0\0");
    assert_vector(f64::INFINITY, b"\xfb\x7f\xf0\0\0\0\0\0\0");
}

#[test]
fn nulls_and_booleans_match_their_version_1_vectors() {
    assert_vector((false, true), b"\x9f\xf4\xf5\xff");
    assert_vector(None::<u16>, b"\xf6");
    assert_vector((), b"\xf7");
    assert_vector(Some(Some(1_u16)), b"\x01");
    assert_vector(Some(None::<u16>), b"\xd9\xee\x48\xf6");
    assert_vector(Some(Some(Value::Null)), b"\xd9\xee\x48\xd9\xee\x48\xf7");
}

#[test]
fn texts_and_bytes_match_their_version_1_vectors() {
    assert_vector('é', b"\x62\xc3\xa9");
    assert_vector("a".repeat(24), b"\x78\x18aaaaaaaaaaaaaaaaaaaaaaaa");
    assert_vector(IpAddr::from([10, 0, 0, 1]), b"\x6810.0.0.1");
    assert_vector(Bytes::from_static(b"\x00\xff"), b"\x42\x00\xff");
    assert_vector(vec![0_u8, 255], b"\x42\x00\xff");
    assert_vector(vec![24_u16, 255], b"\x42\x18\xff");
    assert_vector(Bytes::new(), b"\x40");
    assert_vector(RawValue::from_string("[ 1 ]".into()).unwrap(), b"\xd9\x01\x06\x45[ 1 ]");
    assert_vector(RawValue::from_string("null".into()).ok(), b"\xd9\xee\x48\xd9\x01\x06\x44null");
}

#[test]
fn collections_and_variants_match_their_version_1_vectors() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Cents(i64);

    #[derive(Debug, Serialize, Deserialize)]
    enum Message {
        Get,
        Add(Cents),
        Move(i8, i8),
        Set { to: Cents },
    }

    assert_vector(Vec::<u8>::new(), b"\x9f\xff");
    assert_vector(vec![1_u16, 256], b"\x9f\x01\x19\x01\x00\xff");
    assert_vector(BTreeMap::from([(1, 'a'), (2, 'b')]), b"\xbf\x01\x61a\x02\x61b\xff");
    assert_vector(Message::Get, b"\x63Get");
    assert_vector(Message::Add(Cents(7)), b"\xa1\x63Add\x07");
    assert_vector(Message::Move(1, -1), b"\xa1\x64Move\x9f\x01\x20\xff");
    assert_vector(Message::Set { to: Cents(7) }, b"\xa1\x63Set\xbf\x62to\x07\xff");
    assert_vector(Tagged::Full { a: 7 }, b"\xbf\x64type\x64Full\x61a\x07\xff");
}

#[test]
fn only_a_variant_splits_into_a_name_and_its_content() {
    assert_eq!(split_variant(b"\xa1\x63Add\x07"), Some(("Add", &b"\x07"[..])));
    for other in [&b""[..], b"\xa1", b"\xa1\x63Ad", b"\xa1\x01\x07", b"\x63Add", b"\xbf\x63Add\x07\xff"] {
        assert_eq!(split_variant(other), None);
    }
}
