//! The control messages that members exchange. `docs/record.md` describes the format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claim::{Change, Claim};
use crate::{
    membership::{ClockLimit, ImpossibleNumber, Seed},
    text::is_dns_name,
};

/// A member skips a variant or a field that it does not know, so a later release can add both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Control {
    /// Replaces the sender's last claim for the kind.
    Claim {
        kind: String,
        number: u64,
        claim: Claim,
        /// The sender's run and its clock for tokens.
        stamp: (u64, u64),
    },
    /// The claim with this number, for a peer that has the one before.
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
    /// Where the sender runs, for a peer whose view does not show it.
    Pod(PodName),
    Ping(Ping),
    Answer(Answer),
    /// Asks what the receiver knows about `member`, and asks it to refuse all its generations up to
    /// `through`.
    Ask {
        member: Seed,
        through: u64,
    },
    Report(Report),
    /// These members' pods were gone at these times of the API server.
    Gone(Vec<(u64, Seed)>),
    /// The sender's view is behind the receiver's, and it would answer these members.
    Runners(Vec<Runner>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PodName {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// When its member began to join.
    pub started: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ping {
    pub number: u64,
    pub generation: u64,
    pub run: u64,
    /// The promise that it asks for, in milliseconds.
    pub promise: u32,
    pub clock: u64,
    pub ceiling: u64,
    /// Its runs up to this one are over. `u64::MAX` once it is leaving, and will have no other.
    pub stopped: u64,
    pub view: ViewSummary,
    /// It wants a [`Briefing`] with the answer.
    pub blind: bool,
}

/// Enough of a view to tell whether another is the same, and if not which is newer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ViewSummary {
    /// A hash of the `up` hosts and their kinds.
    pub hosts: u64,
    /// The newest resource version that it has from each namespace, in the order of their names.
    pub versions: Vec<u64>,
    /// The API server has just answered the sender.
    pub in_touch: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Answer {
    pub number: u64,
    /// False if the sender has given up that generation.
    pub promised: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub briefing: Option<Briefing>,
}

/// What a member needs to know about the members that left before it could see them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Briefing {
    /// The members that may still be running, as far as the sender can tell.
    pub running: Vec<Seed>,
    /// The versions of the sender's view, if it has missed no member up to there.
    pub complete: Option<Vec<u64>>,
    /// The members that have no promise from the sender now, and would get one if they asked.
    pub silent: Vec<Runner>,
}

/// A member that may be running, for a peer that may never have seen it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Runner {
    pub id: String,
    pub run: u64,
    pub pod: PodName,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Report {
    pub member: Seed,
    /// As in the `Ask` that it answers.
    pub through: u64,
    /// The sender's last promise to it has run out, and it will make none to any generation up to this.
    pub refused: u64,
    /// The highest ceiling that the sender has heard from it.
    pub ceiling: u64,
    /// Its runs up to this one are known to be over, and had no token above the sender's `clock`.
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
            Self::Ping(it) => limit.check([it.generation, it.run, it.clock, it.ceiling, end(it.stopped)]),
            Self::Answer(answer) => {
                answer.briefing.as_ref().map_or(Ok(()), |briefing| runs(&briefing.silent))
            }
            Self::Ask { through, .. } => limit.check([end(*through)]),
            Self::Report(it) => {
                limit.check([end(it.through), end(it.refused), it.ceiling, end(it.stopped), it.clock])
            }
            Self::Gone(members) => limit.check(members.iter().map(|(date, _)| *date)),
            Self::Runners(runners) => runs(runners),
            Self::Heard { .. } | Self::Pod(_) => Ok(()),
        }
    }
}

impl PodName {
    /// The names become part of a URL.
    pub fn is_valid(&self) -> bool {
        is_dns_name(&self.namespace) && is_dns_name(&self.name)
    }
}

#[cfg(test)]
mod tests;
