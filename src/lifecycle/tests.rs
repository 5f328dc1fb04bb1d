//! The rules that take too long, or are too rare, to be seen through a whole member.

use std::time::Duration;

use tokio::time::Instant;

use super::*;

const RULES: Rules = Rules {
    always_runs: false,
    idle_timeout: Duration::from_secs(120),
    start_timeout: Duration::from_secs(30),
    stop_timeout: None,
};

/// An identity with a waiting cast, whose situation the test changes by hand.
struct Scene {
    lifecycle: Lifecycle,
    situation: Situation,
    began: Instant,
    now: Instant,
}

impl Scene {
    fn new(right: Right) -> Self {
        let now = Instant::now();
        let ownership = Ownership { right, has_token: true, ..Ownership::default() };
        let mut situation = Situation { ownership, ..Situation::default() };
        situation.backlog.has_waiting = true;
        situation.actor.last_used = Some(now);
        Self { lifecycle: Lifecycle::new(now), situation, began: now, now }
    }

    fn running() -> Self {
        let mut scene = Self::new(Right::Granted);
        scene.spawn();
        scene.situation.actor.has_started = true;
        assert_eq!(scene.waits_in(), State::Running);
        scene
    }

    fn advance(&mut self) -> Next {
        self.lifecycle.advance(&self.situation, &RULES, self.now)
    }

    /// Lets time pass until the machine acts. Reports are skipped.
    fn next_action(&mut self) -> Action {
        loop {
            match self.advance() {
                Next::Do(Action::ReportWait { .. }) => {}
                Next::Do(action) => return action,
                Next::Wait(time) => self.now = time.expect("the machine waits for ever"),
            }
        }
    }

    fn waits_in(&mut self) -> State {
        assert!(matches!(self.advance(), Next::Wait(_)));
        self.lifecycle.state()
    }

    fn tell(&mut self, event: Event) {
        self.lifecycle.handle(event, &RULES, self.now);
    }

    fn spawn(&mut self) {
        assert_eq!(self.next_action(), Action::ReserveSlot);
        self.tell(Event::SlotReserved { is_above_cap: false });
        assert_eq!(self.next_action(), Action::Start);
        self.tell(Event::Spawned);
    }

    fn lose(&mut self, successor: Successor) {
        let ownership = &mut self.situation.ownership;
        ownership.right = Right::Lost { is_exclusive: true };
        ownership.changes += 1;
        ownership.successor = successor;
        self.situation.actor.is_paused = true;
    }

    fn elapsed(&self) -> Duration {
        self.now - self.began
    }
}

#[test]
fn a_start_passes_through_each_wait_and_no_wait_polls() {
    let mut scene = Scene::new(Right::Pending);
    scene.situation.ownership.has_token = false;
    let assert_waits = |scene: &mut Scene, state| {
        assert_eq!(scene.advance(), Next::Wait(Some(scene.now + LONG_WAIT)), "only the report has a timer");
        assert_eq!(scene.lifecycle.state(), state);
    };
    assert_waits(&mut scene, State::AwaitingOwnership);
    assert!(scene.lifecycle.interests().cluster);

    scene.situation.ownership.right = Right::HeldBy("a".into());
    assert_eq!(scene.advance(), Next::Do(Action::AskForRelease("a".into())));
    assert_waits(&mut scene, State::AwaitingRelease);

    scene.tell(Event::Asked { has_released: true });
    scene.situation.ownership.right = Right::Granted;
    assert_eq!(scene.advance(), Next::Do(Action::ReserveSlot));
    assert_waits(&mut scene, State::AwaitingSlot);

    scene.tell(Event::SlotReserved { is_above_cap: false });
    assert_waits(&mut scene, State::AwaitingToken);

    scene.situation.ownership.has_token = true;
    assert_eq!(scene.advance(), Next::Do(Action::Start));
    scene.tell(Event::Spawned);
    assert_waits(&mut scene, State::Starting);
}

