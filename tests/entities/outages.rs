//! A singleton through an outage of the API server. This is row 94.

use ractor_kube::local::Fault;

use crate::*;

const BOSS: Kind<Order, String> = Kind::new("boss");

impl Fixture {
    async fn bidder(&self, name: &'static str, has_mesh: bool) -> (Pod, Cluster) {
        let pod = self.kubernetes.add_pod(name);
        let journal = self.journal.clone();
        let probe = move |_| (Probe::singleton(&journal, "boss", name), ());
        let builder = if has_mesh {
            self.host(&pod).callable_singleton(BOSS, probe)
        } else {
            Cluster::builder("shop").local(&pod).singleton("boss", probe)
        };
        let cluster = builder.join().await.unwrap();
        sleep(seconds(1)).await;
        (pod, cluster)
    }

    async fn three_bidders(&self) -> [(Pod, Cluster); 3] {
        [self.bidder("a", true).await, self.bidder("b", true).await, self.bidder("c", true).await]
    }

    fn cut_off(&self, pod: &Pod) {
        pod.break_api(Fault::Silent);
        self.kubernetes.partition([pod]);
    }

    fn assert_first_term_goes_on(&self) {
        assert_eq!(self.running("boss"), ["a"]);
        assert_eq!(self.journal.lock().unwrap().starts, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_singleton_answers_through_an_outage_and_keeps_its_term() {
    let fixture = Fixture::default();
    let bidders = fixture.three_bidders().await;
    fixture.kubernetes.break_api(Fault::Silent);
    for _ in 0..120 {
        sleep(seconds(1)).await;
        assert_eq!(bidders[1].1.singleton(BOSS).call(Order::Note(0)).await.unwrap(), "a");
    }
    fixture.kubernetes.repair_api();
    sleep(seconds(60)).await;
    fixture.assert_first_term_goes_on();
}

#[tokio::test(start_paused = true)]
async fn no_bidder_takes_a_lease_that_its_running_holder_cannot_renew() {
    let fixture = Fixture::default();
    let bidders = fixture.three_bidders().await;
    let _with_no_mesh = fixture.bidder("d", false).await;
    bidders[0].0.break_api(Fault::Silent);
    sleep(seconds(30)).await;
    fixture.assert_first_term_goes_on();
    let _new_with_no_mesh = fixture.bidder("e", false).await;
    sleep(seconds(30)).await;
    fixture.assert_first_term_goes_on();

    // The holder cannot see a new member with a mesh, and may stand aside for that member.
    let _new = fixture.bidder("f", true).await;
    sleep(seconds(60)).await;
    fixture.kubernetes.repair_api();
    sleep(seconds(30)).await;
    assert_eq!(fixture.running("boss").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_bidder_with_no_mesh_takes_over_from_a_lost_holder_that_has_a_mesh() {
    let fixture = Fixture::default();
    let (pod, _holder) = fixture.bidder("a", true).await;
    let _witnesses = fixture.hosts::<2>().await;
    let (_, bidder) = fixture.bidder("b", false).await;
    fixture.cut_off(&pod);
    sleep(seconds(5)).await;
    assert_eq!(bidder.holder("boss").await.unwrap().unwrap().pod(), "b");
}

#[tokio::test(start_paused = true)]
async fn a_term_whose_holder_is_removed_with_no_bidder_there_is_taken_over_by_a_later_bidder() {
    for has_mesh in [true, false] {
        let fixture = Fixture::default();
        let (pod, _holder) = fixture.bidder("a", true).await;
        fixture.cut_off(&pod);
        pod.delete();
        let (_, bidder) = fixture.bidder("b", has_mesh).await;
        sleep(seconds(12)).await;
        assert_eq!(bidder.holder("boss").await.unwrap().unwrap().pod(), "b");
    }
}
