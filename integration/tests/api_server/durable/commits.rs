//! An owner that is killed, frozen or merely slow at each point of a load and of a commit.

use integration::*;
use serde_json::json;

use super::Branch;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Freeze,
}

/// Makes each write of 11 cents wait inside the server, with its row locked, until the returned session ends.
async fn obstruct(database: &Database) -> Sql {
    let sql = database.sql().await;
    sql.run(
        "CREATE FUNCTION obstruct() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
         CREATE TRIGGER obstruct AFTER UPDATE ON ractor_kube_entities
             FOR EACH ROW WHEN (NEW.summary->>'cents' = '11') EXECUTE FUNCTION obstruct();
         SELECT pg_advisory_lock(1)",
    )
    .await;
    sql
}

const OBSTRUCTED: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";

impl Branch {
    /// Three members, and an account of the first member that has one cent.
    async fn with_a_cent() -> (Self, String) {
        let branch = Self::start(PostgresServer::shared().await).await;
        let account = branch.account_of_a().await;
        assert_eq!(branch.b.deposit(&account, 1).await.unwrap(), Ok(1));
        (branch, account)
    }

    async fn catch_write(&self, account: &str, stop: Stop) -> impl Future<Output = Caught> + use<> {
        self.tap.catch(&["ractor_kube_write", &self.column(account, "encode(key, 'base64')").await], stop)
    }

    async fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::Kill => self.a.process.kill().await,
            Fault::Freeze => self.a.process.freeze().await,
        }
    }

    /// Wakes a frozen member, and checks that the member does no harm.
    async fn finish(&self, fault: Fault, account: &str, cents: u64) {
        self.assert_balance(account, cents, &[&self.b, &self.c]).await;
        if fault == Fault::Freeze {
            self.a.process.signal("CONT");
            self.a.ready().await;
            self.assert_balance(account, cents, &[&self.a, &self.b, &self.c]).await;
        }
        for bank in [&self.b, &self.c] {
            assert_eq!(bank.metric(&["store_rollbacks_total"]).await, 0.0);
        }
    }
}

/// The rest of the request reaches the server after the successor has written. The call is a transfer of the whole balance,
/// so a second run would be refused.
async fn struck_during_a_write(fault: Fault, stop: Stop) {
    let (mut branch, account) = Branch::with_a_cent().await;
    let caught = branch.catch_write(&account, stop).await;
    let call = branch.b.post(&format!("{account}/transfer"), json!({"to": "heir", "cents": 1}));
    let caught = caught.await;
    branch.strike(fault).await;

    assert_eq!(call.await.unwrap(), Ok(json!({"cents": 0})));
    assert_eq!(branch.c.deposit(&account, 100).await.unwrap(), Ok(100));
    caught.release().await;
    branch.finish(fault, &account, 100).await;
    branch.until_delivered().await;
    branch.assert_balance("heir", 1, &[&branch.b]).await;
}

/// The write deletes a message.
async fn struck_during_a_credit(fault: Fault, stop: Stop) {
    let (mut branch, account) = Branch::with_a_cent().await;
    assert_eq!(branch.b.deposit("payer", 10).await.unwrap(), Ok(10));
    let caught = branch.tap.catch(&["ractor_kube_handle"], stop);
    let call = branch.b.post("payer/transfer", json!({"to": account, "cents": 10}));
    let caught = caught.await;
    branch.strike(fault).await;

    assert_eq!(call.await.unwrap(), Ok(json!({"cents": 0})));
    branch.c.until_balance(&account, 11).await;
    caught.release().await;
    branch.until_delivered().await;
    branch.finish(fault, &account, 11).await;
}

/// The successor must neither miss the commit, nor find the message that the commit deletes, nor hold up other entities.
async fn struck_while_the_server_commits(fault: Fault) {
    let (mut branch, account) = Branch::with_a_cent().await;
    let obstacle = obstruct(&branch.database).await;
    assert_eq!(branch.b.deposit("payer", 10).await.unwrap(), Ok(10));
    let call = branch.b.post("payer/transfer", json!({"to": account, "cents": 10}));
    assert_eq!(call.await.unwrap(), Ok(json!({"cents": 0})));
    obstacle.until(OBSTRUCTED, "1").await;
    branch.strike(fault).await;

    let claims = ["store_rows_total", "claim"];
    let release = async {
        let count = async || branch.b.metric(&claims).await + branch.c.metric(&claims).await;
        eventually(PATIENCE, async || ensure(count().await >= 3.0, "the successor has not tried")).await;
        for other in 0..8 {
            assert_eq!(branch.c.deposit(&format!("other-{other}"), 5).await.unwrap(), Ok(5));
        }
        drop(obstacle);
    };
    assert_eq!(tokio::join!(branch.c.balance(&account), release).0, 11);
    branch.until_delivered().await;
    branch.finish(fault, &account, 11).await;
}

