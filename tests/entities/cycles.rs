//! Entities that would wait for each other.

use crate::{worker::*, *};

fn via(path: &[Address]) -> Job {
    path.iter().rfold(ping(), |job, next| Job::Call(1, next.clone(), job.into()))
}

#[tokio::test(start_paused = true)]
async fn a_cycle_of_calls_fails_at_once_and_is_named() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let ([x, z], [y]) = (owned(&a, WHOLE), owned(&b, OPENED));
    let path = [address(OPENED, &y), address(WHOLE, &z), address(WHOLE, &x)];
    for (path, named) in [
        (&path[..], format!("whole/{x} -> opened/{y} -> whole/{z} -> whole/{x}")),
        (&path[2..], format!("whole/{x} -> whole/{x}")),
    ] {
        let (reply, time) = timed(web.entity(WHOLE, &x).call(via(path))).await;
        let reply = reply.unwrap();
        assert!(reply.starts_with("Cycle") && reply.ends_with(&format!(": {named}")), "{reply}");
        assert!(time < millis(100), "{time:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cycle_through_a_start_fails_at_once() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let ([x], [y]) = (owned(&a, WHOLE), owned(&b, WHOLE));
    works.diary(WHOLE, &y, |diary| diary.habits.calls_on_start = Some(address(WHOLE, &x)));
    let (reply, time) = timed(web.entity(WHOLE, &x).call(via(&[address(WHOLE, &y)]))).await;
    let faults = works.log.lock().unwrap().faults.clone();
    assert!(reply.is_ok() && time < millis(100) && faults[0].contains("wait for itself"), "{faults:?}");
}

#[tokio::test(start_paused = true)]
async fn two_entities_that_call_each_other_at_the_same_moment_do_not_deadlock() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let ([x, near], [far]) = (owned(&a, WHOLE), owned(&b, WHOLE));
    for y in [near, far] {
        let call = async |from, to| web.entity(WHOLE, from).call(via(&[address(WHOLE, to)])).await.unwrap();
        let ((one, other), time) = timed(async { tokio::join!(call(&x, &y), call(&y, &x)) }).await;
        assert!(
            time < millis(100) && (one.starts_with("Cycle") || other.starts_with("Cycle")),
            "{one}, {other}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cast_back_and_a_call_back_after_the_reply_are_no_cycles() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let ([x], [y]) = (owned(&a, WHOLE), owned(&b, WHOLE));
    let (to_x, to_y) = (address(WHOLE, &x), address(WHOLE, &y));
    for back in
        [Job::Cast(0, to_x.clone(), Job::Work(0, 0).into()), Job::Afterwards(to_x, Job::Work(0, 1).into())]
    {
        web.entity(WHOLE, &x).call(Job::Call(0, to_y.clone(), back.into())).await.unwrap();
    }
    sleep(millis(10)).await;
    works.assert_no_faults();
    assert_eq!(works.diary(WHOLE, &x, |diary| diary.numbers()), [0, 1]);
}
