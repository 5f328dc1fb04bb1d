//! Every duration that ownership uses. The durations that can vary follow from one setting, the failover time.

use std::time::Duration;

/// No member's lease is longer than this, whatever its failover time. So a member can wait out the lease of a peer
/// that it has never heard from.
const LONGEST_LEASE: Duration = Duration::from_secs(3);
/// Waiting this long outlasts any member's lease.
pub(super) const ANY_LEASE: Duration = with_margin(LONGEST_LEASE);
/// Waiting this long moves the API server's `Date`, which is in whole seconds, past every earlier token.
pub(super) const NEXT_DATE: Duration = Duration::from_millis(1250);
/// The time that actors get to stop when this member stands aside because of a fault, or is evicted.
pub(super) const HASTE: Duration = Duration::from_secs(1);
/// The delay before a failed read is tried again.
pub(super) const REREAD: Duration = Duration::from_secs(1);
/// How long a peer's view may be ahead of ours before we list again.
pub(super) const BEHIND: Duration = Duration::from_secs(1);
/// How long a peer's view may be ahead of ours before we stand aside.
pub(super) const STALE: Duration = Duration::from_secs(3);
/// How long a member of an older protocol may still run actors after it has left the view, if its record has no
/// standing.
pub(super) const WITHOUT_STANDING: Duration = Duration::from_secs(8);

/// How long to wait by our clock to be sure that `time` has passed by another member's clock. The speeds of the two
/// clocks may differ by 10%.
const fn with_margin(time: Duration) -> Duration {
    Duration::from_micros(time.as_micros() as u64 * 115 / 100)
}

/// The figures in the comments are for the default failover time of 5 s.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub failover: Duration,
    /// See `Builder::api_outage_limit`.
    pub api_outage_limit: Option<Duration>,
}

impl Default for Timing {
    fn default() -> Self {
        Self { failover: Duration::from_secs(5), api_outage_limit: None }
    }
}

impl Timing {
    /// 3 s: how long an answer lets this member run, counted from when this member sent the ping.
    pub(super) fn lease(self) -> Duration {
        (self.failover * 3 / 5).min(LONGEST_LEASE)
    }

    /// 3.45 s: how long each ping asks the peer not to give this member up. The promise always outlasts the lease.
    pub(super) fn promise(self) -> Duration {
        with_margin(self.failover * 3 / 5)
    }

    /// 500 ms: the time between pings to a witness. It is short enough that a stall of 2 s does not use up the lease.
    pub(super) fn ping(self) -> Duration {
        self.lease() / 6
    }

    /// 700 ms: members that are not each other's witnesses take turns to ping, this far apart.
    pub(super) fn turn(self) -> Duration {
        self.lease() * 7 / 30
    }

    /// 1.65 s: a healthy peer has answered a ping that is younger than this, even if we only ping that peer in turns.
    pub(super) fn overdue(self) -> Duration {
        self.turn() * 2 + self.tick()
    }

    /// 250 ms: how often the rules are applied when nothing happens.
    pub(super) fn tick(self) -> Duration {
        self.ping() / 2
    }

    /// 1.1 s: with less than this left of its lease, a member looks for another way to keep it.
    pub(super) fn low(self) -> Duration {
        self.lease() * 11 / 30
    }

    /// 1.25 s: a peer counts as answering if it has answered a ping that is younger than this.
    pub(super) fn answering(self) -> Duration {
        self.ping() * 5 / 2
    }

    /// 2 s: a member takes over from a peer only if a read that is younger than this has shown that it is still a
    /// member itself.
    pub(super) fn in_touch(self) -> Duration {
        self.lease() * 2 / 3
    }

    /// 1 s: a longer gap between two steps of the machine means that this process was paused.
    pub(super) fn pause(self) -> Duration {
        self.lease() / 3
    }

    /// 2.75 s: a peer's silence of this length is more than a stall. Two such silences within the hold-down make the
    /// link count as lost.
    pub(super) fn trouble(self) -> Duration {
        self.failover * 11 / 20
    }

    /// 4 s: a silence after which a link counts as lost. A dead peer has been declared by then.
    pub(super) fn lost(self) -> Duration {
        self.failover * 4 / 5
    }

    /// 1.25 s: how long a member waits before it stands aside for a broken link, so that all members' lists of lost
    /// peers can arrive first. A witness is found lost up to a second before a peer that is only pinged in turns.
    pub(super) fn settle(self) -> Duration {
        (self.failover / 4).min(Duration::from_secs(2))
    }

    /// 25 s: how long a lost link has to work again before the member that stood aside for it comes back. A link that
    /// breaks and heals every 20 s then moves identities only once.
    pub(super) fn hold_down(self) -> Duration {
        self.failover * 5
    }

    /// 10 s: how long an actor that has work to do stays suspended, before it is ended.
    pub fn suspension(self) -> Duration {
        self.failover * 2
    }

    /// 30 s: how long a member whose runtime runs no task keeps its lease.
    pub fn longest_stall(self) -> Duration {
        self.failover * 6
    }

    /// How long a join waits for the member to take part. The first member of a cluster needs most of this time.
    pub fn joining(self) -> Duration {
        ANY_LEASE + 2 * REREAD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_any_setting_a_promise_and_a_wait_outlast_the_lease_by_a_slow_clock() {
        for seconds in [1, 2, 5, 6, 60, 86_400] {
            let timing = Timing { failover: Duration::from_secs(seconds), ..Timing::default() };
            assert!(timing.promise().min(ANY_LEASE) > timing.lease().mul_f64(1.1));
            assert!(timing.promise() < timing.lost() && timing.lost() < timing.failover);
        }
    }
}
