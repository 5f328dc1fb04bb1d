//! Workers that cannot start, hang or fail, and a backlog that free workers take. These are rows 86 to 89.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use ractor_kube::{CallError, CallErrorKind};
use tokio::time::Instant;

use crate::{deployment::*, *};

/// A job has a number, and takes this many milliseconds.
const MILL: Kind<(u64, u64)> = Kind::new("mill");
const FOREVER: u64 = 1 << 40;

#[derive(Default)]
struct Book {
    /// Each job that was begun, with its pod.
    begun: Vec<(u64, String)>,
    finished: Vec<u64>,
    /// The pods whose names begin with one of these texts.
    cannot_start: Vec<&'static str>,
    fails_jobs: Vec<&'static str>,
    dead_letters: usize,
}

#[derive(Clone, Default)]
struct Plant {
    kubernetes: Kubernetes,
    book: Arc<Mutex<Book>>,
}

struct Miller(Plant, String);

impl Actor for Miller {
    type Msg = Request<(u64, u64)>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        let cannot_start = self.0.book().cannot_start.iter().any(|it| self.1.starts_with(it));
        if cannot_start { Err("no database".into()) } else { Ok(()) }
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let ((number, time), reply) = request.into_parts();
        self.0.book().begun.push((number, self.1.clone()));
        if self.0.book().fails_jobs.iter().any(|it| self.1.starts_with(it)) {
            return Err("no disk".into());
        }
        sleep(millis(time)).await;
        self.0.book().finished.push(number);
        reply.send(());
        Ok(())
    }
}

impl Plant {
    fn book(&self) -> std::sync::MutexGuard<'_, Book> {
        self.book.lock().unwrap()
    }

    fn builder(&self, pod: &Pod, kind: Kind<(u64, u64)>) -> Builder {
        let (plant, name, book) = (self.clone(), pod.name().to_owned(), self.book.clone());
        Cluster::builder("shop")
            .local(pod)
            .mesh("secret")
            .workers(kind, 2, move |_| (Miller(plant.clone(), name.clone()), ()))
            .on_dead_letter(move |_| book.lock().unwrap().dead_letters += 1)
    }

    async fn hosts<const N: usize>(&self, pods: [&str; N]) -> [Cluster; N] {
        let join = async |pod: &str| self.builder(&self.kubernetes.add_pod(pod), MILL).join().await.unwrap();
        let hosts = join_all(pods.map(join)).await;
        sleep(millis(100)).await;
        hosts.try_into().unwrap()
    }

    /// The part of the jobs that the pod has begun since the last call.
    fn take_share(&self, pod: &str) -> f64 {
        let begun = std::mem::take(&mut self.book().begun);
        begun.iter().filter(|(_, host)| host == pod).count() as f64 / begun.len() as f64
    }

    fn assert_each_ran_once(&self, count: u64) {
        let book = self.book();
        assert_eq!((book.begun.len() as u64, book.dead_letters), (count, 0));
        assert_eq!(BTreeSet::from_iter(book.finished.iter().copied()), BTreeSet::from_iter(0..count));
    }
}

/// Each of `callers` makes `count` calls of 20 ms, one after another. Returns how many calls failed.
async fn work(cluster: &Cluster, callers: usize, count: usize) -> usize {
    let caller = async |_| {
        let mut failed = 0;
        for _ in 0..count {
            failed += usize::from(cluster.worker(MILL).call((0, 20)).await.is_err());
        }
        failed
    };
    join_all((0..callers).map(caller)).await.into_iter().sum()
}

async fn call(cluster: &Cluster, time: u64, timeout: Duration) -> Result<(), CallError> {
    cluster.worker(MILL).timeout(timeout).call((time, time)).await
}

#[tokio::test(start_paused = true)]
async fn the_rollout_of_a_build_whose_workers_cannot_start_halts_and_no_job_fails() {
    let plant = Plant::default();
    plant.book().cannot_start.push("v2");
    let hosts = plant.clone();
    let mut deployment =
        Deployment::new(&plant.kubernetes, 10, DEFAULT, move |pod, _| hosts.builder(pod, MILL));
    deployment.complete().await;
    let [caller] = plant.hosts(["caller"]).await;
    deployment.revision = "v2";
    let ((), failed) = tokio::join!(deployment.run_for(seconds(20), false), work(&caller, 1, 900));
    assert_eq!((deployment.count("v1"), failed), (8, 0));

    plant.book().cannot_start.clear();
    deployment.complete().await;
}

