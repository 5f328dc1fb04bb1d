//! The model of how `entity::Directory` starts, stops and hands over a member's entities, and of the end of the
//! member's leave.

use std::time::Duration;

use super::{
    IDENTITIES, KIND, MILLISECOND, SECOND, Time,
    broken::BrokenRule,
    event::{Frame, Undo},
    process::{Activation, Entry},
    world::World,
};

const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_TIMEOUT: Time = 6 * SECOND;

impl World {
    /// Moves each identity on by one step, as if every identity were called all the time. Returns whether an epoch
    /// was released.
    pub fn work(&mut self, me: usize) -> bool {
        for identity in 0..IDENTITIES {
            match self.processes[me].host.activations[identity] {
                Some(_) => self.run_activation(me, identity),
                None => self.prepare(me, identity),
            }
        }
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        let host = &mut process.host;
        let is_free = |epoch: &mut u64| host.entries.iter().flatten().all(|it| it.holds != Some(*epoch));
        let free: Vec<u64> = host.held.extract_if(.., is_free).collect();
        for epoch in &free {
            process.machine.released(KIND, *epoch, now);
        }
        !free.is_empty()
    }

    fn prepare(&mut self, me: usize, identity: usize) {
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        let is_ending = process.ending.is_some();
        let held = now < process.host.lease;
        let host = &mut process.host;
        let mut holders = host.holders(identity);
        if self.broken == Some(BrokenRule::OldOwnerIsNotAsked) {
            holders.iter_mut().for_each(Vec::clear);
        }
        if host.entries[identity].is_none() && held && !is_ending && holders.is_some() {
            host.tenures += 1;
            host.entries[identity] = Some(Entry { tenure: host.tenures, ..Entry::default() });
        }
        let Some(entry) = &mut host.entries[identity] else { return };
        if entry.revoked || entry.holds.is_some() || is_ending {
            return self.remove_entry(me, identity);
        }
        let unasked = holders.map(|all| all.into_iter().find(|it| !entry.released_by.contains(it)));
        entry.is_cleared |= unasked == Some(None);
        if entry.is_cleared && held {
            self.start(me, identity);
        } else if let Some(Some(holder)) = unasked.filter(|_| !entry.is_cleared) {
            let tenure = entry.tenure;
            self.send(me, holder[1..].parse().unwrap(), Frame::Release { identity, tenure });
        }
    }

    fn run_activation(&mut self, me: usize, identity: usize) {
        let process = &mut self.processes[me];
        let now = process.clock(self.now);
        let held = now < process.host.lease;
        let host = &mut process.host;
        let Some(activation) = &mut host.activations[identity] else { return };
        if process.ending.is_some() || (self.idling && self.random.u8(..) < 8) {
            activation.stopping.get_or_insert(now);
        }
        // `post_stop` takes a short time, and for a few entities a long time.
        let takes = Duration::from_millis(if activation.serial % 16 == 0 && self.idling { 2000 } else { 20 });
        let killed =
            activation.revoked || activation.stopping.is_some_and(|since| since + STOP_TIMEOUT <= now);
        let stopped = held && activation.stopping.is_some_and(|since| since + takes <= now);
        let is_cleared = host.entries[identity].as_ref().is_some_and(|entry| entry.is_cleared);
        if held && !killed {
            self.check_message(me, identity);
        }
        if !killed && !stopped {
            return;
        }
        self.processes[me].host.activations[identity] = None;
        // An actor that still has messages waiting is started again, even if its member has given the identity up.
        if !killed && is_cleared && self.idling && self.random.u8(..4) == 0 {
            self.start(me, identity);
        }
        match &mut self.processes[me].host.activations[identity] {
            Some(next) => next.stopping = Some(now),
            None => self.remove_entry(me, identity),
        }
    }

    fn remove_entry(&mut self, me: usize, identity: usize) {
        for (asker, tenure) in self.processes[me].host.entries[identity].take().unwrap().askers {
            self.asked_to_release(me, asker, identity, tenure);
        }
    }

    pub fn asked_to_release(&mut self, me: usize, asker: usize, identity: usize, tenure: u64) {
        let process = &mut self.processes[me];
        match &mut process.host.entries[identity] {
            Some(entry) => drop(entry.askers.insert(asker, tenure)),
            None => {
                let clock = process.machine.tokens.clock();
                self.send(me, asker, Frame::Released { identity, tenure, clock });
            }
        }
    }

    pub fn released_by(&mut self, me: usize, holder: usize, identity: usize, tenure: u64, clock: u64) {
        let process = &mut self.processes[me];
        let entry = process.host.entries[identity].as_mut().filter(|entry| entry.tenure == tenure);
        if let Some(entry) = entry {
            process.machine.tokens.pass_peer(clock).unwrap();
            entry.released_by.push(self.ids[holder].as_str().into());
            process.host.stirred = true;
            self.ledger.tally.single_releases += 1;
        }
    }

    pub fn start(&mut self, me: usize, identity: usize) {
        let process = &mut self.processes[me];
        let Some(token) = process.host.has_permit().then(|| process.machine.tokens.issue()).flatten() else {
            return;
        };
        self.ledger.tally.activations += 1;
        let serial = self.ledger.tally.activations;
        let activation = Activation { serial, token, stopping: None, revoked: false };
        process.host.activations[identity] = Some(activation);
        self.check_start(me, identity, activation);
    }

    /// Ends the process of a member that is leaving or evicted, once its entities are gone or its time is up.
    pub fn end_if_drained(&mut self, me: usize) {
        let process = &mut self.processes[me];
        if !process.situation.leaving && !process.situation.evicted {
            return;
        }
        let since = *process.ending.get_or_insert(self.now);
        let drained = process.host.entries.iter().all(Option::is_none);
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
