//! Many `benches/node.rs` processes in one namespace, and what they cost together.

use std::{collections::BTreeSet, process::Command, time::Duration};

use futures::future::join_all;
use integration::{Bed, Server, ensure, eventually};
use serde_json::json;

use crate::subject::Subject;

const MEMBERS_ON_A_NODE: usize = 5;

pub struct Fleet {
    pub bed: Bed,
    /// Each with its pod's name.
    pub members: Vec<(String, Subject)>,
    program: &'static str,
    started: usize,
    api_port: u16,
}

impl Fleet {
    pub async fn new(server: &Server, program: &'static str) -> Self {
        Self { bed: Bed::on(server).await, members: Vec::new(), program, started: 0, api_port: server.port }
    }

    /// Starts members, `at_once` at a time, until there are `size`. Each batch waits until all see the last. Returns when all are linked.
    pub async fn grow(&mut self, size: usize, at_once: usize) {
        while self.members.len() < size {
            let joined = self.members.len();
            let mut pods: Vec<String> = Vec::new();
            for _ in 0..at_once.min(size - joined) {
                let pod = format!("p{}", self.started);
                let node = self.started % size.div_ceil(MEMBERS_ON_A_NODE).max(3);
                self.bed.pod_with(&pod, json!({}), &format!("node-{node}"), "127.0.0.1").await;
                self.started += 1;
                pods.push(pod);
            }
            for pod in pods {
                // A real control plane has cores of its own. Here it would get no more than any one member.
                let member = self.bed.command(self.program, &pod);
                let mut command = tokio::process::Command::new("nice");
                let variables = member.as_std().get_envs().filter_map(|(name, value)| Some((name, value?)));
                command.args(["-n", "19"]).arg(member.as_std().get_program()).env_clear().envs(variables);
                command.envs(std::env::var("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
                self.members.push((pod, Subject::start(&mut command)));
            }
            join_all(self.members[joined..].iter_mut().map(|(_, member)| member.line(""))).await;
            self.agree(self.members.len()).await;
        }
        let is_linked = async || ensure(self.links().len() == size * (size - 1), "links are missing");
        eventually(Duration::from_secs(120), is_linked).await;
    }

    /// Waits until every member sees this many hosts.
    pub async fn agree(&mut self, hosts: usize) {
        let command = format!("hosts {hosts}");
        join_all(self.members.iter_mut().map(|(_, member)| member.ask(&command))).await;
    }

    /// The seconds of CPU that all have used so far.
    pub fn cpu(&self) -> f64 {
        self.members.iter().map(|(_, member)| member.cpu()).sum()
    }

    /// The payload that the members have received so far on their open links.
    pub fn received(&self) -> f64 {
        self.links().into_iter().sum()
    }

    /// For each end of a link, the bytes that it has received.
    fn links(&self) -> Vec<f64> {
        let listing =
            Command::new("ss").args(["-tnipHO", "state", "established"]).output().expect("ss is missing");
        let text: String = String::from_utf8(listing.stdout).unwrap();
        let pids: BTreeSet<u64> = self.members.iter().map(|(_, it)| it.id().into()).collect();
        let ours =
            text.lines().filter(|line| number_after(line, "pid=").is_some_and(|pid| pids.contains(&pid)));
        let port = |line: &str, column: usize| {
            line.split_whitespace().nth(column)?.rsplit(':').next()?.parse::<u16>().ok()
        };
        let wanted = ours.filter(|line| port(line, 3) != Some(self.api_port));
        wanted.map(|line| number_after(line, "bytes_received:").unwrap_or(0) as f64).collect()
    }
}

fn number_after(line: &str, label: &str) -> Option<u64> {
    line.split_once(label)?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}
