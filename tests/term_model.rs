//! Searches every state of a model of one singleton whose term is bound to its holder's run. A rival must never have a term
//! while the holder's actor may run. `docs/architecture.md` has the rules.
//!
//! The holder writes its standing once, with new witnesses, and either goes on with its run or begins a second run. Any message
//! or request may be late or lost, and anyone may pause, so the model includes every outage of the API server. Clocks run at one
//! speed. `WITNESSES=2,1` sets the numbers of witnesses before and after the write.

use std::{collections::HashSet, ops::Range};

const LEASE_TICKS: u8 = 2;

/// A broken rule, which the search has to catch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    RivalTakesAnExpiredLease,
    RivalTakesAnyWriteForANewRun,
    RivalTakesTheFirstRunsEndForTheSecond,
    RivalNeedsOneDeclarationLess,
    HolderReleasesBeforeItStops,
    HolderKeepsItsTermInANewRun,
    HolderIgnoresItsOwnLease,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Step {
    #[default]
    Answering,
    Reading,
    Declaring,
    Declared,
}

/// The numbers are the ticks that are left.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Witness {
    ping: u8,
    answer: u8,
    /// The holder's lease from this witness.
    granted: u8,
    promise: u8,
    step: Step,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Hash)]
enum Write {
    #[default]
    Unsent,
    Sent,
    Committed,
    Answered,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Lease {
    #[default]
    BoundToFirstRun,
    BoundToSecondRun,
    Released,
    Rivals,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    /// The witnesses of generation 0, and then those of generation 1.
    witnesses: [Witness; 4],
    write: Write,
    begins_second_run: bool,
    lease: Lease,
    has_actor: bool,
}

struct Model {
    sizes: [usize; 2],
    flaw: Option<Flaw>,
}

impl Model {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn group(&self, generation: usize) -> Range<usize> {
        generation * self.sizes[0]..self.sizes[0] + generation * self.sizes[1]
    }

    fn count(&self, state: &State, generation: usize, counts: fn(&&Witness) -> bool) -> usize {
        state.witnesses[self.group(generation)].iter().filter(counts).count()
    }

    fn has_lease(&self, state: &State, generation: usize) -> bool {
        self.count(state, generation, |it| it.granted > 0) >= self.sizes[generation].div_ceil(2)
    }

    fn is_down(&self, state: &State, generation: usize) -> bool {
        let needed = self.sizes[generation] / 2 + usize::from(!self.has(Flaw::RivalNeedsOneDeclarationLess));
        self.count(state, generation, |it| it.step == Step::Declared) >= needed
    }

    fn actor_may_run(&self, state: &State) -> bool {
        let has_lease = match state.write {
            Write::Unsent => self.has_lease(state, 0),
            Write::Sent | Write::Committed => self.has_lease(state, 0) && self.has_lease(state, 1),
            Write::Answered => self.has_lease(state, 1),
        };
        state.has_actor && (has_lease || self.has(Flaw::HolderIgnoresItsOwnLease))
    }

    fn rival_may_bid(&self, state: &State) -> bool {
        let shows_new_run = state.write >= Write::Committed
            && (state.begins_second_run || self.has(Flaw::RivalTakesAnyWriteForANewRun));
        match state.lease {
            _ if self.has(Flaw::RivalTakesAnExpiredLease) => true,
            Lease::BoundToFirstRun => self.is_down(state, 0) || self.is_down(state, 1) || shows_new_run,
            Lease::BoundToSecondRun => {
                self.is_down(state, 1)
                    || (self.is_down(state, 0) && self.has(Flaw::RivalTakesTheFirstRunsEndForTheSecond))
            }
            Lease::Released | Lease::Rivals => true,
        }
    }

    fn steps_of_witness(&self, state: &State, generation: usize, witness: Witness) -> Vec<Witness> {
        let mut next = vec![Witness { ping: LEASE_TICKS, ..witness }];
        if witness.ping > 0 && witness.step <= Step::Reading {
            // A ping during the read is answered, and the read is then ignored.
            let step = Step::Answering;
            next.push(Witness { ping: 0, answer: witness.ping, promise: LEASE_TICKS, step, ..witness });
        }
        if witness.answer > 0 {
            next.push(Witness { answer: 0, granted: witness.granted.max(witness.answer), ..witness });
        }
        let is_named_on_pod = usize::from(state.write >= Write::Committed) == generation;
        let steps: &[Step] = match witness.step {
            Step::Answering if witness.promise == 0 => &[Step::Reading],
            Step::Reading if is_named_on_pod => &[Step::Answering, Step::Declaring],
            Step::Reading => &[Step::Answering],
            Step::Declaring => &[Step::Declared],
            Step::Answering | Step::Declared => &[],
        };
        next.extend(steps.iter().map(|&step| Witness { step, ..witness }));
        next
    }

