//! The example's metrics and report, beside the rules and the dashboard in `deploy/monitoring`.

use std::collections::BTreeSet;

use integration::*;
use serde_json::{Value, json};

use crate::rotation::{authority, mount};

const RULES: &str = include_str!("../../../deploy/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/operating.md");

fn names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("ractor_kube_"))
        .collect()
}

/// Waits until one of the metric's series is at least 1.
async fn rises(counter: &Counter, name: &str) {
    eventually(PATIENCE, async || {
        let metrics = counter.get("/metrics").await.1;
        ensure(metrics.lines().any(|line| line.starts_with(name) && !line.ends_with(" 0")), name)
    })
    .await;
}

#[tokio::test]
async fn every_metric_of_the_rules_and_the_dashboard_is_exported_and_described() {
    let bed = Bed::real().await;
    let files = Server::shared().await.directory.join(&bed.namespace);
    let ours = authority("ours");
    mount(&files, &ours, &[&ours]);
    let start = async |pod: &str| {
        bed.pod(pod).await;
        Counter::start_in(&bed, pod, &[], &["--tls", files.to_str().unwrap()]).await
    };
    let a = start("a").await;
    for identity in 0..40 {
        a.count(&identity.to_string()).await.unwrap();
    }
    let mut b = start("b").await;
    rises(&a, "ractor_kube_handover_seconds_count").await;
    // An alert sees an increase only if the counter was there before.
    let unused =
        ["declarations_total{cluster=\"shop\"} 0", "leaves_total{cluster=\"shop\",reason=\"crashed\"} 0"];
    crate::assert_says(a.get("/metrics").await.1, &unused);
    b.process.freeze().await;
    rises(&a, "ractor_kube_declarations_total").await;
    b.process.signal("CONT");
    rises(&b, "ractor_kube_lease_lapses_total").await;
    b.process.signal("TERM");
    b.process.exit().await;
    rises(&a, "ractor_kube_leaves_total").await;

    let bank = Bank::start(&Bed::real().await, "bank", &format!("sqlite:{}.sqlite", files.display())).await;
    bank.deposit("ann", 1).await.unwrap().unwrap();
    let metrics = a.get("/metrics").await.1 + &bank.get("/metrics").await.1;
    let (comments, series): (Vec<&str>, Vec<&str>) = metrics.lines().partition(|line| line.starts_with('#'));
    let series = series.join("\n");
    let used = &names(RULES) | &names(DASHBOARD);
    assert!(used.len() > 12 && used.is_subset(&names(&series)), "{:?}", &used - &names(&series));
    assert!(DASHBOARD.parse::<Value>().is_ok());
    for name in comments.iter().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(metrics.contains(&format!("# HELP {name} ")), "{name} has no description");
        assert!(
            MANUAL.contains(&format!("| `{}` |", &name["ractor_kube_".len()..])),
            "{name} is not in the manual"
        );
    }
}

#[tokio::test]
async fn the_example_serves_its_report_and_its_identities_in_pages() {
    let bed = Bed::real().await;
    let a = Counter::start(&bed, "a").await;
    let _b = Counter::start(&bed, "b").await;
    a.find("b").await;
    let mut ours = BTreeSet::new();
    for identity in (0..30).map(|it| format!("user-{it}")) {
        if a.count(&identity).await.unwrap()["pod"] == "a" {
            ours.insert(identity);
        }
    }
    let get = async |path: &str| http::json(&a.client, "GET", path, &Value::Null).await.unwrap();
    let mut paged: Vec<String> = Vec::new();
    loop {
        let page = get(&format!("/status/counter?limit=4&after={}", paged.last().map_or("u", |it| it))).await;
        let page: Vec<String> = serde_json::from_value(page).unwrap();
        assert!(page.len() <= 4);
        if page.is_empty() {
            break;
        }
        paged.extend(page);
    }
    assert_eq!(paged, Vec::from_iter(ours));
    eventually(PATIENCE, async || {
        let report = get("/status").await;
        let link = &report["links"][0];
        let kind = &report["entities"][0];
        let found = json!([link["pod"], link["up"], report["members"][0]["witnesses"], kind["kind"]]);
        ensure(
            found == json!(["b", true, [link["id"]], "counter"])
                && kind["active"].as_u64() >= Some(paged.len() as u64),
            &report,
        )
    })
    .await;
}
