//! Transfers, idempotency keys and reminders, on the same PostgreSQL as their yardsticks.

use std::time::{Duration, Instant};

use integration::{PostgresServer, Server};
use tokio::time::sleep;

use super::{ACCOUNTS, Bench, CLIENTS, MANY_ACCOUNTS, ROUNDS, SECONDS, SETTINGS, print_row};
use crate::{percentile, subject::Subject};

const OPENING_CENTS: u64 = 1_000_000;
const IDLE_SECONDS: u64 = 20;
/// The rows are locked in order, so that `pgbench` meets no deadlock.
const TRANSFER: &str = "\\set other random(1, 10000)\n\\set low least(:id, :other)\n\\set high greatest(:id, :other)\nBEGIN;
UPDATE accounts SET cents = cents - 1 WHERE id = :low;\nUPDATE accounts SET cents = cents + 1 WHERE id = :high;\nCOMMIT";

/// The medians of two measures that take turns.
async fn medians(mut measure: impl AsyncFnMut() -> [f64; 2]) -> [f64; 2] {
    let mut rounds: Vec<[f64; 2]> = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(measure().await);
    }
    [0, 1].map(|side| percentile(rounds.iter().map(|round| round[side]).collect(), 50))
}

async fn call(teller: &mut Subject, verb: &str, clients: u64) -> f64 {
    teller.ask(&format!("{verb} {clients} {ACCOUNTS} {SECONDS}")).await
}