    fn steps_of_holder(&self, state: State) -> Vec<State> {
        let mut next = vec![State { has_actor: false, ..state }];
        match state.write {
            Write::Unsent => {
                next.push(State { write: Write::Sent, ..state });
                let has_actor = state.has_actor && self.has(Flaw::HolderKeepsItsTermInANewRun);
                next.push(State { write: Write::Sent, begins_second_run: true, has_actor, ..state });
            }
            Write::Sent => next.push(State { write: Write::Committed, ..state }),
            Write::Committed => {
                let has_actor = state.has_actor && self.has_lease(&state, 0);
                next.push(State { write: Write::Answered, has_actor, ..state });
            }
            Write::Answered if state.begins_second_run && state.lease != Lease::Rivals => {
                next.push(State { lease: Lease::BoundToSecondRun, has_actor: true, ..state });
            }
            Write::Answered => {}
        }
        if state.lease != Lease::Rivals && (!state.has_actor || self.has(Flaw::HolderReleasesBeforeItStops)) {
            next.push(State { lease: Lease::Released, ..state });
        }
        next
    }

    fn successors(&self, state: State) -> Vec<State> {
        let mut next = self.steps_of_holder(state);
        next.push(State { witnesses: state.witnesses.map(tick), ..state });
        next.extend(self.rival_may_bid(&state).then_some(State { lease: Lease::Rivals, ..state }));
        for generation in [0, 1] {
            for index in self.group(generation) {
                for witness in self.steps_of_witness(&state, generation, state.witnesses[index]) {
                    let mut witnesses = state.witnesses;
                    witnesses[index] = witness;
                    witnesses[self.group(generation)].sort();
                    next.push(State { witnesses, ..state });
                }
            }
        }
        next
    }

    /// Every state that can be reached, or `None` if terms can overlap.
    fn search(&self) -> Option<HashSet<State>> {
        let mut unvisited = vec![State { has_actor: true, ..State::default() }];
        let mut reached = HashSet::from_iter(unvisited.clone());
        while let Some(state) = unvisited.pop() {
            if state.lease == Lease::Rivals && self.actor_may_run(&state) {
                return None;
            }
            unvisited.extend(self.successors(state).into_iter().filter(|next| reached.insert(*next)));
        }
        Some(reached)
    }
}

fn tick(witness: Witness) -> Witness {
    let [ping, answer, granted, promise] =
        [witness.ping, witness.answer, witness.granted, witness.promise].map(|left| left.saturating_sub(1));
    Witness { ping, answer, granted, promise, ..witness }
}

#[test]
fn a_bound_term_never_overlaps_a_rivals_term() {
    let text = std::env::var("WITNESSES").unwrap_or("1,1".into());
    let sizes = Vec::from_iter(text.split(',').filter_map(|size| size.trim().parse().ok()));
    let sizes =
        <[usize; 2]>::try_from(sizes).ok().filter(|[old, new]| *old > 0 && *new > 0 && old + new <= 4);
    let model =
        Model { sizes: sizes.expect("WITNESSES has to be two numbers whose sum is 2 to 4"), flaw: None };
    let reached = model.search().expect("terms overlap");
    println!("measured: {} states with {:?} witnesses", reached.len(), model.sizes);

    let runs_after_write = |state: &State| state.write == Write::Answered && model.actor_may_run(state);
    for lease in [Lease::BoundToFirstRun, Lease::BoundToSecondRun] {
        assert!(reached.iter().any(|state| state.lease == lease && runs_after_write(state)));
    }
    assert!(reached.iter().any(|state| state.lease == Lease::Rivals && state.has_actor));
}

#[test]
fn each_broken_rule_lets_terms_overlap() {
    for flaw in [
        Flaw::RivalTakesAnExpiredLease,
        Flaw::RivalTakesAnyWriteForANewRun,
        Flaw::RivalTakesTheFirstRunsEndForTheSecond,
        Flaw::RivalNeedsOneDeclarationLess,
        Flaw::HolderReleasesBeforeItStops,
        Flaw::HolderKeepsItsTermInANewRun,
        Flaw::HolderIgnoresItsOwnLease,
    ] {
        assert!(Model { sizes: [1, 1], flaw: Some(flaw) }.search().is_none(), "{flaw:?} is not caught");
    }
}
