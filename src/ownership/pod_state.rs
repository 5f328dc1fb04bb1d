//! What a consistent read of a member's pod shows.

use jiff::Timestamp;

use crate::membership::{MemberKey, Pod, Standing, pod::Absence};

use super::control::PodName;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodState {
    pub presence: Presence,
    /// The standing in the member's record, if that record is still on the pod.
    pub standing: Option<Standing>,
    /// The API server's time, in microseconds.
    pub date: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Presence {
    /// The process is a member, and its pod is Ready. Only such a read extends the member's lease.
    Fit,
    /// The pod is not Ready, or the process is no member, but that may change. `version` is the pod's resource
    /// version.
    Unfit { member: bool, version: String },
    /// The process will never be a member again, but it may still be running.
    Gone,
    /// The kubelet has seen the process exit.
    Exited,
}

impl PodState {
    /// What `pod` shows about the member `id`. `pod` is `None` if there is no pod of that name.
    pub fn new(pod: Option<&Pod>, cluster: &str, id: &str, name: &PodName, date: Timestamp) -> Self {
        let record = pod.and_then(|pod| pod.credible_record(date).ok());
        let replaced =
            record.as_ref().is_some_and(|record| record.id != id && record.started >= name.started);
        let pod = pod.filter(|pod| pod.uid == name.uid && !replaced);
        let record = record.filter(|record| record.id == id && pod.is_some());
        let presence = pod.map_or(Presence::Gone, |pod| {
            let exit = record.as_ref().and_then(|record| pod.proven_exit(record));
            let verdict = record.as_ref().map_or(Err(Absence::NoRecord), |record| pod.judge(record, date));
            let member = verdict.is_ok() && pod.cluster.as_deref() == Some(cluster);
            // The kubelet's times are whole seconds, so an exit in the second of the join may be the exit of the
            // pod's previous process.
            if exit.zip(record.as_ref()).is_some_and(|(at, record)| at > record.started) {
                Presence::Exited
            } else if pod.is_removed(date) {
                Presence::Gone
            } else if member && pod.ready {
                Presence::Fit
            } else {
                Presence::Unfit { member, version: pod.version.clone() }
            }
        });
        Self { presence, standing: record.and_then(|record| record.standing), date: microseconds(date) }
    }
}

/// The member on `pod`, if that member has a run.
pub(crate) fn runner_on(pod: &Pod, date: Timestamp) -> Option<MemberKey> {
    let record = pod.credible_record(date).ok().filter(|record| pod.judge(record, date).is_ok())?;
    record.standing.filter(|standing| standing.run != 0).map(|_| MemberKey::of(&record.id))
}

/// The API server's time in microseconds, from its answer to a member's write. `None` if the member has been removed.
///
/// A pod can still be written after its grace period. But its member then has a successor, and must not use this time
/// to raise its tokens above the successor's.
pub(crate) fn date_of_write(pod: &Pod, date: Timestamp) -> Option<u64> {
    (!pod.is_removed(date)).then(|| microseconds(date))
}

fn microseconds(date: Timestamp) -> u64 {
    u64::try_from(date.as_microsecond()).unwrap_or(0)
}
