//! Headers follow a chain of calls, and go nowhere else.

use ractor_kube::{CallErrorKind::*, Headers};

use crate::{clerk::*, *};

fn tenant(name: &str) -> (Headers, Pairs) {
    (
        Headers::default().with("Tenant", name).with("", ""),
        [("Tenant".into(), name.into()), Default::default()].into(),
    )
}

#[tokio::test(start_paused = true)]
async fn headers_pass_through_a_chain_of_calls_and_not_to_an_actors_own_messages() {
    let office = Office::default();
    let chief = office.clerk("b");
    let b = office.host("b").callable_singleton(CHIEF, move |term| chief(term.cluster(), "chief"));
    let [a, b] = join([office.host("a"), b]).await;
    let [x, y] = desks(&a);
    let [z] = desks(&b);
    let (headers, expected) = tenant("购 \n\0");
    let path = relay(&[(DESK, &z), (POOL, ""), (CHIEF, ""), (DESK, &y)]);
    assert_eq!(headers.scope(a.entity(DESK, &x).call(path.clone())).await.unwrap(), Ok(expected));
    assert_eq!(a.entity(DESK, &x).call(path).await.unwrap(), Ok(Pairs::new()));
    sleep(seconds(1)).await;
    let ticks = office.book().notes.clone();
    assert!(ticks.len() == 10 && ticks.iter().all(|tick| tick.headers.is_empty()), "{ticks:?}");
}

#[tokio::test(start_paused = true)]
async fn waiting_casts_keep_their_own_headers_through_a_move() {
    let office = Office::default();
    let [a, b] = office.hosts(["a", "b"]).await;
    let [x] = desks(&a);
    for (number, sender) in [&a, &b, &a, &b].into_iter().enumerate() {
        let desk = sender.entity(DESK, &x);
        tenant(&number.to_string()).0.scope(desk.cast(Task(500, number as u64))).await.unwrap();
    }
    a.leave().await.unwrap();
    sleep(seconds(5)).await;
    tenant("4").0.scope(b.hosts(DESK).cast_to_active(Task(0, 4))).await;
    sleep(seconds(1)).await;
    let notes = office.book().notes.clone();
    assert!(notes.len() == 5 && notes[1].pod == "b", "{notes:?}");
    assert!(notes.iter().all(|note| note.headers == tenant(&note.number.to_string()).1), "{notes:?}");
}

#[tokio::test(start_paused = true)]
async fn too_many_headers_are_refused_wherever_the_entity_runs() {
    let office = Office::default();
    for member in &join([office.host("a"), office.front("web")]).await {
        let desk = member.entity(DESK, "x");
        let sized = |size| Headers::default().with("a", "x".repeat(size));
        assert_eq!(sized(8183).scope(desk.call(Relay(vec![]))).await.unwrap().unwrap()["a"].len(), 8183);
        assert_fails(sized(8184).scope(desk.call(Task(0, 0))).await, TooLarge, "its headers have 8193 bytes");
    }
}
