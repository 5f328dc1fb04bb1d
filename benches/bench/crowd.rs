//! What it costs the API server when many members join at once.

use std::time::Instant;

use futures::future::join_all;
use integration::{Bed, Server};
use metrics_exporter_prometheus::PrometheusBuilder;

const MEMBERS: usize = 200;

pub async fn measure() {
    let server = Server::start("").await;
    let bed = Bed::on(&server).await;
    let metrics = PrometheusBuilder::new().install_recorder().unwrap();
    let mut builders: Vec<ractor_kube::Builder> = Vec::new();
    for pod in (0..MEMBERS).map(|index| format!("p{index}")) {
        bed.pod(&pod).await;
        builders.push(bed.builder(&pod).kind("cart").client(server.client("member").await));
    }
    let began = Instant::now();
    let members = join_all(builders.into_iter().map(async |builder| builder.join().await.unwrap())).await;
    join_all(members.iter().map(|member| Bed::wait_for(member, MEMBERS))).await;
    println!("{MEMBERS} members that join at once agree after {:.2?}, with these requests:", began.elapsed());
    metrics
        .render()
        .lines()
        .filter(|line| line.starts_with("ractor_kube_api_re"))
        .for_each(|line| println!("  {line}"));
    join_all(members.iter().map(ractor_kube::Cluster::leave)).await;
}
