use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    membership::{ClockLimit, MemberKey, Standing},
    ownership::{
        Timing,
        control::{Control, Ping, PodName, ViewSummary},
        effects::Effects,
        machine::{Ownership, Role, Situation},
        snapshot::ClaimsSnapshot,
    },
};

#[derive(Default)]
struct Recorder {
    writes: Vec<Standing>,
    pings: Vec<Ping>,
}

impl Effects for Recorder {
    fn send<'a>(&mut self, _: impl Iterator<Item = &'a str>, message: &Control) {
        if let Control::Ping(ping) = message {
            self.pings.push(ping.clone());
        }
    }

    fn read(&mut self, _: &str, _: &PodName) -> u64 {
        0
    }

    fn write(&mut self, standing: &Standing) {
        self.writes.push(standing.clone());
    }

    fn list_runners(&mut self, _: u64) {}

    fn relist(&mut self) {}

    fn lease(&mut self, _: Instant) {}

    fn revoke(&mut self) {}

    fn clear(&mut self, _: usize, _: &Arc<ClaimsSnapshot>, _: Option<u64>) -> bool {
        false
    }
}

fn machine(now: Instant) -> Ownership {
    let pod = PodName {
        namespace: "shop".into(),
        name: "a".into(),
        uid: "u".into(),
        started: Timestamp::UNIX_EPOCH,
    };
    let role = Role {
        id: "a".into(),
        pod,
        kinds: vec!["cart"],
        runs_actors: true,
        timing: Timing::default(),
        time_of_day: Duration::ZERO,
    };
    let machine = Ownership::new(role, now);
    machine.tokens.set_limit(ClockLimit(1 << 60));
    machine
}

/// Whether the machine answers a ping from `peer`, whose generation is 5, with a promise.
fn promises(machine: &mut Ownership, peer: &str, now: Instant) -> bool {
    let ping = Ping {
        number: 1,
        generation: 5,
        run: 5,
        promise: 3450,
        clock: 700,
        ceiling: 900,
        stopped: 0,
        view: ViewSummary::default(),
        blind: false,
    };
    let Ok(Some(Control::Answer(answer))) = machine.receive(peer, Control::Ping(ping), now) else {
        panic!("no answer")
    };
    answer.promised
}

/// Asks the machine to give up `peer`. Returns the generation that it refuses, and the ceiling that it has heard.
fn give_up(machine: &mut Ownership, peer: &str, now: Instant) -> (u64, u64) {
    let ask = Control::Ask { member: MemberKey::of(peer), through: 5 };
    let Ok(Some(Control::Report(report))) = machine.receive("asker", ask, now) else { panic!("no report") };
    (report.refused, report.ceiling)
}

#[test]
fn the_successor_keeps_each_promise_and_each_refusal() {
    let now = Instant::now();
    let mut old = machine(now);
    assert!(promises(&mut old, "promised", now));
    assert_eq!(give_up(&mut old, "refused", now), (5, 0));
    // The refused peer has no link and is not in the view, so this makes it a former peer.
    old.advance(Situation::default(), now, &mut Recorder::default());

    let mut next = old.successor(now, &mut Recorder::default());
    assert!(!promises(&mut next, "refused", now));
    for step in 1..=7 {
        let expected = if step * 500 < 3450 { 0 } else { 5 };
        assert_eq!(give_up(&mut next, "promised", now + Duration::from_millis(step * 500)), (expected, 900));
    }
}

#[test]
fn the_successor_ends_the_run_and_repeats_no_number() {
    let now = Instant::now();
    let mut effects = Recorder::default();
    let mut old = machine(now);
    promises(&mut old, "b", now);
    old.advance(Situation::default(), now, &mut effects);
    // The panic comes when a write that begins a run has been prepared, and has not been sent.
    let in_doubt = Standing { generation: 7, run: 7, ..Standing::default() };
    old.runs.prepare(in_doubt.clone(), Timing::default(), now);

    let mut next = old.successor(now, &mut effects);
    assert_eq!(effects.writes, [in_doubt]);
    assert!(next.claims[0].number > old.claims[0].number);
    next.written(Some(1), now, &mut effects);
    next.advance(Situation::default(), now, &mut effects);
    let [before, after] = &effects.pings[..] else { panic!("{:?}", effects.pings) };
    assert!(after.number > before.number && after.clock >= 700);
    assert_eq!((after.generation, after.run, after.stopped, next.active_run()), (7, 0, 7, None));
}
