//! Depth, length, and input that no writer would produce.

use std::{cell::Cell, collections::BTreeMap};

use bytes::Bytes;
use serde::{Serializer, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::*;

#[derive(Debug, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Newtype(Box<Tree>),
    Tuple(Box<Tree>, u8),
    Struct { a: Option<Box<Tree>> },
    Wrapped { a: Option<Option<Option<Option<Box<Tree>>>>> },
    Map(BTreeMap<u8, Tree>),
}

#[derive(Debug, Serialize, Deserialize)]
struct Chain(Option<Box<Chain>>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
struct Options(Option<Box<Options>>);

#[derive(Debug, Serialize, Deserialize)]
struct TaggedTree(Tagged<Box<TaggedTree>>);

#[derive(Debug, Serialize, Deserialize)]
struct UntaggedTree(Either<u8, Flat<Field<Box<UntaggedTree>>>>);

/// Runs a test with the stack of a task.
fn on_small_stack(test: fn()) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

/// Checks that `levels` levels around a leaf arrive, and that one more level is refused when it is written.
#[track_caller]
fn assert_deepest<T: Serialize + DeserializeOwned>(levels: usize, leaf: T, wrap: fn(T) -> T) {
    let deepest: T = (0..levels).fold(leaf, |inner, _| wrap(inner));
    let bytes: Vec<u8> = encode(&deepest).unwrap();
    assert_eq!(encode(&decode::<T>(&bytes).unwrap()).as_ref(), Ok(&bytes));
    decode::<Value>(&bytes).unwrap();
    decode::<Box<RawValue>>(&bytes).unwrap();
    decode::<IgnoredAny>(&bytes).unwrap();
    decode::<Either<T, ()>>(&bytes).unwrap();
    assert_refused(encode(&wrap(deepest)), "depth limit exceeded");
}

#[test]
fn whatever_is_shallow_enough_to_encode_can_be_decoded() {
    on_small_stack(|| {
        assert_deepest(128, Tree::Leaf, |tree| Tree::Newtype(tree.into()));
        assert_deepest(128, Tree::Leaf, |tree| Tree::Tuple(tree.into(), 0));
        assert_deepest(128, Tree::Leaf, |tree| Tree::Struct { a: Some(tree.into()) });
        assert_deepest(128, Tree::Leaf, |tree| Tree::Map([(0, tree)].into()));
        assert_deepest(128, Value::Null, |value| vec![value].into());
        assert_deepest(127, TaggedTree(Tagged::Empty), |tree| TaggedTree(Tagged::Full { a: tree.into() }));
        assert_deepest(128, UntaggedTree(Either::First(0)), |tree| {
            UntaggedTree(Either::Second(Flat { inner: Field { a: tree.into() } }))
        });
        assert_deepest(255, Chain(None), |chain| Chain(Some(chain.into())));
        assert_deepest(512, Options(None), |options| Options(Some(options.into())));
        assert_deepest(128, Tree::Leaf, |tree| Tree::Wrapped { a: Some(Some(Some(Some(tree.into())))) });
    });
}

#[test]
fn input_of_any_shape_is_refused_past_the_limit() {
    on_small_stack(|| {
        let levels: [&[u8]; 6] =
            [b"\x9f", b"\xbf", b"\xbf\x61a", b"\xa1\x67Newtype", b"\xa1\x66Struct\xbf\x61a", &format::SOME];
        for level in levels {
            let bytes: Vec<u8> = level.repeat(100_000);
            assert!(decode::<Tree>(&bytes).is_err() && decode::<Chain>(&bytes).is_err());
            assert!(decode::<Value>(&bytes).is_err() && decode::<Box<RawValue>>(&bytes).is_err());
            assert!(decode::<IgnoredAny>(&bytes).is_err() && decode::<UntaggedTree>(&bytes).is_err());
        }
        assert_refused(decode::<IgnoredAny>(&[0x9f; 129]), "over 128 levels of structs, maps and sequences");
        assert_refused(decode::<Tree>(&b"\xa1\x67Newtype".repeat(129)), "over 128 levels of enums");
        // These types take no byte for a level.
        assert_refused(decode::<Chain>(b"\x01"), "depth limit exceeded");
        assert_refused(decode::<Vec<Options>>(b"\x41\x01"), "depth limit exceeded");
    });
}

#[test]
fn a_type_that_needs_much_stack_for_each_level_is_refused_in_time() {
    #[derive(Debug)]
    struct Heavy;

    impl Serialize for Heavy {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            let mut frame = [0_u8; 32 << 10];
            let result = [Self].serialize(to);
            std::hint::black_box(&mut frame);
            result
        }
    }

    impl<'de> Deserialize<'de> for Heavy {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            let mut frame = [0_u8; 32 << 10];
            let result = Vec::<Self>::deserialize(from).map(|_| Self);
            std::hint::black_box(&mut frame);
            result
        }
    }

    on_small_stack(|| {
        assert_refused(encode(&Heavy), "1 MiB of stack");
        assert_refused(decode::<Heavy>(&[0x9f; 128]), "1 MiB of stack");
    });
}

