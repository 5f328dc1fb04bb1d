//! Numbers a member's calls to durable actors, so that an actor keeps only the replies that may still be asked for.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::message::CallNumber;

pub(super) struct Numbers {
    caller: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last: u64,
    /// For the hash of each actor with calls under way, the number of the call in each slot.
    slots: HashMap<u64, Vec<Option<u64>>>,
}

/// The call counts as under way until this value is dropped.
pub(super) struct Numbered<'a> {
    numbers: &'a Numbers,
    target: u64,
    pub number: CallNumber,
}

impl Numbers {
    pub fn new(caller: u64) -> Self {
        Self { caller, state: Mutex::default() }
    }

    pub fn next(&self, target: u64) -> Numbered<'_> {
        let state = &mut *self.state.lock();
        state.last += 1;
        let slots: &mut Vec<Option<u64>> = state.slots.entry(target).or_default();
        let slot: usize = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        slots.resize(slots.len().max(slot + 1), None);
        slots[slot] = Some(state.last);
        let lowest: u64 = slots.iter().flatten().copied().fold(state.last, u64::min);
        let number = CallNumber { caller: self.caller, number: state.last, lowest, slot: slot as u32 };
        Numbered { numbers: self, target, number }
    }
}

impl Drop for Numbered<'_> {
    fn drop(&mut self) {
        let all = &mut self.numbers.state.lock().slots;
        let Some(slots) = all.get_mut(&self.target) else { return };
        slots[self.number.slot as usize] = None;
        while slots.pop_if(|number| number.is_none()).is_some() {}
        if slots.is_empty() {
            all.remove(&self.target);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_call_holds_its_slot_and_the_lowest_number_of_its_own_target_only() {
        let numbers = Numbers::new(7);
        let next = |target| numbers.next(target).number;
        let stuck = numbers.next(1);
        assert_eq!(next(1), CallNumber { caller: 7, number: 2, lowest: 1, slot: 1 });
        assert_eq!(next(1), CallNumber { caller: 7, number: 3, lowest: 1, slot: 1 });
        assert_eq!(next(2), CallNumber { caller: 7, number: 4, lowest: 4, slot: 0 });
        drop(stuck);
        assert_eq!(next(1), CallNumber { caller: 7, number: 5, lowest: 5, slot: 0 });
        assert!(numbers.state.lock().slots.is_empty());
    }
}
