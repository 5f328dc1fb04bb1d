//! The membership settings that the builder collects. `docs/settings.md` gives the reason for each default.

use std::{collections::BTreeMap, time::Duration};

use ractor::ActorCell;

use crate::{
    AddressFamily, Error, Retry,
    kubernetes::Policy,
    membership::{Registration, Standing},
    placement::KindPlacement,
    text::{Escaped, is_label_value},
};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct Settings {
    pub cluster: String,
    pub kinds: Vec<String>,
    pub meta: BTreeMap<String, String>,
    pub port: u16,
    pub host: Option<String>,
    pub container: Option<String>,
    pub family: Option<AddressFamily>,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    pub other_namespaces: Vec<String>,
    pub client: Option<kube::Client>,
    pub supervisor: Option<ActorCell>,
    pub policy: Policy,
    /// The newest version of the mesh's protocol that this member speaks, or 0 if it has no mesh.
    pub protocol: u32,
    /// The public key of this member's mesh.
    pub key: Option<String>,
    /// The roles and options of this member's actors.
    pub registered: Vec<Registration>,
    pub placement: BTreeMap<String, KindPlacement>,
    pub standing: Option<Standing>,
    pub deletion_cost: Option<i32>,
    /// A fixed id to use in place of a random id. The stand-in sets the id, so that placement is repeatable.
    pub id: Option<String>,
    /// A start time to use in place of the wall clock. The stand-in sets this time from its node's clock.
    pub started: Option<jiff::Timestamp>,
}

impl Settings {
    pub fn new(cluster: String) -> Self {
        Self {
            cluster,
            kinds: Vec::new(),
            meta: BTreeMap::new(),
            port: 4697,
            host: None,
            container: None,
            family: None,
            pod: None,
            namespace: None,
            other_namespaces: Vec::new(),
            client: None,
            supervisor: None,
            policy: Policy {
                retry: Retry::default(),
                request_timeout: Duration::from_secs(10),
                watch_timeout: Duration::from_secs(35),
            },
            protocol: 0,
            key: None,
            registered: Vec::new(),
            placement: BTreeMap::new(),
            standing: None,
            deletion_cost: None,
            id: None,
            started: None,
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        if !is_label_value(&self.cluster) {
            return Err(Error::config(format!(
                "the cluster name \"{}\" is not a valid label value: use 1 to 63 letters, digits, '-', '_' \
                 or '.', and start and end with a letter or digit",
                Escaped(&self.cluster)
            )));
        }
        check_duration("request_timeout", self.policy.request_timeout, Duration::from_millis(1))?;
        // The server counts a watch's timeout in whole seconds, and must end the watch before we give up on it.
        check_duration("watch_timeout", self.policy.watch_timeout, Duration::from_secs(2))
    }
}

pub(crate) fn check_duration(name: &str, value: Duration, least: Duration) -> Result<(), Error> {
    if (least..=DAY).contains(&value) {
        return Ok(());
    }
    Err(Error::config(format!("{name} is {value:?}: give between {least:?} and a day")))
}
