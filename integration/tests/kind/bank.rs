//! Durable entities, in `deploy/bank`.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use futures::future::join_all;
use integration::{ensure, eventually, http};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::space::*;

const ACCOUNTS_EACH: u64 = 10;

/// Applies the manifests. The tests' nodes may have no provisioner of volumes, so the database gets an `emptyDir`.
async fn deploy(space: &Space) {
    space.kubectl("create secret generic bank --from-literal cookie=hunter2-hunter2-hunter2 --from-literal password=p@ss/w0rd").await;
    for mut object in space.objects("deploy/bank").await {
        if object["kind"] == "StatefulSet" {
            object["spec"]["volumeClaimTemplates"] = json!([]);
            let pod = &mut object["spec"]["template"]["spec"];
            pod["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
            if let Ok(image) = std::env::var("POSTGRES_IMAGE") {
                pod["containers"][0]["image"] = json!(image);
            }
        }
        space.apply(&object).await;
    }
    space.kubectl("rollout status deployment/bank").await;
}

async fn cents(space: &Space, method: &str, path: &str, body: Value) -> Result<u64, String> {
    let path = space.path(&format!("services/bank:8080/proxy/accounts/{path}"));
    Ok(http::json(&space.client, method, &path, &body).await?["cents"].as_u64().unwrap())
}

#[tokio::test]
async fn a_rolling_update_under_load_fails_no_deposit_and_keeps_every_balance() {
    let space = Space::alone("bank").await;
    deploy(&space).await;
    eventually(SLOW, async || cents(&space, "GET", "nobody", Value::Null).await).await;
    let pods = async || -> BTreeSet<String> {
        space.pods("bank").await.unwrap().iter().map(|it| name(it).into()).collect()
    };
    let old_pods = pods().await;
    let is_done = Cell::new(false);
    let customers = (0..4).map(async |customer| {
        let mut rounds = 0;
        while !is_done.get() {
            rounds += 1;
            for account in 1..=ACCOUNTS_EACH {
                let path = format!("{customer}-{account}/deposit");
                assert_eq!(
                    cents(&space, "POST", &path, json!({"cents": account})).await,
                    Ok(rounds * account)
                );
                sleep(Duration::from_millis(20)).await;
            }
        }
        rounds
    });
    let update = async {
        space.kubectl("rollout restart deployment/bank").await;
        space.kubectl("rollout status deployment/bank").await;
        eventually(SLOW, async || ensure(pods().await.is_disjoint(&old_pods), "an old pod is left")).await;
        is_done.set(true);
    };
    let rounds: Vec<u64> = tokio::join!(join_all(customers), update).0;
    for (customer, rounds) in rounds.iter().enumerate() {
        for account in 1..=ACCOUNTS_EACH {
            assert_eq!(
                cents(&space, "GET", &format!("{customer}-{account}"), Value::Null).await,
                Ok(rounds * account)
            );
        }
    }
    let deposits = rounds.iter().sum::<u64>() * ACCOUNTS_EACH;
    println!(
        "measured: {deposits} deposits during the rolling update; none failed, and every balance is right"
    );
    assert!(deposits > 100);
    space.remove().await;
}
