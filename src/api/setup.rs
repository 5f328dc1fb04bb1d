//! All that a builder collects. `docs/settings.md` gives the reason for each default.

use std::{collections::HashSet, time::Duration};

use super::cluster::WeakCluster;
use crate::{
    Error,
    kubernetes::identity,
    provider::{Settings, check_duration},
    singleton::Singleton,
    text::Escaped,
};

const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(10);

pub(super) struct Setup {
    pub settings: Settings,
    pub join_timeout: Duration,
    pub leave_timeout: Option<Duration>,
    pub stop_timeout: Option<Duration>,
    pub min_members: usize,
    pub stand_aside: bool,
    pub singletons: Vec<Singleton>,
    pub lease_duration: Duration,
    pub lease_namespace: Option<String>,
    #[cfg(feature = "cluster")]
    pub mesh: super::mesh::MeshSetup,
    #[cfg(feature = "local")]
    pub local: Option<crate::local::Pod>,
    pub cluster: WeakCluster,
}

impl Setup {
    pub fn new(cluster: String) -> Self {
        Self {
            settings: Settings::new(cluster),
            join_timeout: Duration::from_secs(60),
            leave_timeout: None,
            stop_timeout: None,
            min_members: 0,
            stand_aside: false,
            singletons: Vec::new(),
            lease_duration: DEFAULT_LEASE_DURATION,
            lease_namespace: None,
            #[cfg(feature = "cluster")]
            mesh: super::mesh::MeshSetup::default(),
            #[cfg(feature = "local")]
            local: None,
            cluster: WeakCluster::default(),
        }
    }

    pub fn check(&self, member: bool) -> Result<(), Error> {
        self.settings.check()?;
        let moment = Duration::from_millis(1);
        check_duration("join_timeout", self.join_timeout, moment)?;
        self.leave_timeout.map(|timeout| check_duration("leave_timeout", timeout, moment)).transpose()?;
        self.stop_timeout.map(|timeout| check_duration("stop_timeout", timeout, moment)).transpose()?;
        check_duration("lease_duration", self.lease_duration, Duration::from_secs(1))?;
        self.lease_namespace.clone().map(|name| identity::checked("namespace", name)).transpose()?;
        self.check_singletons(member)?;
        self.warn_of_unused_settings();
        Ok(())
    }

    /// Warns of each host's setting that applies to nothing on this member. That is no error, because one function
    /// may prepare the builder for both the hosts and the callers.
    fn warn_of_unused_settings(&self) {
        let warn = |setting: &str, lacking: &str| {
            tracing::warn!(
                "`Builder::{setting}` has no effect here, because this member runs no {lacking}; set it on the \
                 members that do"
            );
        };
        #[cfg(feature = "cluster")]
        let takes_messages: bool = !self.mesh.hosted.is_empty();
        #[cfg(not(feature = "cluster"))]
        let takes_messages: bool = false;
        if self.singletons.is_empty() {
            if self.lease_duration != DEFAULT_LEASE_DURATION {
                warn("lease_duration", "singleton");
            }
            if self.settings.deletion_cost.is_some() {
                warn("holder_deletion_cost", "singleton");
            }
            if self.stop_timeout.is_some() && !takes_messages {
                warn("stop_timeout", "entities, workers or singleton");
            }
        }
        #[cfg(feature = "cluster")]
        if self.mesh.on_dead_letter.is_some() && !takes_messages {
            warn("on_dead_letter", "entities, workers or callable singleton");
        }
    }

    fn check_singletons(&self, member: bool) -> Result<(), Error> {
        let mut names: HashSet<&str> = HashSet::new();
        for Singleton { name, .. } in &self.singletons {
            let fault = if !member {
                "an observer cannot run it; call `join`"
            } else if name.len() > 64 * 1024 {
                "its name is longer than 64 KiB"
            } else if !names.insert(name) {
                "it is registered twice"
            } else if self.lease_namespace.is_none() && !self.settings.other_namespaces.is_empty() {
                "the cluster spans namespaces, so give every member the same `lease_namespace`"
            } else {
                continue;
            };
            return Err(Error::config(format!(
                "the singleton \"{}\" cannot be used: {fault}",
                Escaped(name)
            )));
        }
        Ok(())
    }
}
