//! What the builder collects for membership. `docs/settings.md` gives the reason for each default.

use std::{collections::BTreeMap, time::Duration};

use ractor::ActorCell;

use crate::{
    AddressFamily, Error, Retry,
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
    pub retry: Retry,
    pub join_timeout: Duration,
    pub leave_timeout: Duration,
    pub request_timeout: Duration,
    pub watch_timeout: Duration,
    pub stop_timeout: Duration,
    pub min_members: usize,
    pub deletion_cost: Option<i32>,
    /// In place of a random id. The stand-in's ids make placement repeatable.
    pub id: Option<String>,
    /// In place of the wall clock, for the stand-in's node.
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
            retry: Retry::default(),
            join_timeout: Duration::from_secs(60),
            leave_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(10),
            watch_timeout: Duration::from_secs(35),
            stop_timeout: Duration::from_secs(5),
            min_members: 0,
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
        let moment = Duration::from_millis(1);
        for (name, value, least) in [
            ("join_timeout", self.join_timeout, moment),
            ("leave_timeout", self.leave_timeout, moment),
            ("request_timeout", self.request_timeout, moment),
            ("stop_timeout", self.stop_timeout, moment),
            // The server counts a watch in whole seconds, and must end it before we give up on it.
            ("watch_timeout", self.watch_timeout, Duration::from_secs(2)),
        ] {
            Self::check_duration(name, value, least)?;
        }
        Ok(())
    }

    pub fn check_duration(name: &str, value: Duration, least: Duration) -> Result<(), Error> {
        if (least..=DAY).contains(&value) {
            return Ok(());
        }
        Err(Error::config(format!("{name} is {value:?}: give between {least:?} and a day")))
    }
}
