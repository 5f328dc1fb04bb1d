//! The few facts about a pod that membership depends on, and the rule that decides whether the pod is a member.

use std::net::IpAddr;

use jiff::Timestamp;

use super::{ClockLimit, Record, Revision, Standing, Status, record::RecordError};
use crate::text::Escaped;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pod {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Option<Timestamp>,
    /// The value of our label, which is the name of the pod's cluster.
    pub cluster: Option<String>,
    /// The text of our annotation, which is the member's record.
    pub record: Option<String>,
    pub deletion_cost: Option<String>,
    pub load_question: Option<String>,
    pub revision: Option<Revision>,
    /// When the grace period of a terminating pod ends.
    pub grace_ends: Option<Timestamp>,
    /// Whether the pod was deleted with no grace period, so that the object is about to vanish.
    pub deleted: bool,
    pub node: Option<String>,
    pub zone: Option<String>,
    pub phase: String,
    pub ready: bool,
    pub ips: Vec<IpAddr>,
    /// The default container comes first.
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Container {
    pub name: String,
    /// Whether this is an init container that ends before the pod is Running. False for a native sidecar.
    pub is_init: bool,
    pub running: bool,
    /// When the container's present run began.
    pub started: Option<Timestamp>,
    pub restarts: u32,
    /// The container's latest exit: that of the present run, or else that of the run before.
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exit {
    pub at: Option<Timestamp>,
    /// Whether the kubelet saw the exit. False if the kubelet only lost track of the container.
    pub observed: bool,
}

/// Why a pod is not a member.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Absence {
    #[error("it has the label but no record: its process has not joined yet, failed to, or has left")]
    NoRecord,
    #[error("its record cannot be used: {0}")]
    Unusable(RecordError),
    #[error("it is being deleted")]
    Deleted,
    #[error("its container has exited since it wrote its record, and no new process has joined")]
    Died,
    #[error("its container has exited since it wrote its record, if \"{}\" is its container", Escaped(.0))]
    MayHaveDied(String),
    #[error("its container \"{}\" is not running", Escaped(.0))]
    NotRunning(String),
    #[error("its phase is \"{}\", not Running", Escaped(.0))]
    Phase(String),
    #[error("it has no IP address")]
    NoAddress,
    #[error("it is terminating and its grace period is over; its node may be down")]
    Expired,
}

impl Pod {
    pub fn decode_record(&self) -> Result<Record, Absence> {
        Record::decode(self.record.as_deref().ok_or(Absence::NoRecord)?).map_err(Absence::Unusable)
    }

    /// The record, unless it holds a number that is impossible at the API server's time `now`.
    pub fn credible_record(&self, now: Timestamp) -> Result<Record, Absence> {
        let record = self.decode_record()?;
        match ClockLimit::at(now).check(record.standing.iter().flat_map(Standing::numbers)) {
            Ok(()) => Ok(record),
            Err(number) => Err(Absence::Unusable(RecordError::Standing(number))),
        }
    }

    /// The container with that name, or the default container if `name` is `None`.
    pub fn container(&self, name: Option<&str>) -> Option<&Container> {
        self.containers.iter().find(|container| name.is_none_or(|name| container.name == name))
    }

    /// The containers that a member can run in.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> + Clone {
        self.containers.iter().filter(|container| !container.is_init)
    }

    /// Whether it is certain which container the writer of `record` runs in. If the record names no container, that
    /// is certain only when the pod has a single container that a member can run in.
    pub fn knows_container(&self, record: &Record) -> bool {
        !record.container_guessed && (record.container.is_some() || self.lasting_containers().count() == 1)
    }

    /// When the kubelet last saw the member's container exit. `None` unless it is certain which container that is.
    pub fn proven_exit(&self, record: &Record) -> Option<Timestamp> {
        let exit = self.container(record.container.as_deref())?.exit?;
        exit.at.filter(|_| exit.observed && self.knows_container(record))
    }

    /// Whether the pod's grace period is over, or the pod was deleted with no grace period.
    pub fn is_removed(&self, now: Timestamp) -> bool {
        self.deleted || self.grace_ends.is_some_and(|end| end <= now)
    }

    /// The status of the member that wrote `record`, or why this pod is not a member.
    pub fn judge(&self, record: &Record, now: Timestamp) -> Result<Status, Absence> {
        let Some(container) = self.container(record.container.as_deref()) else {
            return Err(Absence::NotRunning(record.container.clone().unwrap_or_default()));
        };
        let died = container.has_outlived(record);
        if died && container.exit.is_none_or(|exit| exit.observed) {
            Err(if self.knows_container(record) {
                Absence::Died
            } else {
                Absence::MayHaveDied(container.name.clone())
            })
        } else if self.deleted {
            Err(Absence::Deleted)
        } else if self.phase != "Running" {
            Err(Absence::Phase(self.phase.clone()))
        } else if died || !container.running {
            Err(Absence::NotRunning(container.name.clone()))
        } else if self.ips.is_empty() {
            Err(Absence::NoAddress)
        } else if self.is_removed(now) {
            Err(Absence::Expired)
        } else if record.leaving || self.grace_ends.is_some() {
            Ok(Status::Leaving)
        } else if record.aside().is_some() {
            Ok(Status::Aside)
        } else if self.ready {
            Ok(Status::Up)
        } else {
            Ok(Status::NotReady)
        }
    }
}

impl Container {
    /// Whether the process that wrote `record` is gone.
    ///
    /// The kubelet's times are whole seconds, so an exit in the same second as `record.started` is ambiguous. The
    /// restart count then tells the member's own exit from the exit of the process before it.
    pub fn has_outlived(&self, record: &Record) -> bool {
        let started = record.started;
        let same_second = |time: Timestamp| time.as_second() == started.as_second();
        let recounted = record.restarts.is_some_and(|restarts| restarts != self.restarts);
        // A later start is no proof by itself, because the container runtime notes a start a moment after the process
        // is already running.
        let later_run =
            self.started.is_some_and(|began| began > started || (same_second(began) && recounted));
        match self.exit.and_then(|exit| exit.at) {
            Some(at) if at > started => true,
            Some(at) => same_second(at) && (later_run || !self.running),
            None => later_run && (self.restarts > 0 || self.exit.is_some()),
        }
    }

    pub fn has_exited_since(&self, time: Timestamp) -> bool {
        self.exit.and_then(|exit| exit.at).is_some_and(|at| at > time)
    }
}

#[cfg(test)]
mod tests;
