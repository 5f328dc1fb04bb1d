//! Whole members under seeded kills, freezes, partitions and faults of the store, while clients move money.
//!
//! The checker knows only what the clients were told. It compares each account with those transfers.

use std::{collections::BTreeMap, panic::AssertUnwindSafe};

use futures::{FutureExt, future::join_all};
use ractor_kube::{
    chaos::{self, Trial},
    store::{Row, Store, StoreError, Write},
};

use crate::{
    agent::*,
    wrappers::{Wrapped, Wrapper},
    *,
};

const ACCOUNTS: usize = 8;
const CLIENTS: u64 = 6;

const WRONG_BALANCE: &str = "has a balance that the acknowledged transfers do not explain";
const FIRED_AFTER_CANCEL: &str = "has a reminder that fired after it was cancelled";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    None,
    MessagesAreDeletedAfterTheCommit,
    ReceiptsAreNotLoaded,
    CancellationsAreNotStored,
}

impl Wrapper for Bug {
    async fn write(&self, store: &Memory, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        let mut writes = writes.to_vec();
        let mut moves = Vec::new();
        for effects in writes.iter_mut().filter_map(|write| write.effects.as_mut()).map(Arc::make_mut) {
            match self {
                Self::MessagesAreDeletedAfterTheCommit => moves.append(&mut effects.moves),
                Self::CancellationsAreNotStored => effects.cancelled.clear(),
                _ => {}
            }
        }
        let applied = store.write(&writes).await?;
        if !moves.is_empty() && !applied.contains(&false) {
            store.move_messages(&moves).await?;
        }
        Ok(applied)
    }

    fn change_row(&self, row: &mut Row) {
        if *self == Self::ReceiptsAreNotLoaded {
            row.receipts.clear();
        }
    }
}

/// What the clients have been told.
#[derive(Default)]
struct Books {
    balances: [i64; ACCOUNTS],
    /// Each reminder's account, and whether it was cancelled.
    reminders: BTreeMap<String, (usize, bool)>,
    transfers: usize,
    faults: Vec<String>,
}

async fn client(trial: &Trial, seed: u64, name: u64, books: &Mutex<Books>) {
    let mut random = fastrand::Rng::with_seed(seed * CLIENTS + name);
    let account = |number: usize| trial.cluster().entity(AGENT, number.to_string()).timeout(seconds(120));
    let end = Instant::now() + seconds(30);
    for step in (0..).take_while(|_| Instant::now() < end) {
        let id = format!("{name}-{step}");
        let [from, to] = [random.usize(..ACCOUNTS), random.usize(..ACCOUNTS)];
        let cents = random.i64(1..1_000_000);
        let transfer = vec![Add(-cents), Numbered(to.to_string(), vec![Add(cents)])];
        match random.u8(..8) {
            0 => {
                let delay = millis(random.u64(..1500));
                let firing = [NotBefore(trial.store().now() + delay), log(format!("fired {id}"))];
                account(from).call(Unit(vec![remind(&id, delay, firing)])).await.unwrap();
                let cancels = random.bool();
                if cancels {
                    sleep(delay.saturating_sub(millis(random.u64(..60)))).await;
                    account(from)
                        .call(Unit(vec![Cancel(id.clone()), log(format!("cancelled {id}"))]))
                        .await
                        .unwrap();
                }
                books.lock().unwrap().reminders.insert(id, (from, cancels));
                continue;
            }
            1 => account(from).send(transfer).await.unwrap(),
            2 | 3 => {
                let keyed = account(from).idempotency_key(&id);
                // The client gives up early, and asks again.
                let _ = keyed.clone().timeout(millis(random.u64(1..100))).call(Unit(transfer.clone())).await;
                keyed.call(Unit(transfer)).await.unwrap();
            }
            _ => account(from).call(Unit(transfer)).await.unwrap(),
        }
        let pause = millis(random.u64(..200));
        {
            let books = &mut *books.lock().unwrap();
            books.balances[from] -= cents;
            books.balances[to] += cents;
            books.transfers += 1;
        }
        sleep(pause).await;
    }
}

