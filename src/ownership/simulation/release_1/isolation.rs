//! When a member must assume that the cluster has gone on without it.

use tokio::time::Instant;

use super::timing::{PROBE, UNCONFIRMED};

#[derive(Default)]
pub struct Isolation {
    /// When most peers were lost, and when to probe the API server next.
    outnumbered: Option<(Instant, Instant)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub isolated: bool,
    pub probe: bool,
}

impl Isolation {
    /// `confirmed` is when the view was last known to be current.
    pub fn judge(&mut self, peers: usize, lost: usize, confirmed: Instant, now: Instant) -> Verdict {
        if 2 * lost <= peers {
            self.outnumbered = None;
            return Verdict::default();
        }
        // The first probe waits a little, because a member that is just linking needs none.
        let (since, next_probe) = self.outnumbered.get_or_insert((now, now + PROBE / 2));
        let probe = *next_probe <= now;
        if probe {
            *next_probe = now + PROBE;
        }
        Verdict { isolated: confirmed.max(*since) + UNCONFIRMED <= now, probe }
    }
}
