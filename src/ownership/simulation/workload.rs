//! The activations of a member, and the end of its leave.

use std::time::Duration;

use super::{
    IDENTITIES, KIND, MILLISECOND, SECOND, Time,
    event::Undo,
    process::{Activation, Permit, Rules},
    world::World,
};

const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_TIMEOUT: Time = 6 * SECOND;

impl World {
    /// Every identity is called all the time. Returns whether an epoch was released.
    pub fn work(&mut self, me: usize) -> bool {
        let mut released = false;
        for identity in 0..IDENTITIES {
            let process = &mut self.processes[me];
            let now = process.clock(self.now);
            let (held, host) = (now < process.host.lease, &mut process.host);
            let Some(activation) = &mut host.activations[identity] else {
                if held && process.ending.is_none() && host.permit.may_start(host.keys[identity], now) {
                    self.start(me, identity);
                }
                continue;
            };
            if process.ending.is_some() || (self.idling && self.random.u8(..) < 8) {
                activation.stopping.get_or_insert(now);
            }
            // `post_stop` takes a while, and for a few entities a long while.
            let takes =
                Duration::from_millis(if activation.serial % 16 == 0 && self.idling { 2000 } else { 20 });
            let killed = activation.revoked
                || activation.killed_at.is_some_and(|at| at <= now)
                || activation.stopping.is_some_and(|since| since + STOP_TIMEOUT <= now);
            let stopped = held && activation.stopping.is_some_and(|since| since + takes <= now);
            let holds = activation.holds;
            if held && !killed {
                self.check_message(me, identity);
            }
            if killed || stopped {
                let process = &mut self.processes[me];
                process.host.activations[identity] = None;
                if let Some(epoch) =
                    holds.filter(|_| process.host.activations.iter().flatten().all(|it| it.holds != holds))
                {
                    match &mut process.rules {
                        Rules::Present(machine) => machine.released(KIND, epoch, now),
                        Rules::Release1(machine) => machine.released(KIND, epoch),
                    }
                    released = true;
                }
            }
        }
        released
    }

    pub fn start(&mut self, me: usize, identity: usize) {
        let process = &mut self.processes[me];
        let token = match (&process.rules, &process.host.permit) {
            (Rules::Present(machine), Permit::Present(_)) => match machine.tokens.issue() {
                None => return,
                token => token,
            },
            _ => None,
        };
        self.ledger.tally.activations += 1;
        let serial = self.ledger.tally.activations;
        let activation =
            Activation { serial, token, stopping: None, killed_at: None, holds: None, revoked: false };
        process.host.activations[identity] = Some(activation);
        self.check_start(me, identity, activation);
    }

    /// The end of a leave or an eviction.
    pub fn end_if_drained(&mut self, me: usize) {
        let process = &mut self.processes[me];
        if !process.situation.leaving && !process.situation.evicted {
            return;
        }
        let since = *process.ending.get_or_insert(self.now);
        let drained = process.host.activations.iter().all(Option::is_none);
        if (drained && since + 20 * MILLISECOND <= self.now) || since + LEAVE_TIMEOUT <= self.now {
            process.alive = false;
            self.log(|| format!("m{me:02} has left"));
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
}
