//! `examples/bank` as a process in a pod of a [`Bed`].

use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{Bed, PATIENCE, Process, ensure, eventually, free_port, http};

/// One running member of the bank.
pub struct Bank {
    /// Its process.
    pub process: Process,
    /// A client for its HTTP port.
    pub client: kube::Client,
    /// Where it serves HTTP.
    pub address: SocketAddr,
}

impl Bank {
    /// Creates a pod, starts a member in the pod, and waits until the member is ready.
    pub async fn start(bed: &Bed, pod: &str, store: &str) -> Self {
        let bank: Self = Self::spawn(bed, pod, store).await;
        bank.ready().await;
        bank
    }

    /// The same with no wait.
    pub async fn spawn(bed: &Bed, pod: &str, store: &str) -> Self {
        bed.pod(pod).await;
        Self::serve(bed.command("examples/bank", pod), (Ipv4Addr::LOCALHOST, free_port()).into(), store)
    }

    pub(crate) fn serve(mut command: Command, address: SocketAddr, store: &str) -> Self {
        let port: String = address.port().to_string();
        command.args(["serve", "--cluster", "shop", "--port", "0", "--http", &port, "--store", store]);
        Self {
            process: Process::start(&mut command),
            client: http::client(&format!("http://{address}")),
            address,
        }
    }

    /// Waits until the member passes its readiness probe.
    pub async fn ready(&self) {
        eventually(PATIENCE, async || ensure(self.get("/readyz").await.0 == 200, self.process.stderr()))
            .await;
    }

    /// The status and the body of a GET.
    pub async fn get(&self, path: &str) -> (u16, String) {
        http::send(&self.client, "GET", path, "").await
    }

    /// Gives the new balance. The request runs as a task, so it begins at once.
    pub fn deposit(&self, account: &str, cents: u64) -> tokio::task::JoinHandle<Result<u64, String>> {
        let client: kube::Client = self.client.clone();
        let account: String = account.into();
        tokio::spawn(async move { deposit(&client, &account, cents).await })
    }

    /// Posts to a path below `/accounts`. The request runs as a task, so it begins at once.
    pub fn post(&self, path: &str, body: Value) -> tokio::task::JoinHandle<Result<Value, String>> {
        let client: kube::Client = self.client.clone();
        let path: String = format!("/accounts/{path}");
        tokio::spawn(async move { http::json(&client, "POST", &path, &body).await })
    }

    /// Gives the status and the body.
    pub async fn post_with_key(&self, path: &str, key: &str, body: Value) -> (u16, Value) {
        let request =
            ::http::Request::post(format!("/accounts/{path}")).header("content-type", "application/json");
        let (status, body) =
            http::send_request(&self.client, request.header("idempotency-key", key), &body.to_string()).await;
        (status, serde_json::from_str(&body).unwrap_or(body.into()))
    }

    /// Waits until the account has this balance.
    pub async fn until_balance(&self, account: &str, cents: u64) {
        eventually(PATIENCE, async || {
            let found: u64 = self.balance(account).await;
            ensure(found == cents, (account, found, cents))
        })
        .await;
    }

    /// Asks for a balance until there is an answer.
    pub async fn balance(&self, account: &str) -> u64 {
        let path: String = format!("/accounts/{account}");
        let ask = async || http::json(&self.client, "GET", &path, &Value::Null).await;
        eventually(PATIENCE, ask).await["cents"].as_u64().unwrap()
    }

    /// The sum of the series whose lines hold all of `words`.
    pub async fn metric(&self, words: &[&str]) -> f64 {
        let metrics: String = self.get("/metrics").await.1;
        let is_wanted = |line: &&str| !line.starts_with('#') && words.iter().all(|word| line.contains(word));
        metrics
            .lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}

/// Deposits through a member's HTTP port, and gives the new balance.
pub async fn deposit(client: &kube::Client, account: &str, cents: u64) -> Result<u64, String> {
    let answer: Value =
        http::json(client, "POST", &format!("/accounts/{account}/deposit"), &json!({"cents": cents})).await?;
    Ok(answer["cents"].as_u64().unwrap())
}
