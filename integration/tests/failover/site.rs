//! Counters in routed pods under load, and the checks on what they answer.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use integration::{network::Host, *};
use tokio::time::Instant;

const PAUSE: Duration = Duration::from_millis(250);

pub struct Member {
    pub counter: Counter,
    pub host: Host,
    /// Calls through this member, once it has been ready.
    load: Option<Load>,
}

/// A cluster of which Kubernetes reports nothing, unless the test does.
pub struct Site {
    pub bed: Bed,
    pub members: BTreeMap<String, Member>,
    identities: Vec<String>,
    /// The calls through members that have left.
    past: Vec<History>,
    /// When the fault began, and the pod and token of each path then.
    pub began: Instant,
    before: BTreeMap<String, (String, u64)>,
}

fn answered(call: &Call) -> Option<(&str, u64)> {
    let answer = call.outcome.as_ref().ok()?;
    Some((answer["pod"].as_str()?, answer["token"].as_u64()?))
}

impl Site {
    /// One pod for each word, whose first letter names the pod and whose second its node. The first pod
    /// holds the coordinator, and each owns one of the identities that are called.
    pub async fn new(pods: &str) -> Self {
        Self::with(Bed::on(network::server().await).await, pods, &[]).await
    }

    /// The same, with more variables for the first pod.
    pub async fn with(bed: Bed, pods: &str, variables: &[(&str, &str)]) -> Self {
        Self::build(bed, pods, variables, &[]).await
    }

    /// The same, with more variables for every pod.
    pub async fn with_all(bed: Bed, pods: &str, variables: &[(&str, &str)]) -> Self {
        Self::build(bed, pods, variables, variables).await
    }

    async fn build(bed: Bed, pods: &str, first: &[(&str, &str)], others: &[(&str, &str)]) -> Self {
        let (members, identities, past, before) = Default::default();
        let mut site = Self { bed, members, identities, past, began: Instant::now(), before };
        for (index, word) in pods.split(' ').enumerate() {
            let counter = site.start(&word[..1], &word[1..], if index == 0 { first } else { others }).await;
            counter.ready().await;
            counter.term_after(0).await;
        }
        for (pod, member) in &site.members {
            site.identities.push(member.counter.find(pod).await);
        }
        for member in site.members.values_mut() {
            member.load = Some(Load::start([&member.counter], &site.identities, PAUSE));
        }
        site.mark().await;
        site
    }

    pub async fn start(&mut self, pod: &str, node: &str, variables: &[(&str, &str)]) -> &Counter {
        let host = Host::new(&self.bed, pod, &format!("node-{node}")).await;
        let member = Member { counter: host.counter(&self.bed, variables), host, load: None };
        &self.members.entry(pod.into()).or_insert(member).counter
    }

    /// Starts a member, and calls through it once it is ready.
    pub async fn join(&mut self, pod: &str, node: &str) {
        self.start(pod, node, &[]).await.ready().await;
        let member = self.members.get_mut(pod).unwrap();
        member.load = Some(Load::start([&member.counter], &self.identities, PAUSE));
    }

    pub async fn leave(&mut self, pod: &str) {
        let mut member = self.members.remove(pod).unwrap();
        self.past.push(member.load.take().unwrap().finish().await);
        member.counter.process.signal("TERM");
        assert!(member.counter.process.exit().await.success());
        self.bed.delete(pod, 0).await;
    }

    pub fn process(&self, pod: &str) -> &Process {
        &self.members[pod].counter.process
    }

    pub fn ips(&self, pods: &str) -> Vec<Ipv4Addr> {
        pods.split(' ').map(|pod| self.members[pod].host.ip).collect()
    }

    pub async fn readiness(&self, pod: &str) -> (u16, String) {
        self.members[pod].counter.get("/readyz").await
    }

    fn loads(&self, except: &[&str]) -> impl Iterator<Item = &Load> {
        self.members
            .iter()
            .filter(|(pod, _)| !except.contains(&pod.as_str()))
            .flat_map(|(_, member)| &member.load)
    }