/// The old owner's first insert arrives after the successor has found no row. A woken owner then sees a higher token.
async fn struck_during_a_load(fault: Fault, stop: Stop) {
    let mut branch = Branch::start(PostgresServer::shared().await).await;
    let account = branch.account_of_a().await;
    let caught = branch.tap.catch(&["ractor_kube_claim"], stop);
    let call = branch.a.deposit(&account, 10);
    let caught = caught.await;
    branch.strike(fault).await;

    assert_eq!(branch.c.balance(&account).await, 0);
    assert_eq!(branch.c.deposit(&account, 100).await.unwrap(), Ok(100));
    let holder = branch.column(&account, "(token, fence)").await;
    caught.release().await;
    assert_eq!(branch.column(&account, "(token, fence)").await, holder);
    let token: u64 = branch.column(&account, "token").await.parse().unwrap();
    if fault == Fault::Freeze {
        branch.a.process.signal("CONT");
    }
    // No handler has seen the call, so a woken member may still pass the call on.
    let cents = call.await.unwrap().unwrap_or(100);
    assert!([100, 110].contains(&cents), "{cents}");
    branch.finish(fault, &account, cents).await;
    assert!(branch.column(&account, "token").await.parse::<u64>().unwrap() >= token);
}

macro_rules! scenarios {
    ($($name:ident: $scenario:ident($($argument:expr)?);)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn killed() {
                $scenario(Fault::Kill, $($argument)?).await;
            }

            #[tokio::test]
            async fn frozen() {
                $scenario(Fault::Freeze, $($argument)?).await;
            }
        }
    )*};
}

scenarios! {
    before_its_claim: struck_during_a_load(Stop::Unsent);
    between_its_claim_and_its_read: struck_during_a_load(Stop::Answered);
    before_its_write: struck_during_a_write(Stop::Unsent);
    halfway_through_its_write: struck_during_a_write(Stop::HalfSent);
    before_the_last_byte_of_its_write: struck_during_a_write(Stop::AlmostSent);
    while_the_server_commits: struck_while_the_server_commits();
    before_it_hears_of_the_commit: struck_during_a_write(Stop::Answered);
    before_it_credits: struck_during_a_credit(Stop::AlmostSent);
    before_it_hears_that_it_has_credited: struck_during_a_credit(Stop::Answered);
}

#[tokio::test]
async fn a_write_takes_effect_once_if_its_answer_is_lost_or_its_repeat_races_it() {
    let (branch, account) = Branch::with_a_cent().await;

    // The repeat finds the row locked, with the old sequence number.
    let obstacle = obstruct(&branch.database).await;
    let call = branch.b.deposit(&account, 10);
    obstacle.until(OBSTRUCTED, "1").await;
    let writes = async || branch.a.metric(&["store_rows_total", "write"]).await;
    eventually(PATIENCE, async || ensure(writes().await >= 2.0, "no repeat has been answered")).await;
    assert!(!call.is_finished());
    drop(obstacle);
    assert_eq!(call.await.unwrap(), Ok(11));

    // The connection breaks after the commit.
    let caught = branch.catch_write(&account, Stop::Answered).await;
    let call = branch.b.deposit(&account, 100);
    drop(caught.await);
    assert_eq!(call.await.unwrap(), Ok(111));

    // The original arrives after its repeat, and after a later write.
    let caught = branch.catch_write(&account, Stop::Unsent).await;
    assert_eq!(branch.b.deposit(&account, 1000).await.unwrap(), Ok(1111));
    assert_eq!(branch.b.deposit(&account, 1).await.unwrap(), Ok(1112));
    caught.await.release().await;
    branch.assert_balance(&account, 1112, &[&branch.a]).await;

    // The message has been handled by the time that its write is repeated.
    let caught = branch.catch_write(&account, Stop::Answered).await;
    let call = branch.b.post(&format!("{account}/transfer"), json!({"to": "heir", "cents": 12}));
    let caught = caught.await;
    branch.b.until_balance("heir", 12).await;
    drop(caught);
    assert_eq!(call.await.unwrap(), Ok(json!({"cents": 1100})));
    branch.until_delivered().await;
    branch.assert_balance("heir", 12, &[&branch.a]).await;
}

#[tokio::test]
async fn a_users_constraint_fails_only_the_entity_that_breaks_it() {
    let (branch, account) = Branch::with_a_cent().await;
    let sql = branch.database.sql().await;
    sql.run("ALTER TABLE ractor_kube_entities ADD CONSTRAINT modest CHECK ((summary->'cents')::bigint < 50)")
        .await;
    let others: Vec<_> = (0..30).map(|other| branch.b.deposit(&format!("other-{other}"), 5)).collect();
    crate::assert_says(branch.b.deposit(&account, 100).await.unwrap().unwrap_err(), &["modest"]);
    for other in others {
        assert_eq!(other.await.unwrap(), Ok(5));
    }
    branch.assert_balance(&account, 1, &[&branch.b]).await;
}