#[tokio::test(start_paused = true)]
async fn hosts_without_a_probe_whose_workers_cannot_start_get_no_job_and_say_why() {
    let plant = Plant::default();
    plant.book().cannot_start.push("bad");
    let [good, bad, ..] = &plant.hosts(["good", "bad1", "bad2", "bad3", "bad4"]).await;
    assert_eq!(bad.health().to_string(), "waiting for workers: no worker of kind \"mill\" has started yet");
    let began = Instant::now();
    assert_eq!(work(good, 4, 20).await, 0);
    assert!(began.elapsed() < millis(900));
}

#[tokio::test(start_paused = true)]
async fn a_host_stays_ready_when_a_dependency_of_all_workers_fails() {
    let plant = Plant::default();
    let [a] = plant.hosts(["a"]).await;
    plant.book().cannot_start.push("");
    plant.book().fails_jobs.push("");
    assert_eq!(work(&a, 2, 2).await, 4);
    assert!(a.health().is_ready());
}

#[tokio::test(start_paused = true)]
async fn workers_that_hang_are_replaced_after_their_callers_have_given_up() {
    let plant = Plant::default();
    let hosts = plant.hosts(["a", "b"]).await;
    let hung = join_all((0..4).map(|_| call(&hosts[0], FOREVER, seconds(10)))).await;
    assert!(hung.iter().all(|outcome| outcome.as_ref().unwrap_err().kind() == CallErrorKind::OutcomeUnknown));
    assert_eq!(work(&hosts[0], 4, 5).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_hung_host_is_mended_even_while_another_host_takes_its_jobs() {
    let plant = Plant::default();
    let [a, _b] = plant.hosts(["a", "b"]).await;
    let hung = a.worker_on(MILL, a.id().unwrap()).timeout(seconds(1));
    assert!(join_all((0..2).map(|_| hung.call((0, FOREVER)))).await.iter().all(Result::is_err));
    assert_eq!(work(&a, 1, 400).await, 0);
    plant.take_share("a");
    work(&a, 1, 100).await;
    assert!(plant.take_share("a") > 0.3);
}

#[tokio::test(start_paused = true)]
async fn a_long_job_is_left_alone_if_a_caller_waits_if_it_is_a_cast_or_if_its_worker_is_not_needed() {
    let plant = Plant::default();
    let [a] = plant.hosts(["a"]).await;
    a.worker(MILL).cast((1_800_000, 1_800_000)).await.unwrap();
    let (long, waiting) = tokio::join!(call(&a, 1_700_000, seconds(2000)), call(&a, 1, seconds(2000)));
    long.and(waiting).unwrap();
    sleep(seconds(100)).await;
    call(&a, 60_000, seconds(1)).await.unwrap_err();
    sleep(seconds(60)).await;
    assert_eq!(plant.book().finished, [1_700_000, 1, 1_800_000, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn a_job_timeout_ends_a_call_and_a_cast() {
    let plant = Plant::default();
    let a = plant.builder(&plant.kubernetes.add_pod("a"), MILL.job_timeout(seconds(3))).join().await.unwrap();
    a.worker(MILL).cast((0, FOREVER)).await.unwrap();
    let error = call(&a, FOREVER, seconds(5)).await.unwrap_err();
    assert!(error.to_string().contains("`job_timeout`"), "{error}");
    assert_eq!(work(&a, 2, 1).await, 0);
    assert_eq!(plant.book().dead_letters, 1);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_fails_its_jobs_gets_few_and_gets_its_share_back() {
    for callers in [1, 4, 16] {
        let plant = Plant::default();
        let hosts = plant.hosts(["a", "b", "c", "d"]).await;
        plant.book().fails_jobs.push("d");
        work(&hosts[0], callers, 400 / callers).await;
        let share = plant.take_share("d");
        println!("measured: with {callers} callers, the failing host gets {:.1}% of the jobs", 100.0 * share);
        assert!(share > 0.0 && share <= 0.05);

        plant.book().fails_jobs.clear();
        assert_eq!(work(&hosts[0], callers, 208 / callers).await, 0);
        plant.take_share("d");
        work(&hosts[0], callers, 400 / callers).await;
        assert!(plant.take_share("d") > 0.18);
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_still_run_if_every_host_fails() {
    let plant = Plant::default();
    let hosts = plant.hosts(["a", "b", "c", "d"]).await;
    plant.book().fails_jobs.push("");
    assert_eq!(work(&hosts[0], 2, 50).await, 100);
    assert_eq!(plant.book().begun.len(), 100);
    plant.book().fails_jobs.clear();
    assert_eq!(work(&hosts[0], 2, 50).await, 0);
}

#[tokio::test(start_paused = true)]
async fn new_hosts_take_most_of_a_backlog_and_each_job_runs_once() {
    for are_casts in [true, false] {
        let plant = Plant::default();
        let [a] = plant.hosts(["a"]).await;
        let jobs = a.worker(MILL).timeout(seconds(100));
        let send = async |number| {
            if are_casts { jobs.cast((number, 200)).await } else { jobs.call((number, 200)).await }
        };
        let (sent, _new) = tokio::join!(join_all((0..400).map(send)), plant.hosts(["b", "c", "d"]));
        assert!(sent.iter().all(Result::is_ok));
        sleep(seconds(15)).await;
        plant.assert_each_ran_once(400);
        let share = 1.0 - plant.take_share("a");
        println!("measured: the new hosts do {:.0}% of a backlog; casts: {are_casts}", 100.0 * share);
        assert!(share >= 0.6);
    }
}

#[tokio::test(start_paused = true)]
async fn the_gauge_of_jobs_shows_the_backlog() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let shows = |state: &str, count: usize| {
        let line = format!("ractor_kube_jobs{{cluster=\"shop\",kind=\"mill\",state=\"{state}\"}} {count}\n");
        recorder.handle().render().contains(&line)
    };
    let [a] = Plant::default().hosts(["a"]).await;
    for number in 0..7 {
        a.worker(MILL).cast((number, 2000)).await.unwrap();
    }
    sleep(millis(1100)).await;
    assert!(shows("waiting", 5) && shows("running", 2));
    sleep(seconds(10)).await;
    assert!(shows("waiting", 0) && shows("running", 0));
}

#[tokio::test(start_paused = true)]
async fn a_job_for_one_member_waits_there_although_other_hosts_are_free() {
    let plant = Plant::default();
    let [a, b] = plant.hosts(["a", "b"]).await;
    let on_a = b.worker_on(MILL, a.id().unwrap());
    let send = async |number| {
        if number % 2 == 0 { on_a.cast((number, 200)).await } else { on_a.call((number, 200)).await }
    };
    assert!(join_all((0..20).map(send)).await.iter().all(Result::is_ok));
    sleep(seconds(1)).await;
    assert_eq!(plant.take_share("a"), 1.0);
}

#[test]
fn hosts_that_come_and_go_under_a_backlog_lose_no_job_and_repeat_none() {
    for_each_seed(8, |random| {
        paused_runtime().block_on(async {
            let plant = Plant::default();
            let caller = Cluster::builder("shop")
                .local(&plant.kubernetes.add_pod("caller"))
                .mesh("secret")
                .join()
                .await
                .unwrap();
            let mut hosts = Vec::from(plant.hosts(["first"]).await);
            let jobs = caller.worker(MILL).timeout(seconds(100));
            let times: Vec<u64> = (0..300).map(|_| random.u64(..300)).collect();
            let send = async |job: (u64, u64)| {
                if job.0.is_multiple_of(2) { jobs.cast(job).await } else { jobs.call(job).await }
            };
            let churn = async {
                for step in 0..12 {
                    sleep(millis(random.u64(..700))).await;
                    if hosts.len() > 1 && random.bool() {
                        hosts.swap_remove(random.usize(..hosts.len())).leave().await.unwrap();
                    } else {
                        hosts.extend(plant.hosts([&format!("h{step}")]).await);
                    }
                }
            };
            let (sent, ()) = tokio::join!(join_all((0..).zip(times).map(send)), churn);
            sent.into_iter().for_each(Result::unwrap);
            sleep(seconds(30)).await;
            plant.assert_each_ran_once(300);
        })
    });
}

#[tokio::test(start_paused = true)]
async fn a_failing_host_leaves_most_of_its_backlog_to_other_hosts() {
    let plant = Plant::default();
    plant.book().fails_jobs.push("bad");
    let [good, _bad] = plant.hosts(["good", "bad"]).await;
    join_all((0..200).map(|_| call(&good, 50, seconds(30)))).await;
    let share = plant.take_share("bad");
    assert!(share < 0.15, "{share}");
}
