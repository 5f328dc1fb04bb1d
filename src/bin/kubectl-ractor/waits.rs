//! The long waits that members report in their records.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{identity_hash::identity_hash, survey::Member};

/// The actors of one kind, on one member, that wait for the same thing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitGroup {
    pub kind: String,
    pub count: usize,
    /// The longest of the waits.
    #[serde(flatten)]
    pub wait: Wait,
    /// The few entities that have waited longest.
    #[serde(default)]
    pub identities: Vec<WaitingIdentity>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitingIdentity {
    hash: String,
    since: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    state: String,
    waits_for: String,
    since: Timestamp,
}

/// The wait of one identity on one member.
#[derive(Serialize)]
pub struct IdentityWait<'a> {
    pod: &'a str,
    #[serde(flatten)]
    wait: Wait,
}

/// What the members report about one identity. During a move, both the old owner and the new owner may report it.
pub fn of_identity<'a>(members: &'a [Member], kind: &str, identity: &str) -> Vec<IdentityWait<'a>> {
    let mut found: Vec<IdentityWait<'a>> = Vec::new();
    for member in members {
        let hash: String = identity_hash(&member.id, kind, identity);
        for group in &member.waits {
            let named = group.identities.iter().filter(|named| named.hash == hash);
            let waits = named.map(|named| Wait { since: named.since, ..group.wait.clone() });
            found.extend(waits.map(|wait| IdentityWait { pod: &member.pod, wait }));
        }
    }
    found
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, waiting since {:.0} for {}", self.state, self.since, self.waits_for)
    }
}

impl fmt::Display for IdentityWait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on pod {}, the identity is {}", self.pod, self.wait)
    }
}

impl fmt::Display for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, count, wait, .. } = self;
        match count {
            1 => write!(f, "1 actor of kind \"{kind}\" is {wait}"),
            _ => write!(f, "{count} actors of kind \"{kind}\" are {wait}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{findings, survey::Survey};

    fn member(pod: &str, role: &str, waits: Value) -> Value {
        json!({
            "id": pod, "namespace": "shop", "pod": pod, "address": "", "status": "up", "protocol": 3,
            "kinds": ["cart"], "hosting": ["cart"], "containerGuessed": false, "witnesses": [], "cannotReach": [],
            "registered": [{"kind": "cart", "role": role}], "waits": waits,
        })
    }

    fn survey(members: [Value; 2]) -> Survey {
        serde_json::from_value(
            json!({"cluster": "shop", "stale": false, "members": members, "nonMembers": []}),
        )
        .unwrap()
    }

    fn findings(survey: &Survey) -> Vec<String> {
        findings::all(survey).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_group_is_a_warning_and_an_identity_is_found_by_its_hash() {
        let waits = json!([{
            "kind": "cart", "state": "starting", "waitsFor": "a hook", "since": "2026-01-01T00:00:00Z", "count": 7,
            "identities": [{"hash": "43ef44220f7bb6af", "since": "2026-01-01T00:00:05Z"}],
        }]);
        let survey = survey([member("a", "entity", waits), member("b", "entity", json!([]))]);
        assert_eq!(
            findings(&survey),
            [
                "warning  on pod a, 7 actors of kind \"cart\" are starting, waiting since 2026-01-01T00:00:00Z for a hook"
            ]
        );
        assert_eq!(
            of_identity(&survey.members, "cart", "user-42")[0].to_string(),
            "on pod a, the identity is starting, waiting since 2026-01-01T00:00:05Z for a hook"
        );
        assert!(of_identity(&survey.members, "cart", "user-43").is_empty());
    }

    #[test]
    fn a_kind_with_two_roles_is_a_problem() {
        let found = findings(&survey([member("a", "entity", json!([])), member("b", "worker", json!([]))]));
        assert!(
            found[0].starts_with("problem  pod a runs kind \"cart\" as entities and pod b as workers"),
            "{found:?}"
        );
    }
}