impl Bench<'_> {
    async fn number(&self, query: &str) -> f64 {
        self.sql.run(query).await.parse().unwrap()
    }

    async fn open_accounts(&mut self) -> Subject {
        let mut teller: Subject = self.teller().await;
        teller.ask(&format!("visit {CLIENTS} {ACCOUNTS} {OPENING_CENTS}")).await;
        teller
    }

    async fn has_messages(&self) -> bool {
        !self.sql.run("SELECT stage FROM ractor_kube_messages ORDER BY stage LIMIT 1").await.is_empty()
    }

    async fn until_delivered(&self) {
        while self.has_messages().await {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// The time runs until the last credit is stored.
    async fn transfers(&self, teller: &mut Subject) -> f64 {
        let began = Instant::now();
        let transfers: f64 = call(teller, "transfer", CLIENTS).await * began.elapsed().as_secs_f64();
        self.until_delivered().await;
        transfers / began.elapsed().as_secs_f64()
    }

    async fn total_cents(&self) -> f64 {
        self.number("SELECT sum((summary->'cents')::bigint) FROM ractor_kube_entities").await
    }

    /// Makes all reminders fall due in the same microsecond. Gives the reminders a second, and the slowest other call.
    async fn crowd(&self, teller: &mut Subject) -> (f64, Duration) {
        let before: f64 = self.total_cents().await;
        let due: Instant = Instant::now() + Duration::from_secs(5);
        self.sql
            .run("UPDATE ractor_kube_messages SET not_before = ractor_kube_micros_1(now() + interval '5 s')")
            .await;
        self.sql.run("VACUUM ractor_kube_messages").await;
        sleep(due.checked_duration_since(Instant::now()).expect("the reminders are ready in time")).await;
        let mut slowest = Duration::ZERO;
        let mut calls: u64 = 0;
        while self.has_messages().await {
            let began = Instant::now();
            teller.ask("visit 1 1 1").await;
            slowest = slowest.max(began.elapsed());
            calls += 1;
            sleep(Duration::from_millis(50)).await;
        }
        let rate: f64 = MANY_ACCOUNTS as f64 / due.elapsed().as_secs_f64();
        assert_eq!(
            self.total_cents().await - before,
            (MANY_ACCOUNTS + calls) as f64,
            "each reminder has fired once"
        );
        (rate, slowest)
    }

    /// Adds messages for a kind that no member hosts. `receiver` is SQL, in which `n` is the message's number.
    async fn fill(&self, numbers: &str, stage: u8, receiver: &str) {
        self.sql
            .run(&format!(
                "INSERT INTO ractor_kube_messages (stage, receiver, due, id, not_before, attempts, address, body, reminder)
                 SELECT {stage}, sha256(({receiver})::text::bytea), n, uuid_send(gen_random_uuid()), (1 - {stage}) * (4e15 + n), 0,
                        '\\x080112016b', '', CASE WHEN {stage} = 0 THEN 'r' END
                 FROM generate_series({numbers}) n"
            ))
            .await;
        self.sql.run("VACUUM ANALYZE ractor_kube_messages").await;
    }

    async fn print_idle_cost(&self, title: &str) {
        // A query with locks begins with a SET, and a scan has a second SELECT.
        let cost: &str = "SELECT concat_ws(' ', sum(calls) FILTER (WHERE query !~ '^SET|ractor_kube_promote'), sum(total_exec_time))
                          FROM pg_stat_statements";
        self.sql.run("SELECT pg_stat_statements_reset()").await;
        sleep(Duration::from_secs(IDLE_SECONDS)).await;
        let sums: Vec<f64> = self
            .sql
            .run(cost)
            .await
            .split(' ')
            .map(|sum| sum.parse::<f64>().unwrap() / IDLE_SECONDS as f64)
            .collect();
        println!("| {title} | {:.2} | {:.2} |", sums[0], sums[1]);
    }
}

pub async fn measure() {
    let server = Server::start("").await;
    let postgres = PostgresServer::start(SETTINGS).await;
    let mut bench = Bench::new(&server, &postgres).await;
    let mut teller: Subject = bench.open_accounts().await;

    println!("\n| Measure | Ours | Yardstick | Ratio |\n|---|---|---|---|");
    let [ours, theirs] = medians(async || {
        [bench.transfers(&mut teller).await, bench.pgbench(TRANSFER, CLIENTS, ACCOUNTS).await]
    })
    .await;
    assert_eq!(bench.total_cents().await, (ACCOUNTS * OPENING_CENTS) as f64);
    print_row("Transfers a second, against `pgbench`", ours, theirs);
    let delay: String = format!("delay 1 {ACCOUNTS} 500");
    let [delay, one_call] =
        medians(async || [teller.ask(&delay).await, 1e6 / call(&mut teller, "deposit", 1).await]).await;
    print_row("µs from a commit to the receiver's turn, against one stored call", delay, one_call);
    let [keyed, plain] = medians(async || {
        [call(&mut teller, "keyed", CLIENTS).await, call(&mut teller, "deposit", CLIENTS).await]
    })
    .await;
    print_row("Calls a second with a key, against calls without", keyed, plain);

    let later: String = format!("later {CLIENTS} {MANY_ACCOUNTS} 3600");
    teller.ask(&later).await;
    let (running, _) = bench.crowd(&mut teller).await;
    print_row("100,000 reminders of running entities, a second, against stored calls", running, plain);
    teller.ask(&later).await;
    drop(teller);
    let mut teller: Subject = bench.teller().await;
    let (starting, slowest) = bench.crowd(&mut teller).await;
    print_row("The same if each reminder has to start its entity", starting, plain);
    println!(
        "\nmeanwhile the slowest call took {slowest:.0?}, and the member had {:.0} MiB at its peak",
        teller.peak_memory()
    );
}

pub async fn measure_idle() {
    let server = Server::start("").await;
    let postgres = PostgresServer::start(SETTINGS).await;
    let mut bench = Bench::new(&server, &postgres).await;
    bench.sql.run(&format!("ALTER ROLE {} SET pg_stat_statements.track = top", bench.database.name)).await;
    let teller: Subject = bench.teller().await;
    println!("\n| An idle member with | Queries a second | PostgreSQL's ms a second |\n|---|---|---|");
    bench.fill("1, 1000", 0, "n").await;
    bench.print_idle_cost("1,000 reminders").await;
    bench.fill("1001, 1000000", 0, "n").await;
    bench.print_idle_cost("1,000,000 reminders").await;
    bench.fill("1, 1000000", 1, "0").await;
    bench.print_idle_cost("Those, and 1,000,000 messages for a receiver that is down").await;
    println!("\nthe member had {:.0} MiB at its peak", teller.peak_memory());
}

pub async fn measure_ten_minutes() {
    let server = Server::start("").await;
    let postgres = PostgresServer::start(SETTINGS).await;
    let mut bench = Bench::new(&server, &postgres).await;
    let mut teller: Subject = bench.open_accounts().await;
    println!(
        "\n| Minute | Transfers a second | Messages that wait | MiB of messages | MiB of entities |\n|---|---|---|---|---|"
    );
    for minute in 1..=10 {
        let mut rate: f64 = 0.0;
        for _ in 0..60 / SECONDS {
            rate += call(&mut teller, "transfer", CLIENTS).await / (60 / SECONDS) as f64;
        }
        let waiting: f64 = bench.number("SELECT count(*) FROM ractor_kube_messages").await;
        let size = async |table: &str| {
            bench.number(&format!("SELECT pg_total_relation_size('ractor_kube_{table}') >> 20")).await
        };
        println!(
            "| {minute} | {rate:.0} | {waiting} | {} | {} |",
            size("messages").await,
            size("entities").await
        );
    }
    bench.until_delivered().await;
    assert_eq!(bench.total_cents().await, (ACCOUNTS * OPENING_CENTS) as f64);
    println!("\nthe member had {:.0} MiB at its peak", teller.peak_memory());
}
