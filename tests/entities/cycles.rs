//! Entities that would wait for each other.

use crate::{worker::*, *};

fn via(path: &[Address]) -> Job {
    path.iter().rfold(ping(), |job, next| Job::Call(1, next.clone(), job.into()))
}

#[tokio::test(start_paused = true)]
async fn a_cycle_of_calls_fails_at_once_and_is_named() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let [x, z] = owned(&a, WHOLE);
    let [y] = owned(&b, OPENED);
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
    let [x] = owned(&a, WHOLE);
    let [y] = owned(&b, WHOLE);
    works.diary(WHOLE, &y, |diary| diary.habits.calls_on_start = Some(address(WHOLE, &x)));
    let (reply, time) = timed(web.entity(WHOLE, &x).call(via(&[address(WHOLE, &y)]))).await;
    let faults = works.log.lock().unwrap().faults.clone();
    assert!(reply.is_ok() && time < millis(100) && faults[0].contains("wait for itself"), "{faults:?}");
}

#[tokio::test(start_paused = true)]
async fn two_entities_that_call_each_other_at_the_same_moment_do_not_deadlock() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let [x, near] = owned(&a, WHOLE);
    let [far] = owned(&b, WHOLE);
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
    let [x] = owned(&a, WHOLE);
    let [y] = owned(&b, WHOLE);
    let to_x = address(WHOLE, &x);
    let to_y = address(WHOLE, &y);
    for back in
        [Job::Cast(0, to_x.clone(), Job::Work(0, 0).into()), Job::Afterwards(to_x, Job::Work(0, 1).into())]
    {
        web.entity(WHOLE, &x).call(Job::Call(0, to_y.clone(), back.into())).await.unwrap();
    }
    sleep(millis(10)).await;
    works.assert_no_faults();
    assert_eq!(works.diary(WHOLE, &x, |diary| diary.numbers()), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_call_to_an_entity_that_has_stopped_waiting_is_no_cycle() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let [x, z] = owned(&a, WHOLE);
    let [y] = owned(&b, WHOLE);
    let back = Job::Call(100, address(WHOLE, &x), Job::Work(0, 7).into());
    let job = Job::Call(0, address(WHOLE, &y), Job::Beside(address(WHOLE, &z), back.into()).into());
    web.entity(WHOLE, &x).call(job).await.unwrap();
    sleep(seconds(1)).await;
    works.assert_no_faults();
    assert_eq!(works.diary(WHOLE, &x, |diary| diary.numbers()), [7]);
}

#[tokio::test(start_paused = true)]
async fn a_cycle_is_found_while_its_entities_move() {
    for (delay, is_chain) in [(100, false), (300, false), (100, true)] {
        let works = Works::default();
        let [a, b, web] = works.trio().await;
        let [x, y] = owned(&a, WHOLE);
        let [z, w] = owned(&b, WHOLE);
        let call = async |from, delay, path: Vec<&String>| {
            let path = Vec::from_iter(path.iter().map(|it| address(WHOLE, it)));
            web.entity(WHOLE, from)
                .call(Job::Call(delay, path[0].clone(), via(&path[1..]).into()))
                .await
                .unwrap()
        };
        let calls = async {
            match is_chain {
                true => call(&x, delay, vec![&z, &w, &x]).await,
                false => {
                    <[String; 2]>::from(tokio::join!(call(&x, 100, vec![&y]), call(&y, delay, vec![&x])))
                        .concat()
                }
            }
        };
        let (replies, ()) = tokio::join!(calls, leave_after(&a, 10));
        assert!(replies.contains("Cycle") && a.entities_killed() == 0, "{replies}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_singleton_that_is_stopping_takes_the_casts_that_it_waits_for() {
    const BOSS: Kind<bool> = Kind::new("boss");
    struct Boss(Cluster, Arc<Mutex<Vec<bool>>>);
    impl Actor for Boss {
        type Msg = Request<bool>;
        type State = ();
        type Arguments = ();

        async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
            Ok(())
        }

        async fn handle(
            &self,
            _: ActorRef<Self::Msg>,
            request: Self::Msg,
            (): &mut (),
        ) -> Result<(), ActorProcessingErr> {
            let (is_first, reply) = request.into_parts();
            sleep(millis(100)).await;
            if is_first {
                self.0.singleton(BOSS).cast(false).await?;
            }
            self.1.lock().unwrap().push(is_first);
            reply.send(());
            Ok(())
        }
    }
    let works = Works::default();
    let handled = Arc::<Mutex<Vec<bool>>>::default();
    let shared = handled.clone();
    let boss = move |term: ractor_kube::Term| (Boss(term.cluster().clone(), shared.clone()), ());
    let a = works.front("a").callable_singleton(BOSS, boss).join().await.unwrap();
    let boss = a.singleton(BOSS);
    boss.call(false).await.unwrap();
    tokio::join!(boss.call(true), leave_after(&a, 10)).0.unwrap();
    assert_eq!(*handled.lock().unwrap(), [false, true, false]);
}
