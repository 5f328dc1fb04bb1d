//! A linked peer sends a number that no honest member can reach.

use super::{
    SECOND,
    api::date,
    event::Frame,
    world::{Spec, World},
};
use crate::{
    membership::MemberKey,
    ownership::{
        claim::{Change, Claim},
        control::{Answer, Briefing, Control, Ping, PodName, Report, Runner, ViewSummary},
    },
};

/// One message for each field that can hold `number`. The messages that report on a third member name `m02`.
fn messages_with(number: u64) -> Vec<Control> {
    let member = MemberKey::of("m02");
    let view = ViewSummary::default();
    let ping = Ping {
        number: 0,
        generation: 1,
        run: 0,
        promise: 0,
        clock: 0,
        ceiling: 0,
        stopped: 0,
        view,
        blind: false,
    };
    let report = Report { member, through: 0, refused: 0, ceiling: 0, stopped: 0, clock: 0 };
    let claim = |stamp| Control::Claim { kind: "other".into(), number: 1, claim: Claim::default(), stamp };
    let change = Change::between(&Claim::default(), &Claim::default());
    let pod = PodName { namespace: "ns".into(), name: "m99".into(), uid: "m99".into(), started: date(0) };
    let runners = vec![Runner { id: "m99".into(), run: number, pod }];
    let briefing = Briefing { running: Vec::new(), complete: None, silent: runners.clone(), clock: 0 };
    let answer = |briefing| Control::Answer(Answer { number: 1, promised: true, briefing: Some(briefing) });
    vec![
        Control::Ping(Ping { clock: number, ..ping.clone() }),
        Control::Ping(Ping { ceiling: number, ..ping.clone() }),
        Control::Ping(Ping { run: number, ..ping.clone() }),
        Control::Ping(Ping { generation: number, ..ping }),
        claim((0, number)),
        claim((number, 0)),
        Control::Change { kind: "other".into(), number: 2, change, stamp: (0, number) },
        Control::Report(Report { stopped: 100, clock: number, ..report }),
        Control::Report(Report { ceiling: number, ..report }),
        Control::Gone(vec![(number, member)]),
        Control::Runners(runners),
        answer(Briefing { silent: Vec::new(), clock: number, ..briefing.clone() }),
        answer(briefing),
    ]
}

#[test]
fn a_message_with_an_impossible_number_is_refused_and_harms_no_token() {
    for (seed, message) in (0..).zip([u64::MAX, 1 << 60].into_iter().flat_map(messages_with)) {
        let mut world = World::new(seed);
        world.deploy(&[0, 1, 2], |_, node| Spec::host_on(node));
        let before = world.placement();
        let links = world.links;
        world.has_forgeries = true;
        world.send(1, 0, Frame::Control(message.clone()));
        world.expect(&before, &[], 2 * SECOND, 3 * SECOND);

        // Whoever takes over from the sender starts above the ceiling that the sender's witnesses have heard.
        world.kill(1, false);
        world.served_within(5 * SECOND);
        let limit = date(world.now + 60 * SECOND).as_microsecond().unsigned_abs();
        assert!(world.processes.iter().all(|it| it.machine.tokens.clock() < limit), "{message:?}");
        assert!(world.links > links, "the link outlived {message:?}");
    }
}
