//! Types that are made at run time, with values of those types.
//!
//! A [`Type`] is a tree of real Rust types, whose parameters are [`Part`]s. So what runs is the code that serde
//! derives. A `Part` learns its own type from a thread-local stack while it is read or generated.

use std::{cell::RefCell, fmt, marker::PhantomData, net::IpAddr, rc::Rc};

use bytes::Bytes;
use fastrand::Rng;
use serde::{
    Serializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};
use uuid::Uuid;

use super::*;

#[derive(Clone, Debug)]
pub struct Type {
    pub kind: Kind,
    pub parts: Vec<Rc<Type>>,
}

thread_local! {
    static TYPES: RefCell<Vec<Rc<Type>>> = const { RefCell::new(Vec::new()) };
}

fn current() -> Rc<Type> {
    TYPES.with_borrow(|types| types.last().unwrap().clone())
}

/// Inside `run`, a [`Dynamic`] has the type `of`.
pub fn with_type<T>(of: &Rc<Type>, run: impl FnOnce() -> T) -> T {
    TYPES.with_borrow_mut(|types| types.push(of.clone()));
    let result: T = run();
    TYPES.with_borrow_mut(Vec::pop);
    result
}

/// A value of the current type's part number `N`.
#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Part<const N: usize>(Box<Dynamic>);

impl<'de, const N: usize> Deserialize<'de> for Part<N> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        with_type(&current().parts[N], || Dynamic::deserialize(from)).map(|value| Self(value.into()))
    }
}

fn part<const N: usize>(rng: &mut Rng) -> Part<N> {
    Part(with_type(&current().parts[N], || Dynamic::generate(rng)).into())
}

/// Each row is a kind of type: its name, its number of parts, its Rust type, and how to generate a value.
macro_rules! kinds {
    ($rng:ident; $($name:ident($parts:literal): $rust:ty = $generate:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Kind { $($name),* }

        impl Kind {
            const ALL: &[Self] = &[$(Self::$name),*];

            fn parts(self) -> usize {
                match self { $(Self::$name => $parts),* }
            }
        }

        /// A value of the current type.
        #[derive(Debug, Serialize)]
        #[serde(untagged)]
        #[expect(private_interfaces)]
        pub enum Dynamic { $($name($rust)),* }

        impl Dynamic {
            pub fn generate($rng: &mut Rng) -> Self {
                match current().kind { $(Kind::$name => Self::$name($generate)),* }
            }
        }

        impl<'de> Deserialize<'de> for Dynamic {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                match current().kind { $(Kind::$name => Deserialize::deserialize(from).map(Self::$name)),* }
            }
        }
    };
}

kinds! { rng;
    Unit(0): () = ();
    Bool(0): bool = rng.bool();
    U8(0): u8 = integer(rng) as u8;
    U16(0): u16 = integer(rng) as u16;
    U64(0): u64 = integer(rng) as u64;
    U128(0): u128 = integer(rng) as u128;
    I8(0): i8 = integer(rng) as i8;
    I64(0): i64 = integer(rng) as i64;
    I128(0): i128 = integer(rng);
    F32(0): f32 = float(rng) as f32;
    F64(0): f64 = float(rng);
    Char(0): char = rng.choice(['a', '7', '\0', 'é', '🦀']).unwrap();
    Text(0): String = text(rng);
    Uuid(0): Uuid = Uuid::from_u128(integer(rng) as u128);
    Ip(0): IpAddr = if rng.bool() { rng.u32(..).to_be_bytes().into() } else { rng.u128(..).to_be_bytes().into() };
    Bytes(0): Bytes = several(rng, |rng| rng.u8(..)).into();
    Name(0): Name = if rng.bool() { Name::A } else { Name::Seven };
    Json(0): Value = json_value(rng, 2);
    Raw(0): Box<RawValue> = RawValue::from_string(format!("{:#}", json_value(rng, 2))).unwrap();
    Option(1): Option<Part<0>> = (rng.u8(..4) > 0).then(|| part(rng));
    Nested(1): Option<Option<Part<0>>> = (rng.u8(..4) > 0).then(|| rng.bool().then(|| part(rng)));
    Newtype(1): Newtype<Part<0>> = Newtype(part(rng));
    Seq(1): Vec<Part<0>> = several(rng, part);
    Tuple(2): (Part<0>, Part<1>) = (part(rng), part(rng));
    Map(2): Entries<Part<0>, Part<1>> = Entries(several(rng, |rng| (part(rng), part(rng))));
    Field(1): Field<Part<0>> = Field { a: part(rng) };
    Struct(2): Struct<Part<0>, Part<1>> = Struct { a: part(rng), b: several(rng, part) };
    Patch(1): Patch<Option<Vec<Part<0>>>> = Patch { a: (rng.u8(..4) > 0).then(|| rng.bool().then(|| several(rng, part))) };
    Enum(2): Enum<Part<0>, Part<1>> = match rng.u8(..4) {
        0 => Enum::Unit,
        1 => Enum::Newtype(part(rng)),
        2 => Enum::Tuple(part(rng), part(rng)),
        _ => Enum::Struct { a: part(rng) },
    };
    Adjacent(1): Adjacent<Part<0>> = if rng.u8(..4) > 0 { Adjacent::Full(part(rng)) } else { Adjacent::Empty };
    Tagged(1): Tagged<Part<0>> = if rng.u8(..4) > 0 { Tagged::Full { a: part(rng) } } else { Tagged::Empty };
    Untagged(2): Either<Field<Vec<Part<0>>>, Second<Part<1>>> = match rng.bool() {
        true => Either::First(Field { a: several(rng, part) }),
        false => Either::Second(Second { b: part(rng) }),
    };
    Flat(1): Flat<Field<Part<0>>> = Flat { inner: Field { a: part(rng) } };
    FlatMap(2): Flat<Entries<Part<0>, Part<1>>> = Flat { inner: Entries(several(rng, |rng| (part(rng), part(rng)))) };
}

