//! When a reminder fires.

use std::time::{Duration, SystemTime};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use jiff_zoned::{Timestamp, tz::TimeZone};

use crate::{
    text::{Escaped, setting},
    time::{from_micros, time_after, to_micros},
};

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// Each missed tick of a cron expression has to be searched for, so the count ends here.
const MOST_CRON_TICKS: u64 = 10_000;

/// When a [reminder](crate::Turn::remind) fires. All times are by the store's clock.
#[derive(Clone, Debug)]
pub struct Schedule(Plan);

#[derive(Clone, Debug)]
enum Plan {
    After(Duration),
    At(SystemTime),
    Repeating(Repeat),
}

/// Why a [`Schedule`] is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ScheduleError(String);

/// A repeating schedule, as it is stored. It has either a period, or an expression and a time zone.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Repeat {
    #[prost(uint64, tag = "1")]
    period_micros: u64,
    #[prost(string, tag = "2")]
    expression: String,
    #[prost(string, tag = "3")]
    time_zone: String,
}

/// One firing of a repeating reminder.
#[derive(Debug, PartialEq)]
pub(super) struct Firing {
    /// How many ticks the firing stands for.
    pub ticks: u64,
    pub next: SystemTime,
}

impl Schedule {
    /// Once, `delay` after [`Turn::now`](crate::Turn::now).
    pub fn after(delay: Duration) -> Self {
        Self(Plan::After(delay))
    }

    /// Once, at `time`. A time that has passed fires at once.
    pub fn at(time: SystemTime) -> Self {
        Self(Plan::At(time))
    }

    /// One `period` after [`Turn::now`](crate::Turn::now), and then after each further `period`. A late firing does not
    /// shift the later ticks.
    ///
    /// # Errors
    /// If `period` is under a second.
    pub fn every(period: Duration) -> Result<Self, ScheduleError> {
        if period < SHORTEST_PERIOD {
            return Err(ScheduleError(format!(
                "a reminder's period has to be at least 1 s, and is {period:?}"
            )));
        }
        let period_micros: u64 = to_micros(time_after(SystemTime::UNIX_EPOCH, period));
        Ok(Self(Plan::Repeating(Repeat { period_micros, ..Repeat::default() })))
    }

    /// Whenever the clocks in `time_zone` match a cron `expression`.
    ///
    /// The expression has the five fields of a crontab, such as `0 9 * * MON-FRI`, or six with the seconds first, or is a
    /// name such as `@daily`. The time zone is `UTC`, or an IANA name such as `Europe/Berlin`.
    ///
    /// On a day when the clocks change, an expression with fixed times fires once for each time, and a time that is skipped
    /// fires when the clocks have jumped. An expression with `*` or a step in its time fields follows the real time.
    ///
    /// # Errors
    /// If the expression is malformed or can never match, or the time zone is unknown.
    pub fn cron(expression: &str, time_zone: &str) -> Result<Self, ScheduleError> {
        let repeat = Repeat {
            period_micros: 0,
            expression: setting(expression).unwrap_or_default(),
            time_zone: setting(time_zone).unwrap_or_default(),
        };
        repeat.calendar()?.next_after(SystemTime::UNIX_EPOCH)?;
        Ok(Self(Plan::Repeating(repeat)))
    }

    /// The first time at which the reminder is due, and what follows.
    pub(super) fn begin(self, now: SystemTime) -> (SystemTime, Option<Repeat>) {
        match self.0 {
            Plan::After(delay) => (time_after(now, delay), None),
            Plan::At(time) => (time_after(time, Duration::from_nanos(999)).max(now), None),
            // An expression that has matched in the past matches again, unless the clock is at the end of the calendar.
            Plan::Repeating(repeat) => {
                (repeat.fire(now, now).map_or(from_micros(u64::MAX), |it| it.next), Some(repeat))
            }
        }
    }
}

impl Repeat {
    /// The firing at `now` for the tick at `due`. The error is a schedule that only another build understands.
    pub fn fire(&self, due: SystemTime, now: SystemTime) -> Result<Firing, ScheduleError> {
        if let Some(missed) = to_micros(now).saturating_sub(to_micros(due)).checked_div(self.period_micros) {
            let span: u64 = (missed + 1).saturating_mul(self.period_micros);
            return Ok(Firing { ticks: missed + 1, next: time_after(due, Duration::from_micros(span)) });
        }
        let calendar: Calendar<'_> = self.calendar()?;
        let mut firing = Firing { ticks: 1, next: calendar.next_after(due)? };
        while firing.next <= now {
            firing.ticks += 1;
            firing.next =
                calendar.next_after(if firing.ticks < MOST_CRON_TICKS { firing.next } else { now })?;
        }
        Ok(firing)
    }

    fn calendar(&self) -> Result<Calendar<'_>, ScheduleError> {
        let parser =
            CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron: Cron = parser.parse(&self.expression).map_err(|error| {
            ScheduleError(format!(
                "the cron expression \"{}\" is malformed: {}",
                Escaped(&self.expression),
                Escaped(&error.to_string())
            ))
        })?;
        let zone: Option<TimeZone> = TimeZone::get(&self.time_zone).ok().filter(|zone| !zone.is_unknown());
        let zone: TimeZone = zone.ok_or_else(|| {
            ScheduleError(format!(
                "the time zone \"{}\" is unknown; give `UTC`, or an IANA name such as `Europe/Berlin`",
                Escaped(&self.time_zone)
            ))
        })?;
        Ok(Calendar { expression: &self.expression, cron, zone })
    }
}

struct Calendar<'a> {
    expression: &'a str,
    cron: Cron,
    zone: TimeZone,
}

impl Calendar<'_> {
    fn next_after(&self, time: SystemTime) -> Result<SystemTime, ScheduleError> {
        let second =
            Timestamp::from_second((to_micros(time) / 1_000_000).cast_signed()).unwrap_or(Timestamp::MAX);
        let next = self.cron.find_next_occurrence(&second.to_zoned_datetime(self.zone.clone()), false);
        next.map(|next| from_micros(next.timestamp().as_microsecond().cast_unsigned())).map_err(|_| {
            ScheduleError(format!("the cron expression \"{}\" never matches", Escaped(self.expression)))
        })
    }
}

#[cfg(test)]
mod tests;
