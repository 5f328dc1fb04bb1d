//! The survey, which is everything that the pods and the Leases say about one cluster.

use std::collections::BTreeMap;

use http::StatusCode;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Resource, ResourceExt,
    api::ListParams,
    core::{ObjectList, Request, Status},
};
use serde::{Deserialize, Serialize};

use crate::{
    Result, Scope,
    scope::{LABEL, Observed},
    waits::WaitGroup,
};

/// Members of this protocol or a later protocol cannot link to members of an earlier protocol.
const FIRST_ENCRYPTED_PROTOCOL: u32 = 3;
/// The protocol that is reported for a record that names none. Such a member may have a mesh or not.
const UNNAMED_PROTOCOL: u32 = 1;

/// The library's report on a cluster, with the singletons added.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub cluster: String,
    #[serde(default)]
    pub namespace: String,
    pub stale: bool,
    pub members: Vec<Member>,
    pub non_members: Vec<NonMember>,
    #[serde(default)]
    pub singletons: Vec<Singleton>,
    /// Why the singletons could not be listed, if listing them failed.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub singletons_unknown: Option<ListError>,
}

/// Why a list failed. In JSON it is only the text.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(untagged)]
pub enum ListError {
    /// The user lacks the permission, which is not a problem of the cluster.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Failed(String),
}

impl ListError {
    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    /// The error for an answer with a failing `status`. `what` describes the request.
    fn rejected(what: &str, status: StatusCode, body: &[u8]) -> Self {
        let said: String =
            serde_json::from_slice(body).map_or(status.to_string(), |body: Status| body.message);
        let text: String = format!("cannot {what}: {said}");
        if status == StatusCode::FORBIDDEN { Self::Forbidden(text) } else { Self::Failed(text) }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: String,
    pub namespace: String,
    pub pod: String,
    pub node: Option<String>,
    pub address: String,
    pub status: String,
    pub reason: Option<String>,
    pub explanation: Option<String>,
    pub started: Option<Timestamp>,
    pub protocol: u32,
    pub kinds: Vec<String>,
    /// The kinds of which the member owns a share now.
    #[serde(default)]
    pub hosting: Vec<String>,
    pub revision: Option<String>,
    pub seat: Option<Seat>,
    #[serde(default)]
    pub lingering: bool,
    #[serde(default)]
    pub shares: BTreeMap<String, Share>,
    pub load: Option<Load>,
    pub container_guessed: bool,
    pub witnesses: Vec<String>,
    pub cannot_reach: Vec<Fault>,
    pub registered: Vec<Registration>,
    pub waits: Vec<WaitGroup>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub number: String,
    pub stage: String,
}

/// A member's part of one kind.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub hosts: usize,
    pub kept: usize,
}

/// A member's answer to the last question about its load.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub question: String,
    pub kinds: BTreeMap<String, KindLoad>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct KindLoad {
    pub active: usize,
    pub queued: usize,
}

