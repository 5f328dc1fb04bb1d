//! Pods with addresses of their own, between which packets can really be dropped.
//!
//! Each is a network namespace, routed through the one that the tests run in. `integration/run` makes
//! that one, so nothing here touches the machine's own network.

use std::{
    net::Ipv4Addr,
    process::{Command, Stdio},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use serde_json::json;
use tokio::sync::OnceCell;

use crate::{Bed, Counter, PATIENCE, Process, Server, ensure, eventually, http, server::Tether};

/// The tests' own address, at which pods reach the API server.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 97, 0, 1);

fn shell(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The API server that routed pods reach.
pub async fn server() -> &'static Server {
    static SHARED: OnceCell<Server> = OnceCell::const_new();
    let start = async || {
        let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
        let is_private = std::env::var_os("PRIVATE_NETWORK").is_some() && !devices.contains("eth");
        assert!(is_private, "start these tests with `integration/run failover`");
        shell(&format!(
            "ip link set lo up; ip address add {GATEWAY} dev lo; echo 1 >/proc/sys/net/ipv4/ip_forward"
        ));
        Server::start_at(GATEWAY, "").await
    };
    SHARED.get_or_init(start).await
}

/// A pod's network namespace. It goes when this is dropped.
pub struct Host {
    /// The pod's address.
    pub ip: Ipv4Addr,
    pod: String,
    holder: Tether,
}

impl Host {
    /// Creates a Ready pod on `node`.
    pub async fn new(bed: &Bed, pod: &str, node: &str) -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let number = COUNT.fetch_add(1, Relaxed);
        let (ip, holder) =
            (Ipv4Addr::new(10, 97, 1, number), Tether::new("exec unshare --net cat", &[], Stdio::null()));
        let (process, namespace) =
            (holder.0.id(), |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok());
        eventually(PATIENCE, async || {
            ensure(namespace(&process.to_string()) != namespace("self"), "no namespace yet")
        })
        .await;
        shell(&format!(
            "ip link add pod{number} type veth peer name eth0 netns {process}
             ip link set pod{number} up
             ip route add {ip} dev pod{number} src {GATEWAY}
             nsenter --target {process} --net sh -ec '
               ip link set lo up; ip address add {ip} dev eth0; ip link set eth0 up
               ip route add default via {GATEWAY} dev eth0 onlink'"
        ));
        bed.pod_with(pod, json!({}), node, &ip.to_string()).await;
        Self { ip, pod: pod.into(), holder }
    }

    /// Starts `examples/counter` here, with more variables. It does not wait for it to be ready.
    pub fn counter(&self, bed: &Bed, variables: &[(&str, &str)]) -> Counter {
        let inner = bed.command("examples/counter", &self.pod);
        let mut command = tokio::process::Command::new("nsenter");
        command
            .args(["--target", &self.holder.0.id().to_string(), "--net"])
            .arg(inner.as_std().get_program());
        command.envs(inner.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(variables.iter().copied()).args([
            "--cluster",
            "shop",
            "--port",
            "4697",
            "--http",
            "8080",
        ]);
        let client = http::client(&format!("http://{}:8080", self.ip));
        Counter { pod: self.pod.clone(), process: Process::start(&mut command), client }
    }
}

/// Rules that drop packets on their way, so that neither end is told. They go when this is dropped.
#[must_use]
pub struct Firewall(String);

impl Firewall {
    fn new(hook: &str, rules: impl IntoIterator<Item = String>) -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let table = format!("ip faults{}", COUNT.fetch_add(1, Relaxed));
        let rules: String = rules.into_iter().map(|rule| format!("{rule} drop;")).collect();
        shell(&format!(
            "nft 'add table {table} {{ chain faults {{ type filter hook {hook} priority 0; {rules} }}; }}'"
        ));
        Self(table)
    }

    /// Drops this share of the packets on each path, from the first address to the second.
    pub fn lose(percent: u8, paths: impl IntoIterator<Item = (Ipv4Addr, Ipv4Addr)>) -> Self {
        let rule =
            |(from, to)| format!("ip saddr {from} ip daddr {to} numgen random mod 100 <= {}", percent - 1);
        Self::new("forward", paths.into_iter().map(rule))
    }

    /// Cuts these pods off from all other pods.
    pub fn partition(side: &[Ipv4Addr]) -> Self {
        let side = format!("{{ {} }}", side.iter().map(Ipv4Addr::to_string).collect::<Vec<_>>().join(", "));
        Self::new(
            "forward",
            [format!("ip saddr {side} ip daddr != {side}"), format!("ip saddr != {side} ip daddr {side}")],
        )
    }

    /// Cuts these pods off from the API server.
    pub async fn without_api(pods: &[Ipv4Addr]) -> [Self; 2] {
        let port = server().await.port;
        [("input", "saddr", "dport"), ("output", "daddr", "sport")].map(|(hook, address, end)| {
            Self::new(hook, pods.iter().map(|pod| format!("ip {address} {pod} tcp {end} {port}")))
        })
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        shell(&format!("nft delete table {}", self.0));
    }
}
