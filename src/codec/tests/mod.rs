mod generated;
mod limits;
mod properties;
mod shapes;
mod unknown;
mod vectors;

use std::fmt::Debug;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use super::*;

/// Writes a value as one type, and reads it as another.
fn convert<R: DeserializeOwned>(value: &impl Serialize) -> Result<R, Error> {
    decode(&encode(value)?)
}

/// Compares debug texts, which tell -0.0 from 0.0 and take NaN for equal to itself.
#[track_caller]
fn assert_unchanged<T: Serialize + DeserializeOwned + Debug>(value: T) {
    assert_eq!(convert::<T>(&value).map(|read| format!("{read:?}")), Ok(format!("{value:?}")));
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, Error>, cause: &str) {
    let error: String = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

/// The usual way to tell a field that is null from a field that is missing.
fn deserialize_some<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "T: Deserialize<'de>"))]
struct Patch<T> {
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "deserialize_some")]
    a: Option<T>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Field<T> {
    a: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged<T> {
    Empty,
    Full { a: T },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "a")]
enum Adjacent<T> {
    Empty,
    Full(T),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Either<A, B> {
    First(A),
    Second(B),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    #[serde(flatten)]
    inner: T,
}
