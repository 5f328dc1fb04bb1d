//! The benchmark behind `docs/performance.md`. `benches/run` starts it.

mod calls;
mod crowd;
mod fleet;
mod growth;
mod handover;
mod hundred;
mod mesh;
mod owner;
mod plot;
mod store;
mod subject;
mod watch;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let wants = |part: &str| wanted.is_empty() || wanted.iter().any(|it| it == part);
    if wants("owner") {
        owner::measure().await;
    }
    if wants("calls") {
        calls::measure().await;
    }
    if wants("store") {
        store::measure().await;
    }
    if wants("messages") {
        store::messages::measure().await;
    }
    if wants("idle") {
        store::messages::measure_idle().await;
    }
    if wants("steady") {
        store::messages::measure_ten_minutes().await;
    }
    if wants("handover") {
        handover::measure().await;
    }
    if wants("crowd") {
        crowd::measure().await;
    }
    if wants("mesh") {
        mesh::measure().await;
    }
    if wants("fifty") {
        growth::measure_idle().await;
    }
    if wants("link-up") {
        growth::measure_link_up().await;
    }
    if wants("hundred") {
        hundred::measure().await;
    }
    if wants("watch") {
        watch::measure().await;
    }
}

fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * percent / 100]
}

fn ratio(ours: f64, theirs: f64) -> String {
    format!("{ours:.1} / {theirs:.1} = {:.2}", ours / theirs)
}
