//! Entities that always run.

use crate::{clerk::*, *};

fn keeper(office: &Office, pod: &str) -> Builder {
    office.host(pod).keep_running(DESK, 0..16)
}

/// Each runs on its owner and nowhere else.
fn assert_all_run(office: &Office, member: &Cluster) {
    let book = office.book();
    let topology = member.topology();
    for identity in (0..16).map(|number| number.to_string()) {
        assert_eq!(book.running[&identity], [topology.owner("desk", &identity).unwrap().pod()], "{identity}");
    }
}

#[tokio::test(start_paused = true)]
async fn they_start_with_no_message_never_go_idle_and_follow_every_move() {
    let office = Office::default();
    let [a, b] = join(["a", "b"].map(|pod| keeper(&office, pod))).await;
    assert_all_run(&office, &a);
    let starts = office.book().starts.clone();
    sleep(seconds(300)).await;
    assert_eq!(office.book().starts, starts);

    let [c, _d, _e] = join(["c", "d", "e"].map(|pod| keeper(&office, pod))).await;
    assert_all_run(&office, &c);
    a.leave().await.unwrap();
    sleep(seconds(1)).await;
    assert_all_run(&office, &c);
    office.pod("d").crash().await;
    sleep(seconds(1)).await;
    assert_all_run(&office, &c);
    b.stand_aside().await.unwrap();
    sleep(seconds(1)).await;
    assert_all_run(&office, &c);
    b.come_back().await.unwrap();
    sleep(seconds(1)).await;
    assert_all_run(&office, &c);
    assert_eq!(office.book().overlaps, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn they_leave_a_member_that_is_cut_off_and_return_to_it() {
    let office = Office::default();
    let [a, b, _c] = join(["a", "b", "c"].map(|pod| keeper(&office, pod))).await;
    assert!(office.book().running["0"].len() == 1 && a.identities("desk", None, 99).unwrap().len() > 1);
    office.kubernetes.partition([&office.pod("a")]);
    sleep(seconds(15)).await;
    assert_all_run(&office, &b);
    office.kubernetes.heal();
    sleep(seconds(40)).await;
    assert_eq!(b.topology().hosts("desk").count(), 3);
    assert_all_run(&office, &b);
}

#[tokio::test(start_paused = true)]
async fn one_that_fails_or_quits_is_started_again_ever_more_slowly_until_it_has_recovered() {
    let office = Office::default();
    office.book().broken.push("0".into());
    office.book().quitting.push("1".into());
    let [a] = join([keeper(&office, "a")]).await;
    sleep(seconds(120)).await;
    for identity in ["0", "1"] {
        let starts = office.book().starts[identity].clone();
        let delays: Vec<_> = starts.array_windows().map(|[one, next]| next.0 - one.0).collect();
        assert!(
            delays.is_sorted() && delays[1] == millis(10) && delays.last() == Some(&seconds(5)),
            "{delays:?}"
        );
    }
    office.book().broken.clear();
    office.book().quitting.clear();
    sleep(seconds(16)).await;
    assert_all_run(&office, &a);
    a.entity(DESK, "0").cast(Fail).await.unwrap();
    let starts = office.book().starts["0"].len();
    sleep(millis(1)).await;
    assert_eq!(office.book().starts["0"].len(), starts + 1);
}

#[tokio::test(start_paused = true)]
async fn a_cap_neither_counts_them_nor_stops_them() {
    let office = Office::default();
    let clerk = office.clerk("a");
    let capped = DESK.max_active(1);
    let builder = office
        .front("a")
        .keep_running(capped, 0..16)
        .entity(capped, move |it| clerk(it.cluster(), it.identity()));
    let [a] = join([builder]).await;
    for identity in ["x", "y", "3", "x"] {
        a.entity(DESK, identity).call(Task(0, 0)).await.unwrap();
    }
    assert_all_run(&office, &a);
    assert_eq!(office.book().starts.values().map(Vec::len).sum::<usize>(), 16 + 3);
}
