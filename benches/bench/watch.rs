//! The cost of following pods: `examples/member` beside the reflector and release 2.

use std::time::Instant;

use futures::StreamExt;
use integration::{Bed, Server};
use serde_json::{Value, json};

use crate::{percentile, plot, subject::Subject};

const SIZES: [usize; 4] = [10, 100, 1000, 5000];
const STARTS: usize = 7;
const UPDATES: usize = 2000;
/// Each with its pod.
const PROGRAMS: [(&str, &str); 3] =
    [("examples/member", "own"), ("reflector", ""), ("release-2/member", "old")];

/// One program's costs at one size.
#[derive(Clone, Copy, Default)]
struct Cost {
    memory: f64,
    first_view: f64,
    update: f64,
    median: f64,
    slowest: f64,
}

fn record(index: usize, round: usize) -> Value {
    let record = json!({
        "v": 1, "id": format!("{:032x}", (index as u128 + 1).wrapping_mul(0x9e3779b97f4a7c15f39cc0605cedc835)),
        "port": 4697, "kinds": ["shop.v1/Cart"], "started": "2026-01-05T09:30:00.123Z", "meta": {"round": round.to_string()},
    });
    json!({"labels": {"ractor-kube/cluster": "shop"}, "annotations": {"ractor-kube/member": record.to_string()}})
}

/// Writes a Deployment's pod as its controller, its kubelet and its member would, so that the
/// server adds their managed fields.
async fn create(bed: &Bed, name: &str, keys: Option<Value>) {
    let mut pod: Value = serde_json::from_str(include_str!("pod.json")).unwrap();
    let status = pod.as_object_mut().unwrap().remove("status");
    pod["metadata"]["name"] = json!(name);
    bed.request("POST", &bed.pods("?fieldManager=kube-controller-manager"), pod).await;
    bed.request(
        "PATCH",
        &bed.pods(&format!("/{name}/status?fieldManager=kubelet")),
        json!({"status": status}),
    )
    .await;
    if let Some(keys) = keys {
        bed.edit(name, keys).await;
    }
}

async fn start(bed: &Bed, (program, pod): (&str, &str)) -> Subject {
    let arguments = ["--cluster", "shop", "--port", "4697", "--kind=shop.v1/Cart", "--json"];
    let mut subject = Subject::start(bed.command(program, pod).args(arguments));
    subject.line("synced").await;
    subject
}

async fn measure_size(bed: &Bed, size: usize) -> [Cost; 3] {
    let mut costs = [Cost::default(); 3];
    for (program, cost) in PROGRAMS.into_iter().zip(&mut costs) {
        let mut samples: Vec<f64> = Vec::new();
        for _ in 0..STARTS {
            samples.push(start(bed, program).await.cpu() * 1e3);
        }
        cost.first_view = percentile(samples, 50);
    }

    // All follow the same patches at the same time, so that they share the machine's noise.
    let mut subjects =
        [start(bed, PROGRAMS[0]).await, start(bed, PROGRAMS[1]).await, start(bed, PROGRAMS[2]).await];
    let (before, mut delays): (_, [Vec<f64>; 3]) =
        (subjects.each_ref().map(Subject::cpu), Default::default());
    for round in 1..=UPDATES {
        let index = round * 7919 % (size - 2);
        let name = format!("p{index}");
        let keys = record(index, size + round);
        let sent = Instant::now();
        let seen = subjects.iter_mut().zip(&mut delays).map(async |(subject, delays)| {
            subject.line(&format!("\"{name}\"")).await;
            delays.push(sent.elapsed().as_secs_f64() * 1e3);
        });
        tokio::join!(bed.edit(&name, keys), futures::future::join_all(seen));
    }
    for (index, (cost, delays)) in costs.iter_mut().zip(delays).enumerate() {
        cost.update = (subjects[index].cpu() - before[index]) / UPDATES as f64 * 1e6;
        cost.memory = subjects[index].peak_memory();
        (cost.median, cost.slowest) = (percentile(delays.clone(), 50), percentile(delays, 99));
    }
    costs
}

pub async fn measure() {
    let server = Server::start("").await;
    let bed = Bed::on(&server).await;
    let mut created = 0;
    create(&bed, "own", None).await;
    create(&bed, "old", None).await;
    let mut rows: Vec<(usize, [Cost; 3])> = Vec::new();
    println!(
        "\n| Members | Peak memory, MiB | First view, CPU ms | Update, CPU µs | Median, ms | 99th percentile, ms |"
    );
    println!("|---|---|---|---|---|---|");
    for size in SIZES {
        let add = async |index: usize| create(&bed, &format!("p{index}"), Some(record(index, 0))).await;
        futures::stream::iter(created..size - 2).for_each_concurrent(8, add).await;
        created = size - 2;
        let costs = measure_size(&bed, size).await;
        let [ours, theirs, old] =
            costs.map(|it| [it.memory, it.first_view, it.update, it.median, it.slowest]);
        for (title, ours) in [("", ours), (", release 2", old)] {
            let cells =
                ours.iter().zip(theirs).map(|(ours, theirs)| format!(" {} |", crate::ratio(*ours, theirs)));
            println!("| {size}{title} |{}", cells.collect::<String>());
        }
        rows.push((size, costs));
    }
    println!("\nan update at 5,000 members against 100: {:.2}x", rows[3].1[0].update / rows[1].1[0].update);
    println!("a pod as JSON: {} bytes", bed.get("p0").await.to_string().len());
    let measures: [plot::Measure<Cost>; 3] = [
        ("Peak memory, MiB", |it| it.memory),
        ("CPU to the first view, ms", |it| it.first_view),
        ("CPU for each update, µs", |it| it.update),
    ];
    let series = [0, 1].map(|index| rows.iter().map(|(size, costs)| (*size, costs[index])).collect());
    plot::save("docs/performance.svg", "kube::runtime reflector", &measures, &series);
}