#[derive(Debug, Serialize, Deserialize)]
enum Name {
    #[serde(rename = "a")]
    A,
    #[serde(rename = "7", alias = "true")]
    Seven,
    #[serde(other)]
    Other,
}

#[derive(Debug, Serialize, Deserialize)]
struct Newtype<T>(T);

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Second<T> {
    b: T,
}

#[derive(Debug, Serialize, Deserialize)]
struct Struct<A, B> {
    #[serde(alias = "7")]
    a: A,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    b: Vec<B>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Enum<A, B> {
    Unit,
    #[serde(rename = "a")]
    Newtype(A),
    Tuple(A, B),
    Struct {
        a: B,
    },
}

/// A map whose keys need no order and no hash.
#[derive(Debug)]
struct Entries<K, V>(Vec<(K, V)>);

impl<K: Serialize, V: Serialize> Serialize for Entries<K, V> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Entries<K, V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Collect<K, V>(PhantomData<(K, V)>);

        impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Collect<K, V> {
            type Value = Entries<K, V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Entries)
            }
        }

        from.deserialize_map(Collect(PhantomData))
    }
}

fn several<T>(rng: &mut Rng, mut generate: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.u8(..4)).map(|_| generate(rng)).collect()
}

/// Whether serde_json reads the number as the nearest float. By default it can be off by the last bit.
fn parses_exactly(number: impl ToString) -> bool {
    let text: String = number.to_string();
    serde_json::from_str::<f64>(&text).ok() == text.parse().ok()
}

fn integer(rng: &mut Rng) -> i128 {
    let integer: i128 = match rng.u8(..4) {
        0 | 1 => rng.i128(0..9),
        2 => (rng.choice([1_i128, -1]).unwrap() << rng.choice([5, 7, 8, 16, 32, 63, 64, 127]).unwrap())
            .wrapping_sub(rng.i128(0..2)),
        _ => rng.i128(..) >> rng.u32(..128),
    };
    if parses_exactly(integer) && parses_exactly(integer as u128) { integer } else { 24 }
}

fn float(rng: &mut Rng) -> f64 {
    match rng.u8(..8) {
        0 => rng.choice([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).unwrap(),
        1..4 => rng.choice([0.0, -0.0, 0.1, 7.0, 1e30]).unwrap(),
        _ => Some(f64::from_bits(rng.u64(..))).filter(|float| parses_exactly(json!(float))).unwrap_or(0.3),
    }
}

fn text(rng: &mut Rng) -> String {
    let samples = ["", "a", "b", "7", "-1", "07", " 7", "7 ", "0.5", "true", "Unit", "::1", "é\"\n"];
    match rng.u8(..8) {
        0 => Uuid::from_u128(rng.u128(..)).to_string(),
        _ => rng.choice(samples).unwrap().to_owned(),
    }
}

fn json_value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => (integer(rng) as i64).into(),
        3 => float(rng).into(),
        4 => text(rng).into(),
        5 => several(rng, |rng| json_value(rng, depth - 1)).into(),
        _ => several(rng, |rng| (text(rng), json_value(rng, depth - 1))).into_iter().collect(),
    }
}

