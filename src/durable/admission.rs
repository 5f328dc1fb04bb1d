//! Decides whether this member may use its store.
//!
//! The store has one row of the library's own, the *header*. Its content has the store's random id, and the name of the
//! cluster that the store serves. Its fence is the present *tenure*, and the hosts write the header about once a second.
//! Each host puts the id and the tenure into its record.
//!
//! A newcomer joins the tenure that a peer's record names. If no peer names the tenure, either the earlier hosts are
//! all gone, or another cluster of the same name is using the store. The newcomer tells these cases apart by watching
//! whether the header is still being written.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    membership::{Aside, StoreMark},
    store::{Content, Row},
    text::Escaped,
};

/// How long the header has to stay unwritten before a new tenure begins.
const QUIET: Duration = Duration::from_secs(4);
/// The same once the header has been seen to change, so that a short stall of a live cluster does not lose it its store.
const QUIET_AFTER_WRITES: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterName {
    pub name: String,
    pub namespaces: BTreeSet<String>,
}

/// The content of the header, which is JSON. Later releases may add fields.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    pub id: String,
    pub cluster: ClusterName,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    /// This member may use the store, once its record has this mark.
    Join(StoreMark),
    /// Claim the header with this token, and write this content.
    BeginTenure {
        token: u64,
        header: Header,
    },
    Wait,
    Refuse(Aside, String),
}

pub(super) struct Admission {
    me: ClusterName,
    /// A cluster whose store this member may take at once.
    predecessor: Option<ClusterName>,
    /// The id of the store that this member has used.
    used: Option<String>,
    /// The tenure that this member has begun or joined last.
    tenure: Option<u64>,
    watch: Option<Watch>,
}

/// What has been seen of a header whose tenure no peer names.
struct Watch {
    /// The header's fence and sequence.
    version: (u64, u64),
    began: Instant,
    /// Since when the version is known to have stayed the same.
    changed: Instant,
    /// The version has changed during this watch.
    is_live: bool,
}

impl ClusterName {
    /// A cluster stays the same if it gains or loses some of its namespaces.
    fn is(&self, other: &Self) -> bool {
        self.name == other.name && !self.namespaces.is_disjoint(&other.namespaces)
    }
}

impl Header {
    pub fn encode(&self) -> Content {
        Content { version: 1, state: serde_json::to_vec(self).expect("a header holds only texts").into() }
    }
}

/// Records have ids and tenures in hexadecimal, because many readers of JSON round large numbers.
pub(super) fn hex(number: u64) -> String {
    format!("{number:016x}")
}

impl Admission {
    pub fn new(me: ClusterName, predecessor: Option<ClusterName>) -> Self {
        Self { me, predecessor, used: None, tenure: None, watch: None }
    }

    /// This member's claim of the header has put this fence there.
    pub fn began(&mut self, tenure: u64) {
        self.tenure = Some(tenure);
    }

    /// This member's record has the mark, and its actors may start.
    pub fn admitted(&mut self, mark: &StoreMark) {
        self.used = Some(mark.id.clone());
        self.predecessor = None;
    }

    /// The store has not answered. The header's writers may be waiting for the store too, so the quiet time starts over.
    pub fn missed(&mut self, now: Instant) {
        if let Some(watch) = &mut self.watch {
            watch.changed = now;
        }
    }

    /// `peers` has the pod and the mark of each other host. `new_id` is the id for a store that has none.
    pub fn decide(
        &mut self,
        row: Option<&Row>,
        peers: &[(&str, &StoreMark)],
        new_id: u64,
        now: Instant,
    ) -> Decision {
        let content: Option<&Content> = row.and_then(|row| row.content.as_ref());
        let Ok(header) = content.map(|content| serde_json::from_slice::<Header>(&content.state)).transpose()
        else {
            return Decision::Refuse(
                Aside::StoreUnusable,
                "the store's own row, whose kind is empty, is damaged".into(),
            );
        };
        let id: Option<&String> = header.as_ref().map(|header| &header.id);
        if let Some(refusal) = self.compare_ids(id, peers) {
            return Decision::Refuse(Aside::StoreDiffers, refusal);
        }
        let begin = Decision::BeginTenure {
            token: row.map_or(1, |row| row.token + 1),
            header: Header { id: id.cloned().unwrap_or_else(|| hex(new_id)), cluster: self.me.clone() },
        };
        let Some(row) = row else { return begin };
        if let Some(Header { id, cluster }) = header {
            if self.predecessor.as_ref().is_some_and(|it| it.is(&cluster) && !self.me.is(&cluster)) {
                return begin;
            } else if !self.me.is(&cluster) {
                let remedy =
                    "give each cluster a store of its own, or move the store with `Builder::take_store_from`";
                return Decision::Refuse(Aside::StoreTaken, format!("the store serves {cluster}; {remedy}"));
            }
            let mark = StoreMark { id, tenure: hex(row.fence) };
            if self.tenure == Some(row.fence) || peers.iter().any(|(_, theirs)| **theirs == mark) {
                self.tenure = Some(row.fence);
                self.watch = None;
                return Decision::Join(mark);
            }
        }
        self.watch_for_writes(row, now).unwrap_or(begin)
    }

    /// Says how this store differs from the store that this member or its peers have used.
    fn compare_ids(&self, id: Option<&String>, peers: &[(&str, &StoreMark)]) -> Option<String> {
        if let Some(used) = &self.used {
            return (id != Some(used)).then(|| {
                "the store has been emptied or replaced; restore it, or restart all hosts to use it as it is".into()
            });
        }
        let (pod, _) = peers.iter().find(|(_, mark)| id != Some(&mark.id))?;
        Some(format!("pod {} has another store; give every host the same database or file", Escaped(pod)))
    }

    /// `None` once the header has been quiet for long enough.
    fn watch_for_writes(&mut self, row: &Row, now: Instant) -> Option<Decision> {
        let version: (u64, u64) = (row.fence, row.sequence);
        let watch: &mut Watch =
            self.watch.get_or_insert(Watch { version, began: now, changed: now, is_live: false });
        if std::mem::replace(&mut watch.version, version) != version {
            watch.changed = now;
            watch.is_live = true;
        }
        if watch.changed + if watch.is_live { QUIET_AFTER_WRITES } else { QUIET } <= now {
            self.watch = None;
            return None;
        }
        // The writer may be a peer that has just begun a tenure, and whose record does not show that yet.
        if !watch.is_live || now < watch.began + QUIET {
            return Some(Decision::Wait);
        }
        let fault: &str =
            "another live cluster of this name is using the store; give each cluster a store of its own";
        Some(Decision::Refuse(Aside::StoreTaken, fault.into()))
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespaces: Vec<&str> = self.namespaces.iter().map(String::as_str).collect();
        write!(f, "the cluster \"{}\" in namespace {}", Escaped(&self.name), Escaped(&namespaces.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_matches_its_version_1_vector() {
        let vector = br#"{"id":"00000000000000ff","cluster":{"name":"shop","namespaces":["east","west"]}}"#;
        let cluster = ClusterName { name: "shop".into(), namespaces: ["east".into(), "west".into()].into() };
        let header = Header { id: hex(255), cluster };
        assert_eq!(header.encode().state, vector[..]);
        assert_eq!(serde_json::from_slice::<Header>(vector).unwrap(), header);
    }
}
