//! The stand-in's objects and their history, with the API server's rules for changing them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::text::is_label_value;

const HISTORY: usize = 4096;
const ANNOTATIONS_LIMIT: usize = 256 * 1024;
/// The `terminationGracePeriodSeconds` of a pod that is created without that setting.
const DEFAULT_GRACE: u64 = 30;

/// The latest time that any stand-in of this process has shown, in seconds since 1970.
///
/// Tokens start from the server's time, which paused time can take far ahead of the wall clock. So a new server's clock
/// starts after this time, and a store that several tests share never sees a token fall.
static LATEST_SECOND: AtomicI64 = AtomicI64::new(0);
/// How many seconds after [`LATEST_SECOND`] a new server's clock starts. Tokens can be a little ahead of the server's
/// time, because each takeover skips the tokens that the earlier owner could have issued.
const HEAD_START: i64 = 60;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub resource: String,
    pub namespace: String,
    /// Empty for the whole collection.
    pub name: String,
}

/// An HTTP status and a message.
pub(super) type Rejection = (u16, String);

pub(super) struct Store {
    objects: BTreeMap<Key, Arc<Value>>,
    /// The most recent changes. Each change raised `version` by one.
    history: VecDeque<Change>,
    pub version: u64,
    epoch: (Timestamp, Instant),
}

struct Change {
    key: Key,
    before: Option<Arc<Value>>,
    after: Option<Arc<Value>>,
}

impl Default for Store {
    fn default() -> Self {
        let second: i64 = Timestamp::now().as_second().max(LATEST_SECOND.load(Relaxed) + HEAD_START);
        let epoch = (Timestamp::from_second(second).unwrap_or(Timestamp::MAX), Instant::now());
        Self { objects: BTreeMap::new(), history: VecDeque::new(), version: 1, epoch }
    }
}

