//! `examples/counter` as a process in a pod of a [`Bed`].

use serde_json::Value;

use crate::{Bed, PATIENCE, Process, ensure, eventually, free_port, http};

/// One running counter.
pub struct Counter {
    /// The name of its pod.
    pub pod: String,
    /// Its process.
    pub process: Process,
    /// A client for its HTTP port.
    pub client: kube::Client,
}

impl Counter {
    /// Creates a pod, starts a counter in it, and waits until that is ready.
    pub async fn start(bed: &Bed, pod: &str) -> Self {
        bed.pod(pod).await;
        Self::start_in(bed, pod, &[], &[]).await
    }

    /// The same in an existing pod, with more variables and arguments.
    pub async fn start_in(bed: &Bed, pod: &str, variables: &[(&str, &str)], arguments: &[&str]) -> Self {
        let counter = Self::spawn(bed, pod, variables, arguments);
        counter.ready().await;
        counter
    }

    /// Starts a counter in an existing pod, and does not wait for it.
    pub fn spawn(bed: &Bed, pod: &str, variables: &[(&str, &str)], arguments: &[&str]) -> Self {
        let port = free_port().to_string();
        let mut command = bed.command("examples/counter", pod);
        command.envs(variables.iter().copied()).args(["--cluster", "shop", "--port", "0", "--http", &port]);
        let process = Process::start(command.args(arguments));
        Self { pod: pod.into(), process, client: http::client(&format!("http://127.0.0.1:{port}")) }
    }

    /// Waits until it passes its readiness probe.
    pub async fn ready(&self) {
        eventually(PATIENCE, async || ensure(self.get("/readyz").await.0 == 200, self.process.stderr()))
            .await;
    }

    /// The status and the body of a GET.
    pub async fn get(&self, path: &str) -> (u16, String) {
        http::send(&self.client, "GET", path, "").await
    }

    /// What `Cluster::report` gives on this member.
    pub async fn report(&self) -> Result<Value, String> {
        http::json(&self.client, "GET", "/status", &Value::Null).await
    }

    /// Adds one to a counter.
    pub async fn count(&self, identity: &str) -> Result<Value, String> {
        http::json(&self.client, "POST", &format!("/counters/{identity}"), &Value::Null).await
    }

    /// Counts once for an identity that `pod` owns, and returns it.
    pub async fn find(&self, pod: &str) -> String {
        let mut tried = 0;
        eventually(PATIENCE, async || {
            tried += 1;
            let identity = format!("{pod}-{tried}");
            ensure(self.count(&identity).await?["pod"] == pod, "none yet").map(|()| identity)
        })
        .await
    }

    /// Waits for a term of the coordinator with a higher token, and returns its pod and its token.
    pub async fn term_after(&self, token: u64) -> (String, u64) {
        eventually(PATIENCE, async || {
            let answer = http::json(&self.client, "GET", "/coordinator", &Value::Null).await?;
            let term = (answer["pod"].as_str().unwrap().to_owned(), answer["token"].as_u64().unwrap());
            ensure(term.1 > token, &term).map(|()| term)
        })
        .await
    }
}
