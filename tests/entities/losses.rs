//! What is lost all the same, and what the application and the log are told.

use std::io::Write;

use ractor_kube::{DeadLetter, local::Fault};
use tracing::subscriber::DefaultGuard;

use crate::{worker::*, *};

/// The warnings of this thread, and the dead letters of the members that are set up with it.
#[derive(Clone, Default)]
pub struct Reports {
    log: Arc<Mutex<Vec<u8>>>,
    letters: Arc<Mutex<Vec<DeadLetter>>>,
}

impl Write for Reports {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.log.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Reports {
    pub fn capture() -> (Self, DefaultGuard) {
        // With one subscriber in the process, tracing would let other tests' threads turn our warnings off for good.
        static OTHER: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        OTHER.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
        let reports = Self::default();
        let writer = reports.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter("warn")
            .with_ansi(false)
            .with_writer(move || writer.clone());
        (reports, tracing::subscriber::set_default(subscriber.finish()))
    }

    pub fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.log.lock().unwrap()).lines().map(String::from).collect()
    }

    async fn host(&self, works: &Works, builder: Builder) -> Cluster {
        let letters = self.letters.clone();
        let builder = builder.on_dead_letter(move |letter| letters.lock().unwrap().push(letter));
        works.hosting(builder, |kind| kind).join().await.unwrap()
    }

    fn lost_numbers(&self) -> Vec<u64> {
        let number = |letter: &mut DeadLetter| match (letter.take_message(OPENED), letter.take_message(WHOLE))
        {
            (None, Some(Job::Work(_, number))) if !letter.may_have_been_delivered() => number,
            other => panic!("{letter}: {other:?}"),
        };
        self.letters.lock().unwrap().iter_mut().map(number).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn each_cast_that_the_last_host_cannot_work_off_is_a_dead_letter() {
    let works = Works::default();
    let (reports, _log) = Reports::capture();
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _metrics = metrics::set_default_local_recorder(&recorder);
    let a = reports.host(&works, works.front("a")).await;
    for number in 0..100 {
        a.entity(WHOLE, "x").cast(Job::Work(500, number)).await.unwrap();
    }
    a.leave().await.unwrap();
    let (handled, stops) = works.diary(WHOLE, "x", |it| (it.numbers(), it.orderly_stops));
    let lost = reports.lost_numbers();
    assert_eq!(([&handled[..], &lost].concat(), stops, a.entities_killed()), ((0..100).collect(), 1, 0));
    let counted =
        format!(r#"dead_letters_total{{cluster="shop",kind="whole",reason="no_successor"}} {}"#, lost.len());
    assert!(
        handled.len() > 40 && recorder.handle().render().contains(&counted),
        "{}",
        recorder.handle().render()
    );
    let lines = reports.lines();
    assert!(lines.len() == 1 && lines[0].contains(&format!("identity=x count={}", lost.len())), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn the_casts_of_an_entity_that_never_starts_are_dead_letters_and_the_log_names_it_escaped() {
    let works = Works::default();
    let (reports, _log) = Reports::capture();
    let identity = "x\n\u{1b}[2J";
    let a = reports.host(&works, works.front("a")).await;
    works.diary(WHOLE, identity, |diary| {
        (diary.habits.hanging_starts, diary.habits.failing_starts) = (1, 1000)
    });
    a.entity(WHOLE, identity).cast(Job::Work(0, 7)).await.unwrap();
    sleep(seconds(120)).await;
    a.stand_aside().await.unwrap_err();
    sleep(seconds(300)).await;
    a.come_back().await.unwrap();
    assert_eq!(reports.lost_numbers(), [7]);
    works.diary(WHOLE, identity, |diary| diary.habits.failing_starts = 0);
    a.entity(WHOLE, identity).call(Job::End(0, Ending::Panic)).await.unwrap_err();
    sleep(millis(1)).await;
    let lines = reports.lines();
    assert!(lines.iter().all(|line| line.contains(r"kind=whole identity=x\n\u{1b}[2J ")), "{lines:#?}");
    for cause in ["did not start within 30s", "no state", "casts are lost", "an entity's bug"] {
        assert!(lines.iter().any(|line| line.contains(cause)), "{cause}: {lines:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_was_cut_off_does_not_send_its_old_casts_after_newer_ones() {
    let works = Works::default();
    let (reports, _log) = Reports::capture();
    let [_a, _b, web] = works.trio().await;
    let pod = works.kubernetes.add_pod("c");
    let c = reports.host(&works, Cluster::builder("shop").local(&pod).mesh("secret")).await;
    let [x] = owned(&c, WHOLE);
    for number in 0..100 {
        c.entity(WHOLE, &x).cast(Job::Work(100, number)).await.unwrap();
    }
    works.kubernetes.partition([&pod]);
    pod.break_api(Fault::Down);
    sleep(seconds(6)).await;
    web.entity(WHOLE, &x).call(Job::Work(0, 100)).await.unwrap();
    works.kubernetes.heal();
    works.kubernetes.repair_api();
    sleep(seconds(30)).await;
    let interrupted =
        reports.letters.lock().unwrap().extract_if(.., |it| it.may_have_been_delivered()).count();
    let handled = works.diary(WHOLE, &x, |it| it.numbers());
    let lost = reports.lost_numbers();
    assert_eq!(interrupted, 1, "one cast was in its handler");
    assert!(
        handled.is_sorted() && handled.len() + lost.len() == 100 && lost.len() > 60,
        "{handled:?}, {lost:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_leave_says_how_many_entities_it_killed() {
    let works = Works::default();
    let (reports, _log) = Reports::capture();
    let a = reports.host(&works, works.front("a").stop_timeout(seconds(100))).await;
    for number in 0..30 {
        works.diary(WHOLE, &number.to_string(), |diary| diary.habits.stops_in = number % 3 * 20_000);
        a.entity(WHOLE, number.to_string()).call(ping()).await.unwrap();
    }
    a.leave().await.unwrap();
    let lines = reports.lines();
    assert!(a.entities_killed() == 10 && lines.len() == 2 && lines[1].ends_with("count=10"), "{lines:?}");
    assert!(
        lines[0].contains("has waited 10s for `post_stop` to return") && lines[0].ends_with("state=stopping")
    );
}

#[tokio::test(start_paused = true)]
async fn a_clean_leave_makes_nobody_log_a_warning() {
    let works = Works::default();
    let (reports, _log) = Reports::capture();
    let [a, _b, web] = works.trio().await;
    let [x, y] = owned(&a, WHOLE);
    works.diary(WHOLE, &x, |diary| diary.habits.stops_in = 4000);
    web.entity(WHOLE, &x).call(ping()).await.unwrap();
    let later = web.entity(WHOLE, &y);
    tokio::join!(later.call(Job::Defer(7000)), leave_after(&a, 10)).0.unwrap();
    sleep(seconds(30)).await;
    assert_eq!(reports.lines(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_calls_and_casts_behind_a_singletons_failure_reach_its_next_term() {
    const BOSS: Kind<Order, String> = Kind::new("boss");
    let fixture = Fixture::default();
    let (reports, _log) = Reports::capture();
    let journal = fixture.journal.clone();
    let letters = reports.letters.clone();
    let builder = fixture.host(&fixture.kubernetes.add_pod("a"));
    let builder = builder.callable_singleton(BOSS, move |_| (Probe::singleton(&journal, "boss", "a"), ()));
    let a = builder.on_dead_letter(move |letter| letters.lock().unwrap().push(letter)).join().await.unwrap();
    for order in [Order::Sleep(1), Order::Panic, Order::Note(0)] {
        a.singleton(BOSS).cast(order).await.unwrap();
    }
    a.singleton(BOSS).call(Order::Note(1)).await.unwrap();
    assert_eq!(fixture.journal.lock().unwrap().notes["boss"], [0, 1]);
    assert!(reports.letters.lock().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn casts_that_an_entity_keeps_unopened_get_time_in_a_move_and_are_dead_letters_after_a_failure() {
    let works = Works::default();
    let (reports, _log) = Reports::capture();
    let a = reports.host(&works, works.front("a")).await;
    works.diary(WHOLE, "x", |diary| (diary.habits.stashes, diary.habits.ticks) = (true, Some(100)));
    for job in [Job::End(0, Ending::Error), Job::Work(0, 1), Job::Work(0, 2)] {
        a.entity(WHOLE, "x").cast(job).await.unwrap();
    }
    sleep(millis(150)).await;
    a.entity(WHOLE, "x").cast(Job::Work(0, 3)).await.unwrap();
    leave_after(&a, 10).await;
    assert_eq!((reports.lost_numbers(), works.diary(WHOLE, "x", |it| it.numbers())), (vec![1, 2], vec![3]));
}
