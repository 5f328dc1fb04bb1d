//! The highest clock value that an honest member can have.
//!
//! Each member has a logical clock, from which it issues fencing tokens. That clock starts from the API server's time
//! in microseconds, and grows far slower than time does. Generations and runs count writes, so they stay lower still.
//! A number far beyond the server's time is therefore damaged or forged. Members pass their clocks on, so one member
//! that believed the number would spread it to all.
//!
//! The limit never depends on a node's clock. A member either believes a number, or refuses the whole record or
//! message that holds the number. A member never lowers a number to the limit, because a successor's tokens could
//! then be below its predecessor's tokens.

use jiff::Timestamp;

/// How far the limit is ahead of the API server's time: one year, in microseconds. A margin is needed because honest
/// clocks are ahead of the server's time after the server's clock has gone back. A server whose clock is off by more
/// than a year would find its own certificates invalid.
const MARGIN: u64 = 365 * 24 * 3600 * 1_000_000;

/// The highest number that a member believes, in microseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockLimit(pub u64);

/// A number that is above the [`ClockLimit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the number {0} is over a year ahead of the API server's time, which no honest clock or counter can be"
)]
pub(crate) struct ImpossibleNumber(u64);

impl ClockLimit {
    pub fn at(server_time: Timestamp) -> Self {
        Self(u64::try_from(server_time.as_microsecond()).unwrap_or(0) + MARGIN)
    }

    /// Checks clocks, ceilings, generations and runs.
    pub fn check(self, numbers: impl IntoIterator<Item = u64>) -> Result<(), ImpossibleNumber> {
        numbers
            .into_iter()
            .find(|number| *number > self.0)
            .map_or(Ok(()), |number| Err(ImpossibleNumber(number)))
    }

    /// Checks the token of a singleton's term, which starts from the server's time in milliseconds.
    pub fn check_term(self, token: u64) -> Result<(), ImpossibleNumber> {
        Self(self.0 / 1000).check([token])
    }
}
