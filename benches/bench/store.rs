//! Stored calls beside `pgbench`, on one PostgreSQL with `fsync` and `synchronous_commit` on.

pub mod messages;

use std::time::{Duration, Instant};

use futures::future::join_all;
use integration::{Bank, Bed, Database, PostgresServer, Server, Sql, postgres_program};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
};

use crate::{
    percentile,
    subject::{Subject, warm_memory},
};

const CLIENTS: u64 = 64;
const SECONDS: u64 = 3;
const ROUNDS: usize = 3;
const ACCOUNTS: u64 = 10_000;
const MANY_ACCOUNTS: u64 = 100_000;
const SETTINGS: &str = "fsync = on\nsynchronous_commit = on\nshared_buffers = 1GB\nmax_wal_size = 8GB\n\
                        shared_preload_libraries = pg_stat_statements\npg_stat_statements.track = none\n";
const UPDATE: &str = "UPDATE accounts SET cents = cents + 1 WHERE id = :id";
const SELECT: &str = "SELECT cents FROM accounts WHERE id = :id";

/// One database, with a plain table `accounts` for `pgbench`.
struct Bench<'a> {
    postgres: &'a PostgresServer,
    bed: Bed,
    database: Database,
    sql: Sql,
    pods: usize,
}

impl<'a> Bench<'a> {
    async fn new(server: &Server, postgres: &'a PostgresServer) -> Self {
        let database: Database = postgres.database().await;
        let sql: Sql = database.sql().await;
        sql.run(&format!(
            "CREATE EXTENSION pg_stat_statements;
             CREATE TABLE accounts (id bigint PRIMARY KEY, cents bigint NOT NULL) WITH (fillfactor = 70);
             INSERT INTO accounts SELECT generate_series(1, {MANY_ACCOUNTS}), 0;
             GRANT ALL ON accounts TO {}; ANALYZE accounts",
            database.name
        ))
        .await;
        warm_memory(4096);
        Self { postgres, bed: Bed::on(server).await, database, sql, pods: 0 }
    }

    /// Gives the statements a second.
    async fn pgbench(&self, statement: &str, clients: u64, rows: u64) -> f64 {
        let script = self.postgres.directory.join("script");
        std::fs::write(&script, format!("\\set id random(1, {rows})\n{statement};\n")).unwrap();
        let options: String = format!("-n -M prepared -c {clients} -j {} -T {SECONDS} -f", clients.min(2));
        let mut command = Command::new(postgres_program("pgbench"));
        let output =
            command.args(options.split(' ')).arg(script).arg(self.database.url()).output().await.unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let rate: Option<&str> = text.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
        rate.unwrap_or_else(|| panic!("{output:?}")).parse().unwrap()
    }

    /// Removes the last pod, and gives the name for the next pod.
    async fn next_pod(&mut self) -> String {
        if self.pods > 0 {
            self.bed.delete(&self.pods.to_string(), 0).await;
        }
        self.pods += 1;
        self.pods.to_string()
    }

    async fn teller(&mut self) -> Subject {
        let pod: String = self.next_pod().await;
        self.bed.pod(&pod).await;
        let mut teller = Subject::start(self.bed.command("teller", &pod).arg(self.database.url()));
        teller.line("").await;
        teller
    }

    /// Prints the medians of rounds that take turns with `pgbench`.
    async fn compare(&self, title: &str, clients: u64, rows: u64, mut ours: impl AsyncFnMut() -> f64) {
        let [mut our_rates, mut their_rates]: [Vec<f64>; 2] = Default::default();
        for _ in 0..ROUNDS {
            our_rates.push(ours().await);
            their_rates.push(self.pgbench(UPDATE, clients, rows).await);
        }
        print_row(title, percentile(our_rates, 50), percentile(their_rates, 50));
    }

    async fn deposits(&self, title: &str, teller: &mut Subject, clients: u64, rows: u64) {
        let command: String = format!("deposit {clients} {rows} {SECONDS}");
        self.compare(title, clients, rows, async || teller.ask(&command).await).await;
    }

