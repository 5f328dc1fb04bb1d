//! Durable entities on a real PostgreSQL, in processes of `examples/bank`.

mod clusters;
mod commits;
mod connections;
mod formats;
mod messages;
mod outages;

use integration::*;

use crate::assert_says;

/// Three members. The first member reaches the database through a tap.
struct Branch {
    bed: Bed,
    database: Database,
    tap: Tap,
    a: Bank,
    b: Bank,
    c: Bank,
}

impl Branch {
    async fn start(server: &PostgresServer) -> Self {
        let bed = Bed::real().await;
        let database = server.database().await;
        let tap = Tap::start(database.port).await;
        let url = database.url();
        let tapped = database.url_through(tap.port);
        let (a, b, c) = tokio::join!(
            Bank::start(&bed, "a", &tapped),
            Bank::start(&bed, "b", &url),
            Bank::start(&bed, "c", &url)
        );
        for bank in [&a, &b, &c] {
            eventually(PATIENCE, async || {
                let counts = [bank.metric(&["_members{", "\"up\""]).await, bank.metric(&["_links{"]).await];
                ensure(counts == [3.0, 2.0], counts)
            })
            .await;
        }
        Self { bed, database, tap, a, b, c }
    }

    /// An account with no row, which the first member owns.
    async fn account_of_a(&self) -> String {
        let observer = self.bed.builder("").observe().await.unwrap();
        let topology = observer.wait_for(|it| it.hosts("account").count() == 3, PATIENCE).await.unwrap();
        let mut accounts = (0..).map(|number| format!("account-{number}"));
        accounts.find(|account| topology.owner("account", account).unwrap().pod() == "a").unwrap()
    }

    /// A column of an account's row.
    async fn column(&self, account: &str, column: &str) -> String {
        let query = format!("SELECT {column} FROM ractor_kube_entities WHERE identity = '{account}'");
        self.database.sql().await.run(&query).await
    }

    async fn until_delivered(&self) {
        self.database.sql().await.until("SELECT count(*) FROM ractor_kube_messages", "0").await;
    }

    /// Checks the row, and every member that is given.
    async fn assert_balance(&self, account: &str, cents: u64, banks: &[&Bank]) {
        assert_eq!(self.column(account, "summary->'cents'").await, cents.to_string());
        for bank in banks {
            assert_eq!(bank.balance(account).await, cents);
        }
    }
}

#[tokio::test]
async fn with_no_arguments_the_bank_kills_a_member_and_the_money_adds_up() {
    let mut demo = Process::start(tokio::process::Command::new(program("examples/bank")).env_clear());
    assert!(demo.exit().await.success(), "{}\n{}", demo.stdout(), demo.stderr());
    assert_says(demo.stdout(), &["Killed host-", "another host answers", "The money adds up"]);
}

#[tokio::test]
async fn reading_an_unknown_account_gives_zero_and_a_bad_deposit_changes_nothing() {
    let bed = Bed::real().await;
    let database = PostgresServer::shared().await.database().await;
    let bank = Bank::start(&bed, "a", &database.url()).await;
    let account = "%27%29%3B--%00%E8%B4%AD".repeat(50);
    assert_eq!(bank.balance(&account).await, 0);
    assert_eq!(bank.deposit(&account, u64::MAX).await.unwrap(), Ok(u64::MAX));
    assert_says(bank.deposit(&account, 1).await.unwrap().unwrap_err(), &["409", "cannot hold"]);
    let path = format!("/accounts/{account}/deposit");
    assert_eq!(http::send(&bank.client, "POST", &path, r#"{"cents":-1}"#).await.0, 422);
    assert_eq!(bank.balance(&account).await, u64::MAX);
}
