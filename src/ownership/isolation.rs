//! When a member must assume that the cluster has gone on without it.

use tokio::time::Instant;

use super::timing::{PROBE, UNCONFIRMED};

#[derive(Default)]
pub(super) struct Isolation {
    /// When most peers were lost, and when to probe the API server next.
    outnumbered: Option<(Instant, Instant)>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Verdict {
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn it_takes_the_loss_of_both_the_api_server_and_most_peers() {
        let (start, mut isolation) = (Instant::now(), Isolation::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(isolation.judge(4, 2, start, at(100)), Verdict::default());
        assert_eq!(isolation.judge(4, 3, start, at(101)), Verdict::default());
        assert_eq!(isolation.judge(4, 3, at(103), at(105)), Verdict { isolated: false, probe: true });
        assert_eq!(isolation.judge(4, 3, at(103), at(106)), Verdict { isolated: true, probe: true });
        assert_eq!(isolation.judge(0, 0, start, at(107)), Verdict::default());
    }
}
