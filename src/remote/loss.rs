//! Counts the messages and replies that are lost, and warns of them without flooding the log.

use std::time::Duration;

use metrics::Counter;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The least time between two warnings with the same reason.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Loss {
    Overloaded,
    TooLarge,
    Stopped,
    Unlinked,
}

impl Loss {
    const ALL: [Self; 4] = [Self::Overloaded, Self::TooLarge, Self::Stopped, Self::Unlinked];

    fn label(self) -> &'static str {
        match self {
            Self::Overloaded => "overloaded",
            Self::TooLarge => "too_large",
            Self::Stopped => "stopped",
            Self::Unlinked => "unlinked",
        }
    }

    fn explanation(self) -> &'static str {
        match self {
            Self::Overloaded => "too much is queued. Send less, or use calls and wait for their replies",
            Self::TooLarge => "a message or a reply may have at most 256 MiB",
            Self::Stopped => "the actor has stopped",
            Self::Unlinked => "the link ended before the peer confirmed them",
        }
    }
}

pub(super) struct Losses([Tally; Loss::ALL.len()]);

struct Tally {
    counter: Counter,
    warnings: Mutex<Warnings>,
}

#[derive(Default)]
struct Warnings {
    last: Option<Instant>,
    /// The losses since the last warning.
    unreported: usize,
}

impl Warnings {
    /// Notes more losses. If a warning is due, returns how many losses the warning is about.
    fn note(&mut self, count: usize, now: Instant) -> Option<usize> {
        self.unreported += count;
        if self.last.is_some_and(|last| now < last + QUIET) {
            return None;
        }
        self.last = Some(now);
        Some(std::mem::take(&mut self.unreported))
    }
}

impl Losses {
    /// Exports each reason's counter from 0, so that an alert sees the first loss as a rise.
    pub fn new(cluster: &str) -> Self {
        Self(Loss::ALL.map(|loss| {
            let labels = [("cluster", cluster.to_owned()), ("reason", loss.label().to_owned())];
            let counter: Counter = metrics::counter!("ractor_kube_remote_losses_total", &labels);
            counter.increment(0);
            Tally { counter, warnings: Mutex::default() }
        }))
    }

    pub fn count(&self, loss: Loss, count: usize, peer: &str) {
        let tally: &Tally = &self.0[loss as usize];
        tally.counter.increment(count as u64);
        let due: Option<usize> = tally.warnings.lock().note(count, Instant::now());
        if let Some(count) = due {
            let reason: &str = loss.label();
            tracing::warn!(
                ?peer,
                reason,
                count,
                "messages of remote actors were lost: {}",
                loss.explanation()
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_loss_is_reported_at_once_and_later_losses_together() {
        let mut warnings = Warnings::default();
        let start = Instant::now();
        assert_eq!(warnings.note(1, start), Some(1));
        assert_eq!(warnings.note(5, start + QUIET / 2), None);
        assert_eq!(warnings.note(1, start + QUIET), Some(6));
    }
}
