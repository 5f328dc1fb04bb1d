//! Every duration of ownership. All follow from one setting, the failover time.

use std::time::Duration;

/// No member's lease is longer, whatever its setting. So anyone can wait out a member that it has
/// never heard from.
const LONGEST_LEASE: Duration = Duration::from_secs(3);
/// Waiting this long outlasts any member's lease.
pub(super) const ANY_LEASE: Duration = with_margin(LONGEST_LEASE);
/// Waiting this long moves the API server's `Date`, which is in whole seconds, past every earlier token.
pub(super) const NEXT_DATE: Duration = Duration::from_millis(1250);
/// The time that actors get to stop when this member stands aside for a fault, or is evicted.
pub(super) const HASTE: Duration = Duration::from_secs(1);
/// The delay before a failed read is tried again.
pub(super) const REREAD: Duration = Duration::from_secs(1);
/// How long a peer's view may be ahead of ours before we list again.
pub(super) const BEHIND: Duration = Duration::from_secs(1);
/// How long it may be ahead before we stand aside.
pub(super) const STALE: Duration = Duration::from_secs(3);
/// How long an older member whose record has no standing may still run actors, once it has left the view.
pub(super) const WITHOUT_STANDING: Duration = Duration::from_secs(8);

/// A wait by one clock that outlasts `time` by another. Their speeds may differ by 10%.
const fn with_margin(time: Duration) -> Duration {
    Duration::from_micros(time.as_micros() as u64 * 115 / 100)
}

/// The figures in the comments are for the default of 5 s.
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
    /// 3 s: how long an answer lets this member run, from when it sent the ping.
    pub(super) fn lease(self) -> Duration {
        (self.failover * 3 / 5).min(LONGEST_LEASE)
    }

    /// 3.45 s: what each ping asks the peer to promise. It always outlasts the lease.
    pub(super) fn promise(self) -> Duration {
        with_margin(self.failover * 3 / 5)
    }

    /// 500 ms between pings to a witness, so that a stall of 2 s does not use up the lease.
    pub(super) fn ping(self) -> Duration {
        self.lease() / 6
    }

    /// 700 ms: members that are not each other's witnesses take turns to ping, this far apart.
    pub(super) fn turn(self) -> Duration {
        self.lease() * 7 / 30
    }

    /// 1.65 s: even a peer that takes turns should have answered a ping this recent.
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

    /// 1.25 s: a peer counts as answering if it has answered a ping this recent.
    pub(super) fn answering(self) -> Duration {
        self.ping() * 5 / 2
    }

    /// 2 s: a member takes over only if a read this recent has shown that it is a member itself.
    pub(super) fn in_touch(self) -> Duration {
        self.lease() * 2 / 3
    }

    /// 1 s: a gap this long between two steps means that this process was paused.
    pub(super) fn pause(self) -> Duration {
        self.lease() / 3
    }

    /// 2.75 s: a silence that is no mere stall. Two in short order make a link count as lost.
    pub(super) fn trouble(self) -> Duration {
        self.failover * 11 / 20
    }

    /// 4 s: a silence after which a link counts as lost. A dead peer has been declared by then.
    pub(super) fn lost(self) -> Duration {
        self.failover * 4 / 5
    }

    /// 750 ms: the time that everyone's complaints get to arrive, before a member yields to another.
    pub(super) fn settle(self) -> Duration {
        (self.failover * 3 / 20).min(Duration::from_secs(2))
    }

    /// 25 s: how long a link that was lost has to work before a member comes back for it. A link that
    /// flips every 20 s then moves identities once.
    pub(super) fn hold_down(self) -> Duration {
        self.failover * 5
    }

    /// 10 s: how long an actor that has work to do stays suspended, before it is ended.
    pub(super) fn suspension(self) -> Duration {
        self.failover * 2
    }

    /// How long a join waits for the member to take part. The first member needs most of it.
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
