//! A member links only with a dialer whose key some member's view shows.

use ractor_kube::local::Fault;

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_member_without_the_api_learns_a_newcomers_key_from_its_peers() {
    let fixture = Fixture::default();
    let [(pod_a, a), _b] = fixture.hosts().await;
    pod_a.break_api(Fault::Silent);
    let web = Cluster::builder("shop").local(&fixture.kubernetes.add_pod("web")).mesh("secret");
    let web = web.join().await.unwrap();
    assert_eq!(web.entity(PROBE, owned_by(&a, "x")).call(Order::Note(0)).await.unwrap(), a.id().unwrap());
    assert!(a.topology().member(web.id().unwrap()).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_dialer_that_no_view_shows_is_refused_until_a_view_shows_it() {
    let fixture = Fixture::default();
    let [(pod_a, a)] = fixture.hosts().await;
    pod_a.break_api(Fault::Silent);
    let web = Cluster::builder("shop").local(&fixture.kubernetes.add_pod("web")).mesh("secret");
    let web = web.join().await.unwrap();
    assert!(!web.entity(PROBE, "x").call(Order::Note(0)).await.unwrap_err().may_have_been_delivered());
    fixture.kubernetes.repair_api();
    a.wait_for(|topology| topology.len() == 2, seconds(60)).await.unwrap();
    sleep(seconds(5)).await;
    web.entity(PROBE, "x").call(Order::Note(1)).await.unwrap();
    assert_eq!(fixture.journal.lock().unwrap().notes["x"], [1]);
}