#[test]
fn casts_wait_for_a_day_of_failed_starts_and_no_longer() {
    let mut scene = Scene::new(Right::Granted);
    let mut starts = 0;
    loop {
        match scene.next_action() {
            Action::ReserveSlot => scene.tell(Event::SlotReserved { is_above_cap: false }),
            Action::Start => {
                starts += 1;
                scene.tell(Event::Ended(Ending { has_failed: true, ..Ending::default() }));
            }
            Action::RefuseCalls => assert!(starts >= 8),
            action => break assert_eq!(action, Action::Discard(LossCause::NoStart)),
        }
    }
    assert_eq!(scene.elapsed(), Duration::from_secs(24 * 3600));
    assert!((17_280..17_300).contains(&starts), "{starts}");
}

#[test]
fn a_backlog_that_the_new_owner_refuses_is_worked_off_here() {
    let mut scene = Scene::running();
    scene.lose(Successor::Reachable);
    while let action @ Action::Forward { .. } = scene.next_action() {
        assert_eq!(action, Action::Forward { is_probe: true });
        scene.tell(Event::Forwarded { has_progress: false, may_have_arrived: false });
    }
    assert_eq!((scene.waits_in(), scene.elapsed()), (State::Running, Duration::from_secs(1)));
    scene.situation.backlog.has_waiting = false;
    assert_eq!(scene.next_action(), Action::Pause);
}

#[test]
fn no_cast_is_handled_here_once_an_earlier_cast_may_have_reached_the_new_owner() {
    let mut scene = Scene::running();
    scene.situation.actor.has_message = true;
    scene.lose(Successor::Reachable);
    assert_eq!(scene.next_action(), Action::Forward { is_probe: true });
    scene.tell(Event::Forwarded { has_progress: false, may_have_arrived: true });
    scene.situation.ownership.successor = Successor::Expected;
    assert_eq!(scene.next_action(), Action::Pause);
    scene.now += Duration::from_secs(100);
    assert!(
        !matches!(scene.advance(), Next::Do(Action::Discard(_))),
        "the limit counts from the actor's end"
    );
    scene.tell(Event::Ended(Ending::default()));
    assert_eq!(scene.next_action(), Action::Discard(LossCause::NoSuccessor));
    assert_eq!(scene.elapsed(), Duration::from_secs(160));
}

#[test]
fn a_regained_identity_does_not_start_while_its_casts_may_come_back() {
    let mut scene = Scene::new(Right::Granted);
    scene.lose(Successor::Reachable);
    assert_eq!(scene.next_action(), Action::Forward { is_probe: true });
    scene.situation.ownership.right = Right::Granted;
    scene.situation.ownership.changes += 1;
    assert_eq!(scene.waits_in(), State::HandingOver);
    scene.tell(Event::Forwarded { has_progress: false, may_have_arrived: false });
    scene.spawn();
}

#[test]
fn a_revocation_kills_the_actor_and_takes_back_the_casts_on_their_way_before_it_reports_them() {
    let mut scene = Scene::running();
    scene.lose(Successor::Reachable);
    assert_eq!(scene.next_action(), Action::Forward { is_probe: true });
    let right = Right::Lost { is_exclusive: false };
    scene.situation.ownership = Ownership { right, changes: 1, is_revoked: true, ..Ownership::default() };
    assert_eq!(
        [(); 3].map(|()| scene.next_action()),
        [Action::Kill(KillCause::Revoked), Action::CancelRequest, Action::Discard(LossCause::Revoked)]
    );
    scene.situation.backlog.has_waiting = false;
    assert_eq!(scene.waits_in(), State::Stopping(StopStep::Killed));
    scene.tell(Event::Ended(Ending { has_failed: true, ..Ending::default() }));
    assert_eq!((scene.next_action(), scene.elapsed()), (Action::Remove, Duration::ZERO));
}
