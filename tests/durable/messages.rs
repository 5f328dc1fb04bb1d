//! Stored messages between durable actors, and from outside.

use futures::future::join_all;
use ractor_kube::{CallErrorKind::*, Headers};

use crate::{agent::*, wrappers::Counting, *};

#[tokio::test(start_paused = true)]
async fn a_message_reaches_another_host_with_its_headers_and_waits_for_no_scan() {
    let bank = Bank::default();
    let [a, b] = [bank.agency("a").await, bank.agency("b").await];
    let [sender, receiver] = [&a, &b].map(|host| agent_of(&host.cluster));
    let script = [tell(&receiver, [LogHeader("tenant".into()), tell(&sender, [LogHeader("tenant".into())])])];
    Headers::default().with("tenant", "acme").scope(run(&a.cluster, &sender, script)).await;
    sleep(millis(5)).await;
    assert_eq!((bank.outside.lines(), bank.store.messages()), (vec![r#"Some("acme")"#.to_owned(); 2], 0));
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_fails_sends_nothing_and_sets_no_reminder() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    bank.outside.set_broken(true);
    let script = vec![tell("bob", [log(1)]), remind("r", seconds(1), [log(2)]), Job("3".into()), Fragile];
    assert_fails(cluster.entity(AGENT, "ann").call(script).await, OutcomeUnknown, "undone");
    assert_eq!(bank.store.messages(), 0);
}

#[tokio::test(start_paused = true)]
async fn messages_keep_their_order_over_many_pages_and_through_the_crashes_of_both_ends() {
    let bank = Bank::default();
    let caller = bank.caller().await;
    for round in 0..4 {
        let host = bank.agency(&format!("host-{round}")).await;
        host.store.slow_down(millis(5));
        let script: Script = (round * 300..round * 300 + 300)
            .map(|number| tell("bob", [log(number), Sleep(millis(1))]))
            .collect();
        run(&caller, "ann", script).await;
        sleep(millis(200)).await;
        assert!(bank.store.messages() > 0);
        host.pod.crash().await;
    }
    let _host = bank.agency("last").await;
    eventually(|| bank.store.messages() == 0).await;
    assert_eq!(lines(&caller, "bob").await, numbers(1200));
}

/// The sender's member has died by then, so no notice is sent either.
#[tokio::test(start_paused = true)]
async fn a_message_that_commits_after_later_messages_have_been_handled_is_found() {
    let bank = Bank::default();
    let [a, b] = [bank.agency("a").await, bank.agency("b").await];
    let [slow, receiver] = [&a, &b].map(|host| agent_of(&host.cluster));
    run(&a.cluster, &slow, []).await;
    a.store.slow_down(millis(1900));
    a.cluster.entity(AGENT, &slow).cast(vec![tell(&receiver, [log("sent first")])]).await.unwrap();
    sleep(millis(10)).await;
    a.pod.crash().await;
    run(&b.cluster, &receiver, [tell(&receiver, [log("sent second")])]).await;
    sleep(seconds(4)).await;
    assert_eq!(lines(&b.cluster, &receiver).await, ["sent second", "sent first"]);
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_hangs_for_an_hour_delays_nobody_and_holds_one_page() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    run(&cluster, "ann", [tell("stuck", [Sleep(seconds(3600))])]).await;
    for _ in 0..5 {
        run(&cluster, "ann", vec![tell("stuck", [Add(1)]); 1000]).await;
    }
    run(&cluster, "ann", [tell("bob", [log("at once")]), remind("r", seconds(2), [log("on time")])]).await;
    sleep(millis(2050)).await;
    assert_eq!(bank.outside.lines(), ["at once", "on time"]);
    let report = serde_json::to_string(&cluster.report()).unwrap();
    assert!(!report.contains("\"messages\":5") && bank.store.messages() == 5001, "{report}");
    sleep(seconds(3600)).await;
    assert_eq!(run(&cluster, "stuck", []).await.cents, 5000);
}

#[tokio::test(start_paused = true)]
async fn a_member_with_no_store_sends_a_message_that_outlives_the_whole_cluster() {
    let bank = Bank::default();
    let caller = bank.caller().await;
    let ann = caller.entity(AGENT, "ann");
    assert_fails(ann.send(vec![]).await, NoHost, "no member with a store");
    let host = bank.host("no-agents").await;
    for number in 0..3 {
        ann.send(vec![log(number)]).await.unwrap();
    }
    let later = ann.send_after(seconds(600), vec![LogHeader("tenant".into())]);
    Headers::default().with("tenant", "acme").scope(later).await.unwrap();
    host.pod.crash().await;

    let next = bank.elsewhere().agency("b").await;
    bank.store.skip(seconds(500)).await;
    assert_eq!(lines(&next.cluster, "ann").await, numbers(3));
    bank.store.skip(seconds(100)).await;
    assert_eq!(lines(&next.cluster, "ann").await[3..], [r#"Some("acme")"#]);
}

#[tokio::test(start_paused = true)]
async fn a_durable_singleton_gets_messages_and_reminders_through_a_change_of_its_holder() {
    let bank = Bank::default();
    let with_chief = |builder: Builder| {
        let outside = bank.outside.clone();
        bank.outside.add_agents(builder).durable_singleton(CHIEF, move |_| outside.agent())
    };
    let a = bank.host_with("a", with_chief).await;
    a.cluster.singleton(CHIEF).call(vec![remind("r", seconds(30), [log("reminded")])]).await.unwrap();
    let b = bank.host_with("b", with_chief).await;
    a.pod.crash().await;
    run(
        &b.cluster,
        "ann",
        [TellChief(vec![log("told")]), TellLater(seconds(40), "ann".into(), vec![log("later")])],
    )
    .await;
    sleep(seconds(41)).await;
    assert_eq!(bank.outside.lines(), ["told", "reminded", "later"]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_stored_is_refused_with_its_cause() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let too_long = "x".repeat(65 << 10);
    assert_fails(cluster.entity(AGENT, &too_long).send(vec![]).await, TooLarge, "cannot send to");
    assert_fails(cluster.entity(AGENT, "ann").send(vec![log("x".repeat(4 << 20))]).await, TooLarge, "4 MiB");
    assert_fails(
        cluster.worker_on(WORKER, cluster.id().unwrap()).send(String::new()).await,
        Unsupported,
        "Cluster::worker",
    );
    for script in [
        vec![tell(&too_long, [])],
        vec![tell("bob", []); 10_001],
        vec![remind("a\0", seconds(1), [])],
        vec![remind(&"x".repeat(257), seconds(1), [])],
    ] {
        assert_fails(cluster.entity(AGENT, "ann").call(script).await, OutcomeUnknown, "undone");
    }
    assert_eq!(bank.store.messages(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_idle_member_makes_about_one_request_a_second_however_many_reminders_wait() {
    let bank = Bank::default();
    let store = Counting::new(bank.store.clone());
    let host = bank.host_with("a", |builder| bank.outside.add_agents(builder).store(store.clone())).await;
    let reminders: Script = numbers(100).iter().map(|name| remind(name, seconds(100_000), [])).collect();
    join_all(numbers(20).iter().map(|agent| run(&host.cluster, agent, reminders.clone()))).await;
    sleep(seconds(200)).await;
    store.take();
    sleep(seconds(100)).await;
    let requests = store.take().requests;
    assert!((100..=130).contains(&requests), "{requests}");
}

#[tokio::test(start_paused = true)]
async fn calls_and_a_backlog_of_slow_messages_take_turns() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    run(&cluster, "ann", vec![tell("bob", [Sleep(millis(100)), Add(1)]); 300]).await;
    sleep(millis(10)).await;
    for count in 1..200 {
        let journal = cluster.entity(AGENT, "bob").timeout(millis(250)).call(vec![]).await.unwrap();
        assert!(journal.cents >= count - 5);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_restore_the_states_and_the_messages_still_agree() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let transfers = || vec![[Add(-1), tell("bob", [Sleep(millis(10)), Add(1)])]; 100].concat();
    run(&cluster, "ann", transfers()).await;
    sleep(millis(500)).await;
    let backup = bank.store.back_up();
    run(&cluster, "ann", transfers()).await;
    sleep(millis(1000)).await;
    bank.store.restore(&backup);
    sleep(seconds(15)).await;
    assert_eq!([run(&cluster, "ann", []).await.cents, run(&cluster, "bob", []).await.cents], [-100, 100]);
}

#[cfg(feature = "opentelemetry_0_33")]
#[tokio::test(start_paused = true)]
async fn a_trace_passes_through_a_stored_message_and_through_the_first_tick_only() {
    use opentelemetry::trace::TracerProvider;
    use tracing::Instrument;
    use tracing_subscriber::prelude::*;

    // With one subscriber in the process, tracing would let other tests' threads turn our spans off for good.
    let _other = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let tracer = opentelemetry_sdk::trace::SdkTracerProvider::builder().build().tracer("test");
    let _guard = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(tracing_opentelemetry::layer().with_tracer(tracer)),
    );
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let log_trace = || LogHeader("traceparent".into());
    let script =
        [log_trace(), tell("bob", [log_trace(), RemindEvery("r".into(), seconds(2), vec![log_trace()])])];
    run(&cluster, "ann", script).instrument(tracing::info_span!("request")).await;
    sleep(seconds(5)).await;
    let lines = bank.outside.lines();
    let traces: Vec<_> = lines.iter().map(|line| line.split('-').nth(1)).collect();
    assert!(traces[0].is_some() && lines[0] != lines[1], "{lines:?}");
    assert_eq!(traces, [traces[0], traces[0], traces[0], None]);
}
