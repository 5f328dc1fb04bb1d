//! When reminders fire, and when they must not.

use std::time::{Duration, SystemTime};

use futures::future::join_all;

use crate::{agent::*, *};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Midnight UTC on 14 March 2027, two weeks before Europe's clocks change.
const START: u64 = 1_804_982_400;

fn in_march() -> Bank {
    Bank { store: Memory::starting_at(SystemTime::UNIX_EPOCH + seconds(START)), ..Bank::default() }
}

/// The ticks of each line from `LogTick`, and its whole hours since `START`.
fn ticks_and_hours(bank: &Bank) -> Vec<(u64, u64)> {
    let parse =
        |(ticks, time): (&str, &str)| (ticks.parse().unwrap(), (time.parse::<u64>().unwrap() - START) / 3600);
    bank.outside.lines().iter().map(|line| parse(line.split_once(' ').unwrap())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_reminder_fires_on_time_and_never_early() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    for (count, delay) in [millis(100), millis(1500), seconds(200)].into_iter().enumerate() {
        run(&cluster, "ann", [remind("r", delay, [log(count)])]).await;
        sleep(delay - millis(1)).await;
        assert_eq!(bank.outside.lines(), numbers(count));
        sleep(millis(30)).await;
        assert_eq!(bank.outside.lines(), numbers(count + 1));
    }
    assert_eq!(bank.store.messages(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_test_skips_thirty_days_in_which_the_clocks_change_and_sees_each_tick() {
    let bank = in_march();
    let cluster = bank.agency("a").await.cluster;
    run(&cluster, "ann", [RemindByCron("0 9 * * *".into(), "Europe/Berlin".into(), vec![LogTick])]).await;
    let began = (Instant::now(), std::time::Instant::now());
    bank.store.skip(30 * DAY).await;
    println!("measured: 30 days were skipped in {:.0?}", began.1.elapsed());
    assert!(began.0.elapsed() < seconds(40));
    let expected: Vec<_> = (0..30).map(|day| (1, day * 24 + if day < 14 { 8 } else { 7 })).collect();
    assert_eq!(ticks_and_hours(&bank), expected);
}

#[tokio::test(start_paused = true)]
async fn ticks_that_no_cluster_was_there_for_arrive_as_one() {
    let bank = in_march();
    let host = bank.agency("a").await;
    run(&host.cluster, "ann", [RemindEvery("r".into(), HOUR, vec![LogTick])]).await;
    host.pod.crash().await;
    bank.store.skip(5 * HOUR + HOUR / 2).await;
    let _host = Bank { outside: bank.outside.clone(), ..bank.elsewhere() }.agency("b").await;
    bank.store.skip(HOUR).await;
    assert_eq!(ticks_and_hours(&bank), [(5, 5), (1, 6)]);
}

#[tokio::test(start_paused = true)]
async fn a_reminder_is_replaced_by_its_name_and_ends_by_its_own_turn_or_with_its_entity() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    run(&cluster, "ann", [remind("r", HOUR, [log("first")])]).await;
    run(&cluster, "ann", [remind("r", 2 * HOUR, [log("second")]), Cancel("other".into())]).await;
    run(&cluster, "bob", [RemindEvery("r".into(), 3 * HOUR, vec![log("once"), Cancel("r".into())])]).await;
    run(&cluster, "cy", [RemindEvery("r".into(), HOUR, vec![log("deleted")])]).await;
    run(&cluster, "cy", [remind("s", HOUR, [log("deleted")]), Delete, remind("t", 4 * HOUR, [log("after")])])
        .await;
    bank.store.skip(DAY).await;
    assert_eq!(
        (bank.outside.lines(), bank.store.messages()),
        (["second", "once", "after"].map(String::from).into(), 0)
    );
}

/// The firing has been read, and waits in the mailbox behind the turn.
#[tokio::test(start_paused = true)]
async fn a_firing_that_waits_while_its_reminder_is_cancelled_or_replaced_does_not_fire() {
    for step in [Cancel("r".into()), Delete, remind("r", seconds(60), [log("new")])] {
        for is_by_own_message in [false, true] {
            let bank = Bank::default();
            let cluster = bank.agency("a").await.cluster;
            run(&cluster, "ann", [remind("r", seconds(1), [log("old")])]).await;
            let last = if is_by_own_message { TellMyself(vec![step.clone()]) } else { step.clone() };
            run(&cluster, "ann", [Sleep(seconds(5)), last]).await;
            sleep(seconds(70)).await;
            let expected = if matches!(step, Remind(..)) { &["new"][..] } else { &[] };
            assert_eq!(bank.outside.lines(), expected);
        }
    }
}

/// The read that shows the firing begins after the cancelling turn, and before that turn's commit.
#[tokio::test(start_paused = true)]
async fn a_firing_that_is_read_before_its_cancellation_is_stored_does_not_fire() {
    let bank = Bank::default();
    let host = bank.agency("a").await;
    run(&host.cluster, "ann", [remind("r", millis(500), [log("old")])]).await;
    sleep(millis(100)).await;
    host.store.slow_down(millis(1500));
    host.cluster.entity(AGENT, "ann").cast(vec![Cancel("r".into())]).await.unwrap();
    sleep(millis(1)).await;
    host.store.repair();
    sleep(seconds(5)).await;
    assert_eq!((bank.outside.lines(), bank.store.messages()), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn a_reminder_that_each_start_sets_still_fires_when_it_has_started_its_entity() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    run(&cluster, EARLY_BIRD, []).await;
    for _ in 0..2 {
        sleep(seconds(130)).await;
        assert_eq!(cluster.identities(AGENT.name(), None, 9), Some(vec![]));
        bank.store.skip(HOUR).await;
    }
    assert_eq!(bank.outside.lines(), ["worm 0", "worm 1"], "each firing has the message of the last start");
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_reminders_is_handled_once_by_few_entities_at_a_time_while_calls_get_through() {
    const COUNT: usize = 6000;
    let bank = Bank::default();
    let host = bank.agency("a").await;
    let cluster = &host.cluster;
    for agents in numbers(COUNT).chunks(1000) {
        join_all(agents.iter().map(|agent| run(cluster, agent, [remind("r", seconds(130), [log(agent)])])))
            .await;
    }
    sleep(seconds(129)).await;
    host.store.slow_down(millis(10));
    let mut most_running = 0;
    while bank.store.messages() > 0 {
        most_running = most_running.max(cluster.identities(AGENT.name(), None, COUNT).unwrap().len());
        cluster.entity(AGENT, "visitor").timeout(millis(200)).call(vec![Add(1)]).await.unwrap();
    }
    assert!((100..2000).contains(&most_running), "{most_running}");
    let mut fired = bank.outside.lines();
    fired.sort_by_key(|line| line.parse::<usize>().unwrap());
    assert_eq!(fired, numbers(COUNT));
}