/// Kinds that JSON can have as a key.
const KEYS: &[Kind] = {
    use Kind::*;
    &[Bool, U8, U64, U128, I64, I128, F32, F64, Char, Text, Text, Uuid, Ip, Name]
};

/// Within each group, JSON can read at least some values of one kind as another kind.
const RELATED: &[&[Kind]] = {
    use Kind::*;
    &[
        &[U8, U16, U64, U128, I8, I64, I128, F32, F64],
        &[Char, Text, Uuid, Ip, Name, Bytes, Enum],
        &[Bytes, Seq, Tuple, Struct],
        &[Unit, Option, Nested, Newtype],
        &[Map, Field, Struct, Patch, Enum, Adjacent, Tagged, Untagged, Flat, FlatMap],
    ]
};

impl Type {
    pub fn generate(rng: &mut Rng, depth: u8) -> Rc<Self> {
        let wants_parts: bool = depth > 0 && rng.u8(..5) > 0;
        let kinds: Vec<&Kind> = Kind::ALL.iter().filter(|kind| (kind.parts() > 0) == wants_parts).collect();
        let kind: Kind = *rng.choice(kinds).unwrap();
        let mut parts: Vec<Rc<Self>> = (0..kind.parts()).map(|_| Self::generate(rng, depth - 1)).collect();
        if kind == Kind::FlatMap || (kind == Kind::Map && rng.u8(..4) > 0) {
            parts[0] = Self::key(rng);
        }
        Rc::new(Self { kind, parts })
    }

    fn key(rng: &mut Rng) -> Rc<Self> {
        Rc::new(Self { kind: *rng.choice(KEYS).unwrap(), parts: Vec::new() })
    }

    /// The same type after a few edits, such as a later release of an application might make.
    pub fn edited(self: &Rc<Self>, rng: &mut Rng) -> Rc<Self> {
        let mut parts: Vec<Rc<Self>> = self.parts.iter().map(|part| part.edited(rng)).collect();
        let kind: Kind = match rng.u8(..16) {
            0 => *rng.choice(&[Kind::Json, Kind::Raw]).unwrap(),
            1 => {
                let kind: Kind = rng.choice([Kind::Option, Kind::Newtype]).unwrap();
                return Rc::new(Self { kind, parts: vec![self.edited(rng)] });
            }
            2 if matches!(self.kind, Kind::Option | Kind::Nested | Kind::Newtype) => return parts.remove(0),
            3..7 => {
                let groups: Vec<&&[Kind]> =
                    RELATED.iter().filter(|group| group.contains(&self.kind)).collect();
                let group: &[Kind] = rng.choice(groups).unwrap_or(&Kind::ALL);
                *rng.choice(group).unwrap()
            }
            _ => self.kind,
        };
        let filler: Rc<Self> = parts.last().cloned().unwrap_or_else(|| Self::generate(rng, 0));
        parts.resize(kind.parts(), filler);
        if matches!(kind, Kind::Map | Kind::FlatMap) && (rng.bool() || !KEYS.contains(&parts[0].kind)) {
            parts[0] = Self::key(rng);
        }
        Rc::new(Self { kind, parts })
    }

    /// Whether the type needs something from serde's buffer that the buffer cannot hold.
    pub fn is_unreadable(&self, buffered: bool) -> bool {
        let buffers: bool = matches!(self.kind, Kind::Tagged | Kind::Untagged | Kind::Flat | Kind::FlatMap);
        let has_typed_keys: bool = self.kind == Kind::FlatMap
            && !matches!(self.parts[0].kind, Kind::Char | Kind::Text | Kind::Uuid | Kind::Ip | Kind::Name);
        (buffered && (has_typed_keys || matches!(self.kind, Kind::U128 | Kind::I128 | Kind::Raw)))
            || self.parts.iter().any(|part| part.is_unreadable(buffered || buffers))
    }
}