    /// Counts the statements that reads cause. The setting counts from a session's start, so this starts a new member.
    async fn reads(&mut self) {
        self.sql.run(&format!("ALTER ROLE {} SET pg_stat_statements.track = top", self.database.name)).await;
        let mut teller: Subject = self.teller().await;
        teller.ask(&format!("visit {CLIENTS} {ACCOUNTS} 0")).await;
        let count =
            async || self.sql.run("SELECT sum(calls) FROM pg_stat_statements").await.parse::<u64>().unwrap();
        let before: u64 = count().await;
        tokio::time::sleep(Duration::from_secs(SECONDS)).await;
        let after_idling: u64 = count().await;
        let reads: f64 = teller.ask(&format!("read {CLIENTS} {ACCOUNTS} {SECONDS}")).await * SECONDS as f64;
        println!(
            "\nstatements in {SECONDS} s: {} while idle, and {} with {reads:.0} reads",
            after_idling - before,
            count().await - after_idling
        );
    }
}

fn print_row(title: &str, ours: f64, theirs: f64) {
    println!("| {title} | {ours:.0} | {theirs:.0} | {:.2} |", ours / theirs);
}

/// Gives the deposits a second through HTTP. The clients are minimal, because they share the cores with the server.
async fn http_deposits(port: u16, accounts: u64) -> f64 {
    let began = Instant::now();
    let clients = (0..CLIENTS).map(async |_| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let mut answer: Vec<u8> = Vec::new();
        let mut calls: u64 = 0;
        while began.elapsed().as_secs() < SECONDS {
            let request: String = format!(
                "POST /accounts/{}/deposit HTTP/1.1\r\nhost: bank\r\ncontent-type: application/json\r\n\
                 content-length: 11\r\n\r\n{{\"cents\":1}}",
                fastrand::u64(..accounts)
            );
            stream.write_all(request.as_bytes()).await.unwrap();
            answer.clear();
            while !answer.ends_with(b"}") {
                assert!(stream.read_buf(&mut answer).await.unwrap() > 0);
            }
            assert!(answer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&answer));
            calls += 1;
        }
        calls
    });
    join_all(clients).await.into_iter().sum::<u64>() as f64 / began.elapsed().as_secs_f64()
}

pub async fn measure() {
    let server = Server::start("").await;
    let postgres = PostgresServer::start(SETTINGS).await;
    let mut bench = Bench::new(&server, &postgres).await;

    println!("\n| Calls a second | Stored calls | pgbench | Ratio |\n|---|---|---|---|");
    let mut teller: Subject = bench.teller().await;
    teller.ask(&format!("visit {CLIENTS} {ACCOUNTS} 1")).await;
    bench.deposits("10,000 entities", &mut teller, CLIENTS, ACCOUNTS).await;
    bench.deposits("One entity", &mut teller, CLIENTS, 1).await;
    bench.deposits("One call at a time", &mut teller, 1, ACCOUNTS).await;
    let memory: f64 = teller.peak_memory();
    teller.ask(&format!("visit {CLIENTS} {MANY_ACCOUNTS} 1")).await;
    bench.deposits("100,000 entities", &mut teller, CLIENTS, MANY_ACCOUNTS).await;
    let memory_of_many: f64 = teller.peak_memory();
    drop(teller);

    let mut teller: Subject = bench.teller().await;
    warm_memory(4096);
    let loads: f64 = teller.ask(&format!("visit {CLIENTS} {MANY_ACCOUNTS} 0")).await;
    let selects: f64 = bench.pgbench(SELECT, CLIENTS, MANY_ACCOUNTS).await;
    print_row("Loading 100,000 entities after a crash, against `SELECT`", loads, selects);
    drop(teller);

    let pod: String = bench.next_pod().await;
    let bank = Bank::start(&bench.bed, &pod, &bench.database.url()).await;
    for (title, accounts) in [("10,000 entities through HTTP", ACCOUNTS), ("One entity through HTTP", 1)] {
        http_deposits(bank.address.port(), accounts).await;
        bench
            .compare(title, CLIENTS, accounts, async || http_deposits(bank.address.port(), accounts).await)
            .await;
    }
    drop(bank);

    let fill: &str = "INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, version, state)
                      SELECT sha256(n::text::bytea), 'other', n, 1, 1, 1, '\\x00' FROM generate_series(1, 900000) n";
    bench.sql.run(fill).await;
    bench.sql.run("VACUUM ANALYZE").await;
    bench.sql.run("CHECKPOINT").await;
    let mut teller: Subject = bench.teller().await;
    teller.ask(&format!("visit {CLIENTS} {ACCOUNTS} 1")).await;
    bench.deposits("10,000 entities among 1,000,000 rows", &mut teller, CLIENTS, ACCOUNTS).await;
    println!(
        "\npeak MiB: {memory:.0} with 10,000 entities, {:.0} with those among 1,000,000 rows, {memory_of_many:.0} with 100,000",
        teller.peak_memory()
    );
    drop(teller);
    bench.reads().await;
}
