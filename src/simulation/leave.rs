//! The steps of a leave or an eviction, as in `api/leave.rs` and `api/drain.rs`.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    MILLISECOND, SECOND, Time,
    event::{Event, Undo},
    world::World,
};

/// The time that the actors of an evicted member get.
const AFTER_EVICTION: Duration = Duration::from_millis(1500);
/// How long a leave waits for killed actors.
const KILL_WAIT: Duration = Duration::from_millis(250);
/// How long the last steps take, once the actors are gone.
const DEPARTURE: Time = 20 * MILLISECOND;

impl World {
    /// Takes the next step of the member's leave, if the member is leaving or evicted.
    pub fn follow_leave(&mut self, me: usize) {
        let process = &self.processes[me];
        if !process.is_leaving && !process.situation.evicted {
            return;
        }
        let now: Instant = self.clock(me);
        let deadline: Instant =
            now + if process.situation.evicted { AFTER_EVICTION } else { self.leave_time };
        if process.stop_by.is_none_or(|stop_by| deadline < stop_by) {
            self.begin_drain(me, deadline);
        }
        let is_unannounced: bool = self.api.record(me).is_some_and(|record| !record.leaving);
        if self.processes[me].is_leaving && is_unannounced && self.can_write(me) {
            self.api.change(me, |_, record| record.iter_mut().for_each(|record| record.leaving = true));
        }

        let process = &mut self.processes[me];
        let stop_by: Instant = process.stop_by.unwrap();
        let is_empty: bool = process.host.mailboxes.iter().all(Option::is_none) && !process.has_term();
        if process.situation.leaving {
            return;
        }
        if is_empty || (process.has_killed_actors && stop_by + KILL_WAIT <= now) {
            process.situation.leaving = true;
            self.schedule(self.now + DEPARTURE, me, Event::Departure);
        } else if stop_by <= now && !process.has_killed_actors {
            process.has_killed_actors = true;
            process.host.wake_all();
            process.wake_candidate();
            let at: Time = process.when(now + KILL_WAIT);
            self.schedule(at, me, Event::Nudge);
        }
    }

    fn begin_drain(&mut self, me: usize, deadline: Instant) {
        let process = &mut self.processes[me];
        process.stop_by = Some(deadline);
        process.situation.draining = true;
        process.host.begin_leave();
        process.wake_candidate();
        let at: Time = process.when(deadline);
        if process.terms.term.as_ref().is_some_and(|term| term.is_last) {
            self.note_change_of_terms(me);
        }
        self.schedule(at, me, Event::Nudge);
    }

    /// Removes the member's record, says farewell and ends the process.
    pub fn depart(&mut self, me: usize) {
        self.log(|| format!("m{me:02} has left"));
        self.processes[me].alive = false;
        if self.can_write(me) {
            self.api.change(me, |_, record| *record = None);
        }
        self.hang_up(me, true);
        // A process can leave and live on.
        if self.random.bool() || self.api.record(me).is_some() {
            self.undo.push((self.now + SECOND, Undo::Delete(me)));
        }
    }
}
