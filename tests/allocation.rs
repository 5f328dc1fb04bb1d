//! In a program of its own, because counting replaces the allocator.

use ractor_kube::{Cluster, local::Kubernetes};

#[tokio::test]
async fn a_snapshot_and_its_owner_allocate_nothing() {
    let pod = Kubernetes::new().add_pod("a");
    let cluster = Cluster::builder("shop").kind("cart").local(&pod).join().await.unwrap();
    let counted =
        allocation_counter::measure(|| assert!(cluster.topology().owner("cart", "user-42").is_some()));
    assert_eq!(counted.count_total, 0);
    assert_eq!(allocation_counter::measure(|| drop(std::hint::black_box(Box::new(1)))).count_total, 1);
}