/// Cuts a time to whole seconds, as Kubernetes keeps its times.
pub(super) fn whole(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Rounds a grace period up to whole seconds. The result fits the signed field in which Kubernetes keeps it.
pub(super) fn whole_seconds(grace: Duration) -> i64 {
    i64::try_from(grace.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX)
}

impl Store {
    /// The server's time. It follows tokio's clock, so that grace periods also end on paused time.
    pub fn clock(&self) -> Timestamp {
        let time = self.epoch.0.checked_add(self.epoch.1.elapsed()).unwrap_or(Timestamp::MAX);
        LATEST_SECOND.fetch_max(time.as_second(), Relaxed);
        time
    }

    pub fn now(&self) -> Timestamp {
        whole(self.clock())
    }

    pub fn get(&self, key: &Key) -> Result<Value, Rejection> {
        let missing = || (404, format!("{} \"{}\" not found", key.resource, key.name));
        self.objects.get(key).map(|object| Value::clone(object)).ok_or_else(missing)
    }

    pub fn list(&self, collection: &Key, selector: &str) -> Value {
        let chosen = self.objects.iter().filter(|(key, object)| selects(collection, selector, key, object));
        let items: Vec<&Value> = chosen.map(|(_, object)| &**object).collect();
        json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": items})
    }

    /// The watch events since `version`, one on each line. `None` if the history no longer holds those events.
    pub fn events(&self, collection: &Key, selector: &str, version: u64) -> Option<String> {
        let count = usize::try_from(self.version.checked_sub(version)?).ok()?;
        let changes = self.history.range(self.history.len().checked_sub(count)?..);
        let line = |(change, version): (&Change, u64)| {
            let selected = |object: &&Value| selects(collection, selector, &change.key, object);
            let (kind, object) =
                match (change.before.as_deref().filter(selected), change.after.as_deref().filter(selected)) {
                    (None, None) => return None,
                    (None, Some(after)) => ("ADDED", after),
                    (Some(_), Some(after)) => ("MODIFIED", after),
                    (Some(before), None) => ("DELETED", before),
                };
            let mut event = json!({"type": kind, "object": object});
            event["object"]["metadata"]["resourceVersion"] = json!(version.to_string());
            Some(format!("{event}\n"))
        };
        Some(changes.zip(version + 1..).filter_map(line).collect())
    }

    pub fn compact(&mut self) {
        self.history.clear();
        self.version += 1;
    }

    pub fn create(&mut self, key: &Key, mut object: Value) -> Result<Value, Rejection> {
        if self.objects.contains_key(key) {
            return Err((409, format!("{} \"{}\" already exists", key.resource, key.name)));
        }
        let uid = format!("uid-{}", self.version);
        let metadata = json!({"name": key.name, "namespace": key.namespace, "uid": uid, "creationTimestamp": self.now()});
        json_patch::merge(&mut object, &json!({"metadata": metadata}));
        if key.resource == "pods" && object["status"].is_null() {
            object["status"] = json!({"phase": "Pending"});
        }
        if let Some(spec) =
            object.get_mut("spec").and_then(Value::as_object_mut).filter(|_| key.resource == "pods")
        {
            spec.entry("terminationGracePeriodSeconds").or_insert(json!(DEFAULT_GRACE));
        }
        self.put(key, object)
    }

    pub fn patch(&mut self, key: &Key, patch: &Value) -> Result<Value, Rejection> {
        let old = self.get(key)?;
        let mut new = old.clone();
        json_patch::merge(&mut new, patch);
        let differs = |field: &str| new["metadata"][field] != old["metadata"][field];
        if differs("resourceVersion") {
            Err((409, format!("{} \"{}\" has been modified", key.resource, key.name)))
        } else if differs("uid") {
            Err((422, "metadata.uid: field is immutable".into()))
        } else {
            self.put(key, new)
        }
    }

    pub fn json_patch(&mut self, key: &Key, operations: &Value) -> Result<Value, Rejection> {
        let mut object = self.get(key)?;
        let patch: json_patch::Patch =
            serde_json::from_value(operations.clone()).map_err(|error| (400, error.to_string()))?;
        json_patch::patch(&mut object, &patch).map_err(|error| (422, error.to_string()))?;
        self.put(key, object)
    }

    /// Deletes an object. A pod is first marked as terminating, and is removed only when it is deleted with no grace
    /// period. If `grace` is `None`, the pod's own grace period applies.
    pub fn delete(&mut self, key: &Key, grace: Option<Duration>) -> Result<Value, Rejection> {
        let mut object = self.get(key)?;
        if key.resource == "pods" {
            let present = object["metadata"]["deletionGracePeriodSeconds"].as_i64();
            let own = object["spec"]["terminationGracePeriodSeconds"].as_i64();
            let seconds: i64 = grace.map(whole_seconds).or(present).or(own).unwrap_or(0);
            if present.is_none_or(|present| seconds < present) {
                let marks = deletion_marks(&object["metadata"], seconds, self.now());
                object = self.patch(key, &json!({"metadata": marks}))?;
            }
            if seconds != 0 {
                return Ok(object);
            }
        }
        let before = self.objects.remove(key);
        self.record(Change { key: key.clone(), before, after: None });
        Ok(object)
    }

    fn put(&mut self, key: &Key, mut object: Value) -> Result<Value, Rejection> {
        let metadata = object["metadata"].as_object_mut().ok_or((400, "metadata is no object".to_owned()))?;
        metadata.retain(|_, field| field.as_object().is_none_or(|map| !map.is_empty()));
        validate(metadata).map_err(|fault| (422, fault))?;
        if self.objects.get(key).is_some_and(|old| **old == object) {
            return Ok(object);
        }
        object["metadata"]["resourceVersion"] = json!((self.version + 1).to_string());
        let after = Arc::new(object.clone());
        let before = self.objects.insert(key.clone(), after.clone());
        self.record(Change { key: key.clone(), before, after: Some(after) });
        Ok(object)
    }

    fn record(&mut self, change: Change) {
        self.version += 1;
        self.history.push_back(change);
        if self.history.len() > HISTORY {
            self.history.pop_front();
        }
    }
}

/// The metadata of a pod that is deleted with a grace period of `seconds`. The period counts from the pod's first
/// deletion. If the period is already over by that count, the period ends now and is shown as one second.
fn deletion_marks(metadata: &Value, seconds: i64, now: Timestamp) -> Value {
    let earlier_end: Option<Timestamp> =
        metadata["deletionTimestamp"].as_str().and_then(|end| end.parse().ok());
    let earlier = earlier_end.zip(metadata["deletionGracePeriodSeconds"].as_i64());
    let first_deleted: i64 = earlier
        .filter(|(end, _)| *end < whole(Timestamp::MAX))
        .map_or(now.as_second(), |(end, period)| end.as_second().saturating_sub(period));
    let end = Timestamp::from_second(first_deleted.saturating_add(seconds)).unwrap_or(whole(Timestamp::MAX));
    let period = if end < now { seconds.min(1) } else { seconds };
    json!({"deletionTimestamp": end.max(now), "deletionGracePeriodSeconds": period})
}

fn validate(metadata: &Map<String, Value>) -> Result<(), String> {
    let pairs = |field: &str| {
        let map = metadata.get(field).and_then(Value::as_object);
        map.into_iter().flatten().map(|(key, value)| (key, value.as_str().unwrap_or_default()))
    };
    for (key, value) in pairs("labels") {
        let name = key.split_once('/').map_or(key.as_str(), |(_, name)| name);
        if !is_label_value(name) || !(value.is_empty() || is_label_value(value)) {
            return Err(format!("metadata.labels: Invalid value: {key:?}: {value:?}"));
        }
    }
    match pairs("annotations").map(|(key, value)| key.len() + value.len()).sum::<usize>() {
        size if size > ANNOTATIONS_LIMIT => Err("metadata.annotations: Too long".into()),
        _ => Ok(()),
    }
}

/// Whether the object is in `collection` and matches the label selector, which may hold `key` and `key=value` terms.
fn selects(collection: &Key, selector: &str, key: &Key, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    (&key.resource, &key.namespace) == (&collection.resource, &collection.namespace)
        && (collection.name.is_empty() || collection.name == key.name)
        && selector.split_terminator(',').all(|term| match term.split_once('=') {
            Some((label, value)) => match label.strip_suffix('!') {
                Some(label) => labels[label] != value,
                None => labels[label] == value,
            },
            None => term.strip_prefix('!').map_or(!labels[term].is_null(), |label| labels[label].is_null()),
        })
}
