//! Customers who send each order again, with the same key, until it has an answer. They keep their own books.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use integration::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::branches::Doors;

pub const ACCOUNTS: usize = 500;
/// The accounts below this number open with enough money for any burst. The other accounts often have to refuse a transfer.
pub const RICH_ACCOUNTS: usize = 250;
const FORTUNE: i64 = 1_000_000;
const CUSTOMERS: usize = 8;
const PAUSE: Duration = Duration::from_millis(400);
/// A customer gives up on a member after this time, although the order may still take effect.
const IMPATIENCE: Duration = Duration::from_secs(3);

struct Books {
    balances: [i64; ACCOUNTS],
    /// How many of each customer's orders have an answer.
    orders: [usize; CUSTOMERS],
    is_closing: bool,
}

pub struct Customers {
    books: Arc<Mutex<Books>>,
    tasks: Vec<JoinHandle<()>>,
}

impl Customers {
    pub async fn start(doors: Doors, random: &mut Rng) -> Self {
        let mut balances = [0; ACCOUNTS];
        for (account, balance) in balances[..RICH_ACCOUNTS].iter_mut().enumerate() {
            let path = format!("/accounts/{account}/deposit");
            assert!(until_answered(&doors, &path, "opening", &json!({"cents": FORTUNE}), random).await);
            *balance = FORTUNE;
        }
        let books = Arc::new(Mutex::new(Books { balances, orders: [0; CUSTOMERS], is_closing: false }));
        let start =
            |customer| tokio::spawn(place_orders(customer, doors.clone(), books.clone(), random.fork()));
        Self { tasks: (0..CUSTOMERS).map(start).collect(), books }
    }

    pub fn orders(&self) -> usize {
        self.books.lock().orders.iter().sum()
    }

    pub async fn until_all_are_served(&self) {
        let before = self.books.lock().orders;
        eventually(PATIENCE, async || {
            let now = self.books.lock().orders;
            ensure(before.iter().zip(now).all(|(before, now)| *before < now), (before, now))
        })
        .await;
    }

    /// Stops the customers, and compares every account with their books.
    pub async fn finish(self, bank: &Bank) {
        self.books.lock().is_closing = true;
        for task in self.tasks {
            timeout(PATIENCE, task).await.unwrap().unwrap();
        }
        let balances = self.books.lock().balances;
        // The second pass would show a credit that has come twice, and late.
        for _ in 0..2 {
            sleep(Duration::from_secs(20)).await;
            for (account, cents) in balances.into_iter().enumerate() {
                bank.until_balance(&account.to_string(), cents.try_into().unwrap()).await;
            }
        }
        println!(
            "measured: all {ACCOUNTS} accounts are right after {} orders",
            self.books.lock().orders.iter().sum::<usize>()
        );
    }
}

async fn place_orders(customer: usize, doors: Doors, books: Arc<Mutex<Books>>, mut random: Rng) {
    while !books.lock().is_closing {
        let key = format!("{customer}-{}", books.lock().orders[customer]);
        let account = random.usize(..ACCOUNTS);
        let receiver = random.usize(..ACCOUNTS);
        let cents = random.i64(1..100);
        let (verb, body, changes) = match random.u8(..4) {
            0 => ("deposit", json!({"cents": cents}), vec![(account, cents)]),
            1 => ("later", json!({"cents": cents, "after_ms": random.u32(..10_000)}), vec![(account, cents)]),
            _ => (
                "transfer",
                json!({"cents": cents, "to": receiver.to_string()}),
                vec![(account, -cents), (receiver, cents)],
            ),
        };
        let is_accepted =
            until_answered(&doors, &format!("/accounts/{account}/{verb}"), &key, &body, &mut random).await;
        {
            let books = &mut *books.lock();
            books.orders[customer] += 1;
            for (account, cents) in changes.into_iter().filter(|_| is_accepted) {
                books.balances[account] += cents;
            }
        }
        sleep(PAUSE).await;
    }
}

/// Returns whether the bank has accepted the order.
async fn until_answered(doors: &Doors, path: &str, key: &str, body: &Value, random: &mut Rng) -> bool {
    loop {
        let door = random.choice(doors.lock().clone()).unwrap();
        let request = ::http::Request::post(path)
            .header("content-type", "application/json")
            .header("idempotency-key", key);
        match timeout(IMPATIENCE, http::send_request(&door, request, &body.to_string())).await {
            Ok((200, _)) => return true,
            Ok((409, _)) => return false,
            _ => sleep(PAUSE).await,
        }
    }
}
