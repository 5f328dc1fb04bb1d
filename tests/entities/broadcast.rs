//! A cast to every active entity of a kind.

use ractor_kube::CallErrorKind::*;

use crate::{clerk::*, *};

async fn cast_to_all(sender: &Cluster, number: u64) -> usize {
    sender
        .hosts(DESK)
        .cast_to_active(Task(0, number))
        .await
        .into_iter()
        .map(|(_, count)| count.unwrap())
        .sum()
}

#[tokio::test(start_paused = true)]
async fn it_reaches_each_running_or_starting_entity_once_and_in_order_and_wakes_no_other() {
    let office = Office::default();
    let [a, _b] = office.hosts(["a", "b"]).await;
    a.entity(DESK, "gone").call(Relay(vec![])).await.unwrap().unwrap();
    sleep(seconds(61)).await;
    office.book().notes.clear();
    office.book().slow.push("0".into());
    for identity in 0..600 {
        a.entity(DESK, identity.to_string()).cast(Task(5, 1)).await.unwrap();
    }
    sleep(millis(1)).await;
    assert_eq!(cast_to_all(&a, 2).await, 600);
    a.entity(DESK, "0").call(Task(0, 3)).await.unwrap();
    let book = office.book();
    for identity in (0..600).map(|number| number.to_string()) {
        let numbers: Vec<_> =
            book.notes.iter().filter(|it| it.identity == identity).map(|it| it.number).collect();
        assert_eq!(numbers, [1, 2, 3][..if identity == "0" { 3 } else { 2 }]);
    }
    assert_eq!((book.notes.len(), book.starts["gone"].len()), (1201, 1));
}

#[tokio::test(start_paused = true)]
async fn it_keeps_no_entity_from_going_idle() {
    let office = Office::default();
    let [a] = office.hosts(["a"]).await;
    a.entity(DESK, "x").call(Task(0, 0)).await.unwrap();
    for expected in [1, 1, 0] {
        sleep(seconds(25)).await;
        assert_eq!(cast_to_all(&a, 1).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_starts_no_entity_again_that_fails_or_moves_before_it_comes_to_it() {
    let office = Office::default();
    let [a, b] = office.hosts(["a", "b"]).await;
    let [failing, moving] = desks(&a).map(|identity| b.entity(DESK, identity));
    failing.cast(Task(100, 1)).await.unwrap();
    failing.cast(Fail).await.unwrap();
    moving.cast(Task(2000, 2)).await.unwrap();
    sleep(millis(1)).await;
    assert_eq!(cast_to_all(&b, 3).await, 2);
    worker::leave_after(&a, 1000).await;
    sleep(seconds(5)).await;
    assert_eq!(office.numbers(), [1, 2]);
    let book = office.book();
    assert!(
        book.dead_letters.is_empty() && book.starts.iter().all(|(id, it)| id.is_empty() || it.len() == 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_or_a_lost_host_is_that_hosts_error() {
    let office = Office::default();
    let [a, b, c] = office.hosts(["a", "b", "c"]).await;
    let [full, free] = desks(&a);
    let [other] = desks(&b);
    while b.entity(DESK, &full).cast(Task(600_000, 0)).await.is_ok() {}
    for identity in [free, other] {
        b.entity(DESK, identity).call(Task(0, 1)).await.unwrap();
    }
    office.kubernetes.partition([&office.pod("c")]);
    let mut outcomes: BTreeMap<_, _> = b
        .hosts(DESK)
        .cast_to_active(Task(0, 2))
        .await
        .into_iter()
        .map(|(host, it)| (host.id().to_owned(), it))
        .collect();
    let mut of = |member: &Cluster| outcomes.remove(member.id().unwrap()).unwrap();
    assert_fails(of(&a), Overloaded, "1 have it on a (");
    assert_eq!(of(&b), Ok(1));
    assert_fails(of(&c), OutcomeUnknown, "the active entities of kind \"desk\"");
    assert_eq!(office.numbers(), [1, 1, 2, 2]);
}
