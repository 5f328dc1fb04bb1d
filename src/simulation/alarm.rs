//! A timer that can be set again and again, without an event for each setting.

use super::Time;

#[derive(Default)]
pub struct Alarm {
    due: Option<Time>,
    /// The time of the earliest event that is on its way for this alarm.
    scheduled: Option<Time>,
}

impl Alarm {
    /// Sets the alarm. Returns the time for a new event, if no event comes early enough.
    #[must_use]
    pub fn set(&mut self, due: Option<Time>) -> Option<Time> {
        self.due = due;
        let due: Time = due.filter(|due| self.scheduled.is_none_or(|scheduled| *due < scheduled))?;
        self.scheduled = Some(due);
        self.scheduled
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// An event for this alarm has come. Returns the time for a new event, if the alarm has been put off.
    #[must_use]
    pub fn ring(&mut self, now: Time) -> Option<Time> {
        self.scheduled.take_if(|scheduled| *scheduled <= now);
        if self.is_due(now) { None } else { self.set(self.due) }
    }
}