#[test]
fn a_length_in_the_input_allocates_nothing() {
    for head in [&b"\x5b"[..], b"\x7b", b"\x9b", b"\xbb", b"\xd9\x01\x06\x5b"] {
        for length in [1_u64 << 30, u64::MAX] {
            let bytes: Vec<u8> = [head, &length.to_be_bytes()].concat();
            let allocated = allocation_counter::measure(|| {
                assert!(decode::<Vec<u64>>(&bytes).is_err() && decode::<Value>(&bytes).is_err());
                assert!(decode::<Bytes>(&bytes).is_err() && decode::<String>(&bytes).is_err());
            });
            assert!(allocated.bytes_max < 1024, "{allocated:?}");
        }
    }
}

#[test]
fn bytes_take_one_byte_each() {
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let encoded: Vec<u8> = encode_within(&bytes, bytes.len() + 5).unwrap();
    assert!(encode(&Bytes::from(bytes.clone())).unwrap() == encoded);
    assert!(decode::<Vec<u8>>(&encoded).unwrap() == bytes && decode::<Bytes>(&encoded).unwrap() == bytes);
    let tagged: Vec<u8> = encode(&Tagged::Full { a: bytes }).unwrap();
    let allocated = allocation_counter::measure(|| drop(decode::<Tagged<Bytes>>(&tagged).unwrap()));
    assert!(allocated.bytes_max < 2 << 20, "{allocated:?}");
}

#[test]
fn encoding_stops_soon_after_the_limit() {
    struct Endless(Cell<usize>);

    impl Serialize for Endless {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            let written =
                to.collect_seq(std::iter::repeat(0_u8).inspect(|_| self.0.update(|count| count + 1)));
            written.map_err(serde::ser::Error::custom)
        }
    }

    let endless = Endless(Cell::new(0));
    assert_eq!(encode_within(&endless, 1000), Err(Error::TooLarge));
    assert_eq!(endless.0.get(), 1001);
    let text: String = "a".repeat(1 << 20);
    let allocated =
        allocation_counter::measure(|| assert_eq!(encode_within(&text, 1000), Err(Error::TooLarge)));
    assert!(allocated.bytes_max < 1000, "{allocated:?}");
}

#[test]
fn an_error_names_its_cause_in_a_short_clean_text() {
    assert_refused(decode::<u8>(b""), "end in the middle of a value");
    assert_refused(decode::<u8>(b"\x01\x01"), "more bytes follow the value");
    assert_refused(decode::<u8>(b"\xff"), "no value starts with the byte 0xff");
    assert_refused(decode::<String>(b"\x61\xff"), "not UTF-8");
    assert_refused(decode::<Option<u8>>(b"\xd9\xee\x48\x01"), "not followed by a null");
    assert_refused(decode::<i128>(b"\x3b\x80\0\0\0\0\0\0\0"), "out of range");
    assert_refused(decode::<Box<RawValue>>(b"\xd9\x01\x06\x41["), "EOF while parsing");
    assert_refused(convert::<u8>(&256), "integer `256`, expected u8");
    assert_refused(convert::<(u8,)>(&(1, 2)), "more elements than its type");
    assert_refused(convert::<(u8,)>(&(1_u8, 2_u8)), "more elements than its type");
    assert_refused(convert::<Field<u8>>(&BTreeMap::<u8, u8>::new()), "missing field `a`");
    let error: String = convert::<Result<u8, u8>>(&"é\n".repeat(10_000)).unwrap_err().to_string();
    assert!(error.starts_with("unknown variant") && error.ends_with("expected `Ok` or `Err`"), "{error}");
    assert!(error.chars().count() < 250 && !error.contains('\n'), "{error}");
}