fn check(number: usize, journal: &Journal, books: &Books) {
    assert!(journal.cents == books.balances[number], "account {number} {WRONG_BALANCE}");
    let place = |line: String| journal.lines.iter().position(|it| *it == line);
    for (id, (_, is_cancelled)) in books.reminders.iter().filter(|(_, (account, _))| *account == number) {
        let firings = journal.lines.iter().filter(|line| **line == format!("fired {id}")).count();
        assert!(
            firings == 1 || (*is_cancelled && firings == 0),
            "the reminder {id} has fired {firings} times"
        );
        let is_in_order = !is_cancelled || place(format!("fired {id}")) < place(format!("cancelled {id}"));
        assert!(is_in_order, "account {number} {FIRED_AFTER_CANCEL}");
    }
    assert_eq!(place("early".into()), None, "a reminder has fired early");
    for sender in 0..ACCOUNTS {
        let prefix = format!("from {sender} ");
        let numbers = journal.lines.iter().filter_map(|line| line.strip_prefix(&prefix)?.parse::<u64>().ok());
        assert!(
            numbers.is_sorted_by(|one, next| one < next),
            "the messages from {sender} to {number} are out of order"
        );
    }
}

async fn simulate(seed: u64, bug: Bug) -> Books {
    let host = move |builder, store| Outside::default().add_agents(builder).store(Wrapped(store, bug));
    let mut trial = Trial::start(seed, host).await;
    let books = Mutex::default();
    join_all((0..CLIENTS).map(|name| client(&trial, seed, name, &books))).await;
    trial.calm().await;
    let books = Books { faults: trial.faults(), ..books.into_inner().unwrap() };
    for number in 0..ACCOUNTS {
        check(number, &run(trial.cluster(), &number.to_string(), []).await, &books);
    }
    assert_eq!(trial.store().messages(), 0, "a message is left");
    books
}

#[tokio::test(start_paused = true)]
async fn no_call_fails_and_every_account_matches_its_acknowledged_transfers() {
    let [mut seeds, mut transfers, mut reminders, mut faults] = [0; 4];
    chaos::for_each_seed(0..8, async |seed| {
        let books = simulate(seed, Bug::None).await;
        seeds += 1;
        transfers += books.transfers;
        reminders += books.reminders.len();
        faults += books.faults.len();
    })
    .await;
    println!("seeds={seeds} transfers={transfers} reminders={reminders} faults={faults}");
    assert!(transfers > 20 * seeds && reminders > seeds && faults > seeds);
}

#[tokio::test(start_paused = true)]
async fn a_seed_gives_the_same_faults_each_time_and_a_failure_names_it() {
    let mut runs = Vec::new();
    for seeds in [4..6, 5..6] {
        chaos::for_each_seed(seeds, async |seed| {
            let trial = Trial::start(seed, |builder, store| builder.store(store)).await;
            sleep(seconds(60)).await;
            runs.push(Vec::from_iter(
                trial.faults()[..4].iter().map(|line| line.split_once(", ").unwrap().1.to_owned()),
            ));
        })
        .await;
    }
    assert!(runs[0] != runs[1] && runs[1] == runs[2], "{runs:?}");
    let failure =
        AssertUnwindSafe(chaos::for_each_seed(0..9, async |seed| assert!(seed != 7, "my invariant")))
            .catch_unwind();
    let text = failure.await.unwrap_err().downcast::<String>().unwrap();
    assert!(text.contains("RACTOR_KUBE_SEEDS=7") && text.contains("my invariant"), "{text}");
}

/// To save time, the search begins at a seed that has caught the bug before.
async fn assert_caught(bug: Bug, violation: &str, first_seed: u64) {
    for seed in first_seed..first_seed + 100 {
        let failure = AssertUnwindSafe(simulate(seed, bug)).catch_unwind().await.err();
        if failure
            .and_then(|panic| panic.downcast::<String>().ok())
            .is_some_and(|text| text.contains(violation))
        {
            return println!("{bug:?} is caught by the seed {seed}");
        }
    }
    panic!("the checker noticed nothing");
}

#[tokio::test(start_paused = true)]
async fn the_checker_catches_a_message_that_is_deleted_outside_its_receivers_commit() {
    assert_caught(Bug::MessagesAreDeletedAfterTheCommit, WRONG_BALANCE, 1).await;
}

#[tokio::test(start_paused = true)]
async fn the_checker_catches_a_retry_that_is_not_recognized() {
    assert_caught(Bug::ReceiptsAreNotLoaded, WRONG_BALANCE, 0).await;
}

#[tokio::test(start_paused = true)]
async fn the_checker_catches_a_reminder_that_fires_after_it_was_cancelled() {
    assert_caught(Bug::CancellationsAreNotStored, FIRED_AFTER_CANCEL, 0).await;
}
