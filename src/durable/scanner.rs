//! Decides when a member scans the store, and what each scan asks for.
//!
//! Every scan makes the due timers ready. About once a second a scan also begins a *round*, which sweeps this member's share
//! of the receivers for ready messages, a page at a time. A round always begins at the start of its share, so a message that
//! commits behind the sweep is found by the next round. The shares move on by one each second, so a host that cannot scan
//! leaves no receiver out for long.

use std::{
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use crate::{
    store::{Key, Scan, Scanned},
    time::to_micros,
};

/// The time between rounds, and between writes of the store's header.
const PERIOD: Duration = Duration::from_secs(1);
/// The shortest time between two scans for timers, in the whole cluster.
const TIMER_GAP: Duration = Duration::from_millis(25);
const PAGE: usize = 500;

/// This member's place among the hosts with a store.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub index: u64,
    pub count: u64,
}

#[derive(Default)]
pub(super) struct Scanner {
    /// The receivers that the present round has yet to sweep.
    rest: Option<RangeInclusive<Key>>,
    /// When a page was last swept, and when the header was last written.
    swept: Option<Instant>,
    beaten: Option<Instant>,
    next_timer: Option<SystemTime>,
    has_more_timers: bool,
    /// The present round or the last scan has had a full page.
    is_crowded: bool,
    /// The earliest due time that the present round has seen.
    oldest: Option<SystemTime>,
    hosts: u32,
}

impl Share {
    fn receivers(self, now: SystemTime) -> RangeInclusive<Key> {
        let index: u64 = (self.index + to_micros(now) / 1_000_000) % self.count;
        let boundary = |index: u64| (u128::from(index) << 64) / u128::from(self.count);
        let key = |start: u128, filling: u8| {
            let mut key = Key([filling; 32]);
            key.0[..8].copy_from_slice(&(start as u64).to_be_bytes());
            key
        };
        key(boundary(index), 0)..=key(boundary(index + 1) - 1, u8::MAX)
    }
}

impl Scanner {
    /// `share` is `None` while this member is no host. `now` is the store's time.
    pub fn next(
        &mut self,
        header: (Key, u64),
        share: Option<Share>,
        now: SystemTime,
        instant: Instant,
    ) -> Scan {
        let is_long_ago = |time: Option<Instant>| time.is_none_or(|time| time + PERIOD <= instant);
        self.hosts = share.map_or(1, |share| share.count as u32);
        let beats: bool = is_long_ago(self.beaten);
        if self.rest.is_none() && beats {
            self.rest = share.map(|share| share.receivers(now));
            self.oldest = None;
        }
        // Timers come first, because those of other kinds may be waiting behind a crowd.
        let sweep = self.rest.clone().filter(|_| !self.has_more_timers || is_long_ago(self.swept));
        Scan { header, beats, sweep, limit: PAGE }
    }

    /// Takes the answer to a scan that was sent at `instant`.
    pub fn take(
        &mut self,
        scan: &Scan,
        Scanned { timers, next_timer, heads, .. }: &Scanned,
        instant: Instant,
    ) {
        self.is_crowded = self.has_more_timers || (self.is_crowded && self.rest.is_some());
        self.beaten = if scan.beats { Some(instant) } else { self.beaten };
        self.next_timer = *next_timer;
        self.has_more_timers = timers.len() >= PAGE;
        if let Some(sweep) = &scan.sweep {
            self.swept = Some(instant);
            self.rest = heads.get(PAGE - 1).map(|last| last.receiver..=*sweep.end());
            self.oldest = heads.iter().map(|head| head.due).chain(self.oldest).min();
        }
        self.is_crowded |= self.has_more_timers || self.rest.is_some();
    }

    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// For how long the oldest ready message of the last round has been due. `None` while a round is under way.
    pub fn overdue(&self, now: SystemTime) -> Option<Duration> {
        self.rest
            .is_none()
            .then(|| self.oldest.and_then(|due| now.duration_since(due).ok()).unwrap_or_default())
    }

    /// How long after the last scan the next scan is due. `new_timer` is a timer that the last scan may not have seen.
    pub fn pause(&self, new_timer: Option<SystemTime>, now: SystemTime, instant: Instant) -> Duration {
        if self.has_more_timers || self.rest.is_some() {
            return Duration::ZERO;
        }
        let until_beat: Duration =
            self.beaten.map_or(Duration::ZERO, |time| (time + PERIOD).duration_since(instant));
        let until =
            |timer: SystemTime| timer.duration_since(now).unwrap_or_default().max(TIMER_GAP * self.hosts);
        self.next_timer.into_iter().chain(new_timer).map(until).fold(until_beat, Duration::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::from_micros;

    #[test]
    fn the_shares_cover_all_receivers_and_each_host_takes_each_share_in_turn() {
        for count in [1, 3, 7] {
            let share =
                |index, second: u64| Share { index, count }.receivers(from_micros(second * 1_000_000));
            let shares: Vec<_> = (0..count).map(|index| share(index, 0)).collect();
            assert_eq!(shares, Vec::from_iter((0..count).map(|second| share(0, second))));
            assert_eq!(
                [*shares[0].start(), *shares[count as usize - 1].end()],
                [Key([0; 32]), Key([255; 32])]
            );
            let start = |key: &Key| u64::from_be_bytes(key.0[..8].try_into().unwrap());
            assert!(shares.array_windows().all(|[one, next]| start(one.end()) + 1 == start(next.start())));
        }
    }
}