    /// Lets every caller but those through `except` make `count` more calls, a quarter of a second apart.
    pub async fn run_for(&self, count: usize, except: &[&str]) {
        futures::future::join_all(self.loads(except).map(|load| load.run_for(count))).await;
    }

    /// Notes how things stand before a fault.
    pub async fn mark(&mut self) {
        self.run_for(4, &[]).await;
        self.mark_through(&[]);
    }

    pub fn mark_through(&mut self, except: &[&str]) {
        let history = self.loads(except).next().unwrap().history();
        let last = |(path, calls): (String, Vec<Call>)| {
            let (pod, token) = answered(calls.last().unwrap()).unwrap_or_else(|| panic!("{calls:?}"));
            (path, (pod.to_owned(), token))
        };
        (self.before, self.began) = (history.into_iter().map(last).collect(), Instant::now());
    }

    /// The calls through all members but `except` that have ended since the mark, with their paths.
    pub fn calls(&self, except: &[&str]) -> Vec<(String, Call)> {
        let histories = self.loads(except).map(Load::history).chain(self.past.clone());
        let calls = histories
            .flatten()
            .flat_map(|(path, calls)| calls.into_iter().map(move |call| (path.clone(), call)));
        calls.filter(|(_, call)| call.ended > self.began).collect()
    }

    /// Waits until every path is answered through all members but `victims`, by another pod than those.
    /// Prints how long that took. The paths that the victims did not have must not have noticed.
    pub async fn moved_from(&self, victims: &[&str], fault: &str) -> Duration {
        let is_served = |call: &Call| {
            call.sent > self.began && answered(call).is_some_and(|(pod, _)| !victims.contains(&pod))
        };
        let took = eventually(PATIENCE, async || {
            let mut took = Duration::ZERO;
            for (path, calls) in self.loads(victims).flat_map(Load::history) {
                let served = calls.iter().rev().take_while(|call| is_served(call)).last();
                took = took.max(served.ok_or(format!("{path}: {:?}", calls.last()))?.ended - self.began);
            }
            Ok(took)
        })
        .await;
        println!("measured: {took:.1?} until all is served after {fault}");
        self.untouched(victims);
        took
    }

    /// No call has failed or found a new activation, but those through `victims` or to what they had.
    pub fn untouched(&self, victims: &[&str]) {
        let mut checked = 0;
        for (path, call) in self.calls(victims) {
            let (pod, token) = &self.before[&path];
            if !victims.contains(&pod.as_str()) {
                assert_eq!(answered(&call), Some((pod.as_str(), *token)), "{path}: {call:?}");
                checked += 1;
            }
        }
        assert!(checked > 0);
    }

    /// Ends the test. No activation may have answered a call that was sent after a later one had answered,
    /// through whichever members.
    pub async fn never_twice(mut self) {
        let histories = self.loads(&[]).map(Load::history).chain(self.past.clone());
        let mut by_path = History::new();
        histories.flatten().for_each(|(path, calls)| by_path.entry(path).or_default().extend(calls));
        for (path, calls) in by_path {
            let answers: Vec<_> = calls.iter().filter_map(|call| Some((call, answered(call)?))).collect();
            for (earlier, (pod, token)) in &answers {
                let is_wrong = |(later, it): &&(&Call, (&str, u64))| {
                    (it.1 == *token && it.0 != *pod) || (earlier.ended < later.sent && it.1 < *token)
                };
                let wrong = answers.iter().find(is_wrong);
                assert!(wrong.is_none(), "{path} answered {wrong:?} after {earlier:?}");
            }
        }
        self.members.clear();
    }
}

/// A failing test shows what the members had to say.
impl Drop for Site {
    fn drop(&mut self) {
        for (pod, member) in &self.members {
            println!("--- {pod}\n{}", member.counter.process.stderr());
        }
    }
}
