//! Placement groups, by which entities of several kinds share an owner.

use serde::{Deserialize, Serialize};

use super::Name;

/// Which part of an identity decides its owner, in a [placement group](crate::Kind::placement_group).
#[cfg(feature = "cluster")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyRule {
    /// The whole identity.
    Whole,
    /// The text before the first occurrence of this character, or the whole identity if the character does not occur.
    /// With `UpTo('/')`, the identities `order-7` and `order-7/refund` share an owner.
    UpTo(char),
}

/// A kind's group and its rule, as records and claims carry them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Group {
    pub name: String,
    #[serde(default, rename = "upTo", skip_serializing_if = "Option::is_none")]
    pub up_to: Option<char>,
}

impl Group {
    #[cfg(feature = "cluster")]
    pub fn new(name: &str, rule: KeyRule) -> Self {
        let up_to: Option<char> = match rule {
            KeyRule::Whole => None,
            KeyRule::UpTo(separator) => Some(separator),
        };
        Self { name: name.into(), up_to }
    }
}

impl Name<'_> {
    /// The identity's key, if its kind is in this `group`.
    pub fn key(self, group: Option<&Group>) -> u64 {
        let Some(group) = group else { return super::key(self.kind, self.identity) };
        let parts: Option<(&str, &str)> =
            group.up_to.and_then(|separator| self.identity.split_once(separator));
        super::key(&group.name, parts.map_or(self.identity, |(before, _)| before))
    }
}
