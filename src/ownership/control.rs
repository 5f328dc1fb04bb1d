//! The control messages that members exchange. `docs/record.md` describes the format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claim::{Change, Claim};
use crate::{
    membership::{ClockLimit, ImpossibleNumber, MemberKey},
    text::is_dns_name,
};

/// A member skips a variant or a field that it does not know, so a later release can add both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Control {
    /// Replaces the sender's last claim for the kind.
    Claim {
        kind: String,
        number: u64,
        claim: Claim,
        /// The sender's run and its clock for tokens.
        stamp: (u64, u64),
    },
    /// The claim with this number, as its difference from the sender's previous claim.
    Change {
        kind: String,
        number: u64,
        change: Change,
        stamp: (u64, u64),
    },
    /// The sender has received the claim with this number.
    Heard {
        kind: String,
        number: u64,
    },
    /// The sender's pod, for a peer whose view does not show the sender.
    Pod(PodName),
    Ping(Ping),
    Answer(Answer),
    /// Asks what the receiver knows about `member`, and asks the receiver to give up all of that member's generations
    /// up to `through`. The reply is a `Report`.
    Ask {
        member: MemberKey,
        through: u64,
    },
    Report(Report),
    /// The sender has declared this generation of `member`, and is about to write that into its record.
    Declared {
        member: MemberKey,
        generation: u64,
    },
    /// Members whose pods are gone, each with the API server's time at which that was found.
    Gone(Vec<(u64, MemberKey)>),
    /// The sender's view is behind the receiver's, and the sender would still answer these members' pings.
    Runners(Vec<Runner>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodName {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// When the pod's member began to join.
    pub started: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ping {
    pub number: u64,
    pub generation: u64,
    pub run: u64,
    /// The length of the promise that the sender asks for, in milliseconds.
    pub promise: u32,
    pub clock: u64,
    pub ceiling: u64,
    /// The sender's runs up to this one are over. `u64::MAX` once the sender is leaving or evicted, and will have no
    /// other run.
    pub stopped: u64,
    pub view: ViewSummary,
    /// The sender wants a [`Briefing`] with the answer.
    pub blind: bool,
}

/// Enough of a view to tell whether another view is the same, and if not, which of the two is newer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ViewSummary {
    /// A hash of the hosts of each kind, and of whether each host is `up`.
    pub hosts: u64,
    /// The newest resource version that the view has from each namespace, in the order of the namespaces' names.
    pub versions: Vec<u64>,
    /// A recent read of its own pod has shown the sender that it is a member, so the sender reaches the API server.
    pub in_touch: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub number: u64,
    /// False if the sender of the answer has given up the ping's generation.
    pub promised: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub briefing: Option<Briefing>,
}

/// What a blind member needs to know about the members that left before its view could show them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Briefing {
    /// The members that may still be running, as far as the sender can tell.
    pub running: Vec<MemberKey>,
    /// The versions of the sender's view, if the sender has missed no member up to those versions.
    pub complete: Option<Vec<u64>>,
    /// The members that have no promise from the sender now, but would get a promise if they pinged the sender.
    pub silent: Vec<Runner>,
    /// No member that the sender knows to have stopped had a higher token.
    pub clock: u64,
}

/// Describes a member that may be running, for a peer that may never have seen that member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Runner {
    pub id: String,
    pub run: u64,
    pub pod: PodName,
}

/// What the sender knows about `member`, in reply to an `Ask`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub member: MemberKey,
    /// The `through` of the `Ask` that this report answers.
    pub through: u64,
    /// The sender's last promise to the member has run out, and the sender will make no promise to the member's
    /// generations up to this one. 0 if there are no such generations.
    pub refused: u64,
    /// The highest ceiling that the sender has heard from the member.
    pub ceiling: u64,
    /// The member's runs up to this one are known to be over, and had no token above the sender's `clock`.
    pub stopped: u64,
    pub clock: u64,
}

impl Control {
    /// Checks every clock, ceiling, date, generation and run in the message.
    pub fn check(&self, limit: ClockLimit) -> Result<(), ImpossibleNumber> {
        // In the fields that give the end of a range, the largest number stands for all generations or runs.
        let end = |number: u64| if number == u64::MAX { 0 } else { number };
        let runs = |runners: &[Runner]| limit.check(runners.iter().map(|runner| runner.run));
        match self {
            Self::Claim { stamp: (run, clock), .. } | Self::Change { stamp: (run, clock), .. } => {
                limit.check([*run, *clock])
            }
            Self::Ping(ping) => {
                limit.check([ping.generation, ping.run, ping.clock, ping.ceiling, end(ping.stopped)])
            }
            Self::Answer(answer) => answer
                .briefing
                .as_ref()
                .map_or(Ok(()), |briefing| runs(&briefing.silent).and(limit.check([briefing.clock]))),
            Self::Ask { through, .. } => limit.check([end(*through)]),
            Self::Declared { generation, .. } => limit.check([*generation]),
            Self::Report(report) => {
                let Report { through, refused, ceiling, stopped, clock, .. } = *report;
                limit.check([end(through), end(refused), ceiling, end(stopped), clock])
            }
            Self::Gone(members) => limit.check(members.iter().map(|(date, _)| *date)),
            Self::Runners(runners) => runs(runners),
            Self::Heard { .. } | Self::Pod(_) => Ok(()),
        }
    }
}

impl PodName {
    /// Whether the names are valid DNS names. A peer's names need this check, because they become part of a URL.
    pub fn is_valid(&self) -> bool {
        is_dns_name(&self.namespace) && is_dns_name(&self.name)
    }
}

#[cfg(test)]
mod tests;
