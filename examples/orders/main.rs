//! A shop whose orders reserve stock, take a payment, and are cancelled if they are not paid in 15 minutes.
//!
//! It has no SQL, no retry loop and no removal of duplicates. The program runs a few hundred orders on the stand-in for
//! Kubernetes, in paused time, while hosts are killed, frozen and cut off. It then checks the stock and the money.
//! `docs/orders.md` builds it step by step.

mod order;
mod payment;
mod provider;
mod stock;

use std::time::Duration;

use futures::future::try_join_all;
use ractor_kube::{Builder, CallError, Cluster, chaos::Trial, store::Store};
use tokio::time::sleep;

use crate::{
    order::{Clerk, ORDER, Pay, Place, Show, Status, TIME_TO_PAY},
    payment::{Cashier, PAYMENT},
    provider::{EMPTY_CARD, Provider},
    stock::{Count, Restock, STOCK, Shelf},
};

const CUSTOMERS: u64 = 300;
const PIECES: u64 = 250;
const PRICE: u64 = 499;
/// Long enough to wait out several faults in a row.
const PATIENCE: Duration = Duration::from_secs(120);

/// One host of the shop. In production, `store` is a `Postgres`.
fn host(builder: Builder, store: impl Store, provider: Provider) -> Builder {
    builder.store(store).durable(ORDER, |_| Clerk).durable(STOCK, |_| Shelf).workers(
        PAYMENT,
        4,
        move |cluster| (Cashier { cluster, provider: provider.clone() }, ()),
    )
}

/// Of three customers, one pays, one has an empty card, and one walks away.
async fn shop(cluster: &Cluster, customer: u64) -> Result<(), CallError> {
    let order = cluster.entity(ORDER, customer.to_string()).timeout(PATIENCE);
    sleep(Duration::from_millis(100 * customer)).await;
    order.call(Place { item: "tea".into(), pieces: 1, cents: PRICE }).await?;
    sleep(Duration::from_secs(20)).await;
    if let Some(card) = [Some("visa"), Some(EMPTY_CARD), None][customer as usize % 3] {
        order.call(Pay { card: card.into() }).await?;
    }
    Ok(())
}

/// Returns what has happened, and panics if the shop's books are wrong.
async fn run(seed: u64) -> Result<String, CallError> {
    let provider = Provider::default();
    let shared: Provider = provider.clone();
    let mut trial = Trial::start(seed, move |builder, store| host(builder, store, shared.clone())).await;
    let cluster: Cluster = trial.cluster().clone();
    let tea = cluster.entity(STOCK, "tea").timeout(PATIENCE);
    tea.call(Restock { pieces: PIECES }).await?;
    try_join_all((0..CUSTOMERS).map(|customer| shop(&cluster, customer))).await?;
    trial.calm().await;
    trial.store().skip(TIME_TO_PAY).await;

    let show = async |customer: u64| cluster.entity(ORDER, customer.to_string()).call(Show {}).await;
    let statuses: Vec<Status> = try_join_all((0..CUSTOMERS).map(show)).await?;
    let [paid, cancelled, sold_out] = [Status::Paid, Status::Cancelled, Status::SoldOut]
        .map(|wanted| statuses.iter().filter(|status| **status == wanted).count() as u64);
    assert!(paid > 0 && cancelled > 0 && paid + cancelled + sold_out == CUSTOMERS, "an order is still open");
    assert_eq!(provider.takings(), paid * PRICE, "the provider has charged each paid order once");
    assert_eq!(
        tea.call(Count {}).await?,
        PIECES - paid,
        "each cancelled order has given its stock back once"
    );
    Ok(format!(
        "{}\n{paid} orders are paid, {cancelled} are cancelled, and {sold_out} found no stock. The stock and the money add up.",
        trial.faults().join("\n")
    ))
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), CallError> {
    println!("{}", run(0).await?);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_stock_and_the_money_add_up_under_faults() {
    ractor_kube::chaos::for_each_seed(0..3, async |seed| drop(run(seed).await.unwrap())).await;
}

#[test]
fn the_guide_shows_this_code() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let code = words(
        &[
            include_str!("main.rs"),
            include_str!("order.rs"),
            include_str!("payment.rs"),
            include_str!("stock.rs"),
        ]
        .concat(),
    );
    let blocks: Vec<_> = include_str!("../../docs/orders.md").split("```rust").skip(1).collect();
    assert!(blocks.len() > 5);
    for block in blocks.iter().filter_map(|block| block.split("```").next()) {
        assert!(code.contains(&words(block)), "{block}");
    }
}
