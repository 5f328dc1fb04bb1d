//! Turns a state into what is stored, and back. Only the first part of this file depends on the state's type.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;

use super::{Durable, OldState, load::kept_until, pipeline::Change};
use crate::{
    codec::{self, Outliner, UnknownFields},
    runtime::contain,
    store::{Content, EMPTY_LIFETIME, NewState, displayable},
};

/// The most bytes of an encoded state, and of a summary.
const STATE_LIMIT: usize = 4 << 20;
const SUMMARY_LIMIT: usize = 64 << 10;
/// A longer lifetime would overflow some store's timestamps.
pub(super) const LONGEST_LIFETIME: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Why the state after a turn cannot be stored. The text continues the words "its handler".
#[derive(Debug, thiserror::Error)]
pub(super) enum Unstorable {
    #[error("made a {0} of over {1} KiB, so its turn was undone")]
    TooLarge(&'static str, usize),
    /// The cause can quote the state, so it is for the log and not for callers.
    #[error("made a state that cannot be stored, so its turn was undone")]
    Invalid(String),
}

/// What an activation remembers of its state's encoding.
pub(super) struct Snapshots {
    /// The encoded state after the last turn.
    last: Bytes,
    /// The fields that a later build has stored.
    unknown: Option<Box<UnknownFields>>,
    pub exists: bool,
}

/// Why a stored state cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unloadable {
    #[error("it has version {0}, and this build knows only up to {1}")]
    Newer(u32, u32),
    #[error("it has version {0}, and the upgrade failed")]
    Upgrade(u32, String),
    #[error("it does not fit the state's type")]
    Invalid(String),
}

impl Unloadable {
    /// The cause can quote the state, so it is for the log and not for callers.
    pub fn with_cause(&self) -> String {
        match self {
            Self::Newer(..) => self.to_string(),
            Self::Upgrade(_, cause) | Self::Invalid(cause) => format!("{self}: {cause}"),
        }
    }
}

/// Decodes what a load has found.
pub(super) fn restore<D: Durable>(content: Option<Content>) -> Result<(D::State, Snapshots), Unloadable> {
    let restored = contain(|| {
        let state: D::State = match content.clone() {
            None => D::State::default(),
            Some(Content { version, state }) if version == D::VERSION => codec::decode(&state)?,
            Some(Content { version, state }) if version < D::VERSION => {
                D::upgrade(OldState { version, bytes: state })
                    .map_err(|error| Unloadable::Upgrade(version, error.to_string()))?
            }
            Some(Content { version, .. }) => return Err(Unloadable::Newer(version, D::VERSION)),
        };
        let last: Vec<u8> = codec::encode(&state)?;
        Ok((state, Snapshots::new(content, D::VERSION, last, codec::outline::<D::State>)?))
    });
    restored.map_err(Unloadable::Invalid)?
}

impl Snapshots {
    /// The change that a turn has made to the state.
    pub fn after_turn<D: Durable>(
        &mut self,
        state: &D::State,
        now: SystemTime,
    ) -> Result<Change, Unstorable> {
        let encoded: Vec<u8> = match codec::encode_within(state, STATE_LIMIT.max(self.last.len())) {
            Ok(encoded) if encoded == self.last => return Ok(Change::default()),
            outcome => outcome?,
        };
        let summary: Option<Arc<str>> = D::summary(state).map(encode_summary).transpose()?;
        let state: Bytes = self.replace(encoded, decodes::<D>)?;
        let content = Some(Content { version: D::VERSION, state });
        let lifetime: Option<Duration> = D::EXPIRES_AFTER.map(|lifetime| lifetime.min(LONGEST_LIFETIME));
        let kept_until: Option<SystemTime> = lifetime.map(|lifetime| now + lifetime);
        Ok(Change { state: Some(NewState { content, summary, lifetime }), kept_until, effects: None })
    }
}

fn decodes<D: Durable>(bytes: &[u8]) -> Result<(), codec::Error> {
    codec::decode::<D::State>(bytes).map(drop)
}

fn encode_summary(summary: impl Serialize) -> Result<Arc<str>, Unstorable> {
    let invalid = |error: serde_json::Error| Unstorable::Invalid(format!("its summary is no JSON: {error}"));
    let mut text: String = serde_json::to_string(&summary).map_err(invalid)?;
    if text.contains("\\u0000") {
        text = without_zeros(serde_json::from_str(&text).map_err(invalid)?).to_string();
    }
    if text.len() > SUMMARY_LIMIT {
        return Err(Unstorable::TooLarge("summary", SUMMARY_LIMIT >> 10));
    }
    Ok(text.into())
}

/// Says whether bytes decode as the state's type.
type Decodes = fn(&[u8]) -> Result<(), codec::Error>;

impl Snapshots {
    fn new(
        content: Option<Content>,
        version: u32,
        last: Vec<u8>,
        outliner: Outliner,
    ) -> Result<Self, codec::Error> {
        let exists: bool = content.is_some();
        let unknown: Option<UnknownFields> = match content.filter(|content| content.version == version) {
            Some(stored) => UnknownFields::find(&stored.state, &last, outliner)?,
            None => None,
        };
        Ok(Self { last: last.into_boxed_slice().into(), unknown: unknown.map(Box::new), exists })
    }

    /// Returns the bytes to store for a new encoding.
    fn replace(&mut self, encoded: Vec<u8>, decodes: Decodes) -> Result<Bytes, Unstorable> {
        let encoded: Bytes = encoded.into_boxed_slice().into();
        let stored: Bytes = match &mut self.unknown {
            Some(unknown) => unknown.carry_over(&self.last, &encoded)?.into(),
            None => encoded.clone(),
        };
        if stored.len() > STATE_LIMIT {
            return Err(codec::Error::TooLarge.into());
        }
        // State that is stored and cannot be loaded would be lost.
        decodes(&stored)
            .map_err(|error| Unstorable::Invalid(format!("it would not decode again: {error}")))?;
        self.last = encoded;
        self.exists = true;
        Ok(stored)
    }
}

/// The change that deletes a state.
pub(super) fn deletion(now: SystemTime) -> Change {
    let kept_until = Some(kept_until(None, now + EMPTY_LIFETIME));
    Change {
        state: Some(NewState { content: None, summary: None, lifetime: Some(EMPTY_LIFETIME) }),
        kept_until,
        effects: None,
    }
}

fn without_zeros(value: Value) -> Value {
    match value {
        Value::String(text) => displayable(&text).into(),
        Value::Array(values) => values.into_iter().map(without_zeros).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (displayable(&name), without_zeros(value))).collect()
        }
        other => other,
    }
}

impl From<codec::Error> for Unstorable {
    fn from(error: codec::Error) -> Self {
        match error {
            codec::Error::TooLarge => Self::TooLarge("state", STATE_LIMIT >> 10),
            codec::Error::Invalid(cause) => Self::Invalid(cause),
        }
    }
}

impl From<codec::Error> for Unloadable {
    fn from(error: codec::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}
