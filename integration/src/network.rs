//! Pods with addresses of their own, between which packets can really be dropped.
//!
//! Each is a network namespace, routed through the one that the tests run in. `integration/run` makes
//! that one, so nothing here touches the machine's own network.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    process::{Command, Stdio},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use serde_json::json;
use tokio::sync::OnceCell;

use crate::{Bed, Counter, PATIENCE, Process, Server, ensure, eventually, http, server::Tether, wrapped};

/// The tests' own address, at which pods reach the API server.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 97, 0, 1);
const GATEWAY_6: Ipv6Addr = Ipv6Addr::new(0xfd97, 0, 0, 0, 0, 0, 0, 1);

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
        assert!(is_private, "start these tests with `integration/run failover` or `integration/run soak`");
        shell(&format!(
            "ip link set lo up; ip address add {GATEWAY} dev lo; echo 1 >/proc/sys/net/ipv4/ip_forward"
        ));
        Server::start_at(GATEWAY.into(), "").await
    };
    SHARED.get_or_init(start).await
}

/// Another API server, for pods that have only IPv6.
pub async fn server_on_ipv6() -> Server {
    server().await;
    shell(&format!("ip address add {GATEWAY_6} dev lo; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding"));
    Server::start_at(GATEWAY_6.into(), "").await
}

/// A pod's network namespace. It goes when this is dropped.
pub struct Host<A = Ipv4Addr> {
    /// The pod's address.
    pub ip: A,
    pod: String,
    holder: Tether,
}

impl Host {
    /// Creates a Ready pod on `node`.
    pub async fn new(bed: &Bed, pod: &str, node: &str) -> Self {
        Self::create(bed, pod, node, GATEWAY, |number| Ipv4Addr::new(10, 97, 1, number)).await
    }
}

impl Host<Ipv6Addr> {
    /// Creates a Ready pod that has no IPv4 but loopback, on a node of its own.
    pub async fn on_ipv6(bed: &Bed, pod: &str) -> Self {
        Self::create(bed, pod, pod, GATEWAY_6, |number| {
            Ipv6Addr::new(0xfd97, 0, 0, 0, 0, 0, 1, number.into())
        })
        .await
    }
}

impl<A: Copy + Into<IpAddr>> Host<A> {
    async fn create(bed: &Bed, pod: &str, node: &str, gateway: A, address: impl Fn(u8) -> A) -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let number = COUNT.fetch_add(1, Relaxed);
        let holder = Tether::new("exec unshare --net cat", &[], Stdio::null());
        let (process, namespace) =
            (holder.0.id(), |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok());
        eventually(PATIENCE, async || {
            ensure(namespace(&process.to_string()) != namespace("self"), "no namespace yet")
        })
        .await;
        let ip: IpAddr = address(number).into();
        let gateway: IpAddr = gateway.into();
        let at_once = if ip.is_ipv6() { "nodad" } else { "" };
        shell(&format!(
            "ip link add pod{number} type veth peer name eth0 netns {process}
             ip link set pod{number} up; ip address add {gateway} dev pod{number} {at_once}
             ip route add {ip} dev pod{number} src {gateway}
             nsenter --target {process} --net sh -ec '
               ip link set lo up; ip address add {ip} dev eth0 {at_once}; ip link set eth0 up
               ip route add {gateway} dev eth0; ip route add default via {gateway}'"
        ));
        bed.pod_with(pod, json!({}), node, &ip.to_string()).await;
        Self { ip: address(number), pod: pod.into(), holder }
    }

    fn command(&self, bed: &Bed, program: &str) -> tokio::process::Command {
        let holder: String = self.holder.0.id().to_string();
        wrapped(&["nsenter", "--target", &holder, "--net"], &bed.command(program, &self.pod))
    }

    /// Starts `examples/bank` here, and does not wait for the bank to be ready.
    pub fn bank(&self, bed: &Bed, store: &str) -> crate::Bank {
        crate::Bank::serve(self.command(bed, "examples/bank"), SocketAddr::new(self.ip.into(), 8080), store)
    }

    /// Starts `examples/counter` here, with more variables. It does not wait for it to be ready.
    pub fn counter(&self, bed: &Bed, variables: &[(&str, &str)]) -> Counter {
        let mut command = self.command(bed, "examples/counter");
        command.envs(variables.iter().copied()).args([
            "--cluster",
            "shop",
            "--port",
            "4697",
            "--http",
            "8080",
        ]);
        let client = http::client(&format!("http://{}", SocketAddr::new(self.ip.into(), 8080)));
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

    /// Drops all packets of the connections that these pods have open to the API server. New connections work.
    pub async fn silence_api_connections(pods: &[Ipv4Addr]) -> [Self; 2] {
        let filter: String = format!("sport = :{}", server().await.port);
        let listed = Command::new("ss").args(["-Htn", "state", "established", &filter]).output().unwrap();
        let text = String::from_utf8(listed.stdout).unwrap().replace("[::ffff:", "").replace(']', "");
        let peers = text.lines().filter_map(|line| line.split_whitespace().last()?.rsplit_once(':'));
        let open: Vec<(&str, &str)> =
            peers.filter(|(ip, _)| pods.iter().any(|pod| pod.to_string() == *ip)).collect();
        assert!(open.len() >= pods.len(), "{text}");
        [("input", "saddr", "sport"), ("output", "daddr", "dport")].map(|(hook, address, end)| {
            Self::new(hook, open.iter().map(|(ip, port)| format!("ip {address} {ip} tcp {end} {port}")))
        })
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        shell(&format!("nft delete table {}", self.0));
    }
}
