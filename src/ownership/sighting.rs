//! What a consistent read of a member's pod shows.

use jiff::Timestamp;

use crate::membership::{Pod, Standing, pod::Absence};

use super::control::PodName;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sighting {
    pub fate: Fate,
    /// From the member's record, if that is still on the pod.
    pub standing: Option<Standing>,
    /// The API server's time, in microseconds.
    pub date: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fate {
    /// It is a member, and its pod is Ready. Only such a read extends its lease.
    Fit,
    /// It is not Ready, or no member, but that may change.
    Unfit { member: bool, version: String },
    /// It will never be a member again. Its process may still run.
    Gone,
    /// The kubelet has seen its process exit.
    Exited,
}

impl Sighting {
    /// `pod` is `None` if there is no pod of that name.
    pub fn new(pod: Option<&Pod>, cluster: &str, id: &str, name: &PodName, date: Timestamp) -> Self {
        let record = pod.and_then(|pod| pod.credible_record(date).ok());
        let replaced = record.as_ref().is_some_and(|it| it.id != id && it.started >= name.started);
        let pod = pod.filter(|pod| pod.uid == name.uid && !replaced);
        let record = record.filter(|record| record.id == id && pod.is_some());
        let fate = pod.map_or(Fate::Gone, |pod| {
            let exit = record.as_ref().and_then(|record| pod.proven_exit(record));
            let verdict = record.as_ref().map_or(Err(Absence::NoRecord), |record| pod.judge(record, date));
            let member = verdict.is_ok() && pod.cluster.as_deref() == Some(cluster);
            // An exit in the very second of the join may be that of the process before.
            if exit.zip(record.as_ref()).is_some_and(|(at, record)| at > record.started) {
                Fate::Exited
            } else if pod.is_removed(date) {
                Fate::Gone
            } else if member && pod.ready {
                Fate::Fit
            } else {
                Fate::Unfit { member, version: pod.version.clone() }
            }
        });
        Self { fate, standing: record.and_then(|record| record.standing), date: microseconds(date) }
    }
}

/// The API server's time, from its answer to a member's write. A pod can be written after its grace period,
/// but its member then has a successor, whose tokens it must not rise above.
pub(super) fn date_of_write(pod: &Pod, date: Timestamp) -> Option<u64> {
    (!pod.is_removed(date)).then(|| microseconds(date))
}

fn microseconds(date: Timestamp) -> u64 {
    u64::try_from(date.as_microsecond()).unwrap_or(0)
}
