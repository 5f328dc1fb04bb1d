//! Thousands of entities stop at the same time, and each saves its state in `post_stop`.

use crate::{
    clerk::join,
    scripted::{Step::*, *},
    worker::timed,
    *,
};

const CROWD: usize = 2000;

/// Starts entities that need 12 s in all to save their state.
async fn start_crowd(theatre: &Theatre, host: &Cluster) -> Vec<String> {
    let crowd = identities("e", CROWD);
    for identity in &crowd {
        theatre.diary(identity, |diary| diary.on_stop = vec![Save(60)]);
    }
    ping_all(host, &crowd).await;
    crowd
}

fn count(theatre: &Theatre, crowd: &[String], field: fn(&mut Diary) -> usize) -> usize {
    crowd.iter().map(|identity| theatre.diary(identity, field)).sum()
}

#[tokio::test(start_paused = true)]
async fn every_entity_of_a_crowd_stops_properly_when_its_member_leaves() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    let crowd = start_crowd(&theatre, &a).await;
    let (outcome, time) = timed(a.leave()).await;
    assert!(outcome.is_ok() && time < seconds(30), "{outcome:?} after {time:?}");
    assert_eq!(count(&theatre, &crowd, |diary| diary.orderly_stops), CROWD);
    assert_eq!(a.entities_killed(), 0);
}

#[tokio::test(start_paused = true)]
async fn every_entity_of_a_crowd_stops_properly_when_all_go_idle_and_other_calls_go_on() {
    let theatre = Theatre::new();
    let pod = theatre.kubernetes.add_pod("a");
    let [a] = join([theatre.host_with(&pod, |kind| kind.idle_timeout(seconds(10)))]).await;
    let crowd = start_crowd(&theatre, &a).await;
    for newcomer in identities("newcomer", 40) {
        for identity in ["regular", &newcomer] {
            a.entity(ENTITY, identity).timeout(millis(100)).call(ping()).await.unwrap();
        }
        sleep(seconds(1)).await;
    }
    assert_eq!(count(&theatre, &crowd, |diary| diary.orderly_stops), CROWD);
    assert_eq!(count(&theatre, &crowd, |diary| diary.running), 0);
    assert_eq!(a.entities_killed(), 0);
}
