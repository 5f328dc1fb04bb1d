//! What else needs namespaces of its own: a process that is PID 1, a network with no name server, and
//! one with no IPv4.

use integration::{
    proxy::{Action, Proxy},
    *,
};
use serde_json::json;

#[tokio::test]
async fn pid_1_ends_on_a_sigterm_that_comes_during_its_join() {
    let mut bed = Bed::on(network::server().await).await;
    let proxy = Proxy::start(bed.member.clone(), std::time::Duration::ZERO).await;
    bed.route_through(&proxy);
    for (pod, join_goes_on) in [("a", true), ("b", false)] {
        bed.pod(pod).await;
        let gate = std::sync::Arc::new(tokio::sync::Semaphore::new(0));
        let lists = proxy.count("list");
        proxy.once("list", Action::Hold(gate.clone()));
        let mut init = Process::start(&mut wrapped(
            &["unshare", "--pid", "--fork", "--kill-child"],
            &bed.command("guest", pod),
        ));
        eventually(PATIENCE, async || ensure(proxy.count("list") > lists, init.stderr())).await;
        let child = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", init.id())).unwrap();
        signal(child.trim().parse().unwrap(), "TERM");
        gate.add_permits(join_goes_on.into());
        let status = init.exit().await;
        assert!(
            status.success() || init.stderr().contains("a signal asked the process to end"),
            "{}",
            init.stderr()
        );
        assert!(join_goes_on || !status.success());
    }
    assert_eq!(bed.record("b").await, json!(null));
}

#[tokio::test]
async fn a_name_that_does_not_resolve_is_a_warning() {
    let bed = Bed::on(network::server().await).await;
    let a = Counter::start(&bed, "a").await;
    let record = json!({
        "v": 1, "id": "b", "port": 1, "kinds": [], "started": jiff::Timestamp::now(), "host": "b.shop.invalid",
        "protocol": 3, "key": bed.record("a").await["key"],
    });
    bed.peer_with("b", &record.to_string()).await;
    a.process.logs("its name does not resolve").await;
    let log = a.process.stderr();
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains("b.shop.invalid")), "{log}");
}

#[tokio::test]
async fn pods_with_only_ipv6_join_link_and_fail_over() {
    let server = network::server_on_ipv6().await;
    let bed = Bed::on(&server).await;
    let mut members = Vec::new();
    for pod in ["a", "b", "c"] {
        let host = network::Host::on_ipv6(&bed, pod).await;
        let counter = host.counter(&bed, &[]);
        counter.ready().await;
        members.push((counter, host));
    }
    let identity = members[0].0.find("c").await;
    members[2].0.process.freeze().await;
    eventually(PATIENCE, async || ensure(members[1].0.count(&identity).await?["pod"] != "c", "not moved"))
        .await;
}