/// How a member runs a kind.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub kind: String,
    pub role: String,
    #[serde(default)]
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub id: String,
    pub pod: String,
    pub cause: Option<String>,
    pub explanation: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NonMember {
    pub namespace: String,
    pub pod: String,
    pub explanation: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Singleton {
    #[serde(alias = "singleton")]
    pub name: String,
    #[serde(default)]
    pub lease: String,
    /// The id of the member that holds the singleton.
    pub holder: Option<String>,
    pub pod: Option<String>,
    pub token: u64,
    /// Whether the holder has failed to renew the Lease in time.
    #[serde(default)]
    pub expired: bool,
}

impl Survey {
    pub fn of(observed: &Observed) -> Result<Self> {
        let survey: Self = serde_json::from_value(serde_json::to_value(observed.cluster.report())?)?;
        Ok(Self { namespace: observed.namespaces[0].clone(), ..survey })
    }

    pub async fn with_singletons(scope: &Scope, observed: &Observed) -> Result<Self> {
        let (singletons, singletons_unknown) = match singletons(scope, observed).await {
            Ok(singletons) => (singletons, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        Ok(Self { singletons, singletons_unknown, ..Self::of(observed)? })
    }

    pub fn count_up(&self) -> usize {
        self.members.iter().filter(|member| member.status == "up").count()
    }

    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }
}

impl Member {
    pub fn hosts(&self, kind: &str) -> bool {
        self.kinds.iter().any(|it| it == kind)
    }

    pub fn has_mesh(&self) -> bool {
        self.protocol > 0
    }

    pub fn has_older_protocol(&self) -> bool {
        self.has_mesh() && self.protocol < FIRST_ENCRYPTED_PROTOCOL
    }

    /// Whether the two members need a link, but can never make a link because of their protocols.
    pub fn is_incompatible_with(&self, peer: &Member) -> bool {
        self.is_too_old_for(peer) || peer.is_too_old_for(self)
    }

    /// Whether this member's protocol is too old to link with `peer`. As in the library, a member whose record names
    /// no protocol matters only to peers that host one of the member's kinds.
    fn is_too_old_for(&self, peer: &Member) -> bool {
        let matters = || self.protocol != UNNAMED_PROTOCOL || self.kinds.iter().any(|kind| peer.hosts(kind));
        self.has_older_protocol() && peer.protocol >= FIRST_ENCRYPTED_PROTOCOL && matters()
    }
}

async fn singletons(scope: &Scope, observed: &Observed) -> std::result::Result<Vec<Singleton>, ListError> {
    let mut all: Vec<Singleton> = Vec::new();
    let selected = ListParams::default().labels(&format!("{LABEL}={}", observed.cluster.name()));
    for namespace in &observed.namespaces {
        let request =
            Request::new(Lease::url_path(&(), Some(namespace))).list(&selected).map_err(ListError::failed)?;
        let what = format!("list leases in namespace \"{namespace}\"");
        // A raw request gives us the `Date` header. Holders write the server's time into a Lease, and the local clock
        // may differ from the server's clock.
        let (head, body) = scope
            .request(&what, async {
                let (head, body) = scope.client.send(request.map(Into::into)).await?.into_parts();
                Ok((head, body.collect_bytes().await?))
            })
            .await
            .map_err(ListError::failed)?;
        if !head.status.is_success() {
            return Err(ListError::rejected(&what, head.status, &body));
        }
        let now = head
            .headers
            .get("date")
            .and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
        let list: ObjectList<Lease> = serde_json::from_slice(&body).map_err(ListError::failed)?;
        all.extend(list.items.iter().filter_map(|lease| singleton(lease, now)));
    }
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}

fn singleton(lease: &Lease, now: Option<Timestamp>) -> Option<Singleton> {
    let term: Singleton = serde_json::from_str(lease.annotations().get("ractor-kube/term")?).ok()?;
    let spec = lease.spec.as_ref()?;
    let holder = spec.holder_identity.clone().filter(|id| !id.is_empty());
    let age = now.zip(spec.renew_time.as_ref()).map(|(now, renewed)| now.duration_since(renewed.0).as_secs());
    let expired = holder.is_some()
        && age.zip(spec.lease_duration_seconds).is_some_and(|(age, lasts)| age >= lasts.into());
    Some(Singleton {
        lease: lease.name_any(),
        pod: term.pod.filter(|_| holder.is_some()),
        holder,
        expired,
        ..term
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::findings;

    #[test]
    fn the_status_and_not_the_text_decides_whether_unlisted_singletons_are_a_problem() {
        let is_problem = |status: StatusCode, body: &[u8]| {
            let report = json!({"cluster": "shop", "stale": false, "members": [], "nonMembers": []});
            let mut survey: Survey = serde_json::from_value(report).unwrap();
            survey.singletons_unknown = Some(ListError::rejected("list leases", status, body));
            assert!(json!(survey)["singletonsUnknown"].is_string());
            findings::has_problem(&findings::all(&survey))
        };
        assert!(!is_problem(StatusCode::FORBIDDEN, b"<html>Access denied</html>"));
        assert!(is_problem(StatusCode::INTERNAL_SERVER_ERROR, br#"{"message":"etcd: forbidden"}"#));
    }
}
