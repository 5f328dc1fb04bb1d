//! Links between separate processes, and ractor's process groups over them.

use integration::*;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};

use crate::{assert_says, seconds};

/// The least that a record needs for its member to be dialled.
fn dialable(id: &str, port: u16, key: &Value) -> String {
    let started = jiff::Timestamp::now();
    json!({"v": 1, "id": id, "port": port, "kinds": [], "started": started, "protocol": 3, "key": key})
        .to_string()
}

async fn nodes<const N: usize>(bed: &Bed, more: &[&str]) -> [(Process, u16); N] {
    let pods: [_; N] = std::array::from_fn(|index| ["a", "b", "c"][index]);
    futures::future::join_all(pods.map(|pod| bed.pod(pod))).await;
    let mut nodes = pods.map(|pod| {
        let port = free_port();
        (bed.run("node", pod, &[&["shop", &port.to_string()], more].concat()), port)
    });
    for (node, _) in &mut nodes {
        node.line(&[&format!("greeters: {}.", pods.join(" "))]).await;
    }
    nodes
}

#[tokio::test]
async fn process_groups_span_pods_over_tls_whatever_idle_and_garbage_connections_there_are() {
    let bed = Bed::real().await;
    let tls = Server::shared().await.directory.to_str().unwrap();
    let [(mut a, port)] = nodes(&bed, &[tls]).await;
    let mut intruders = Vec::new();
    for index in 0..300 {
        intruders.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
        if index % 10 == 0 {
            intruders[index].write_all(b"\xff\xff\xff\xffGET / HTTP/1.1\r\n\r\n").await.unwrap();
        }
    }
    // A link-local address with no interface cannot be dialled, so the link has to come through the port of a.
    bed.pod("b").await;
    let mut b = Process::start(bed.command("node", "b").env("ADVERTISE", "fe80::1").args(["shop", "0", tls]));
    b.line(&["greeters: a b."]).await;
    a.line(&["greeters: a b."]).await;
    b.signal("TERM");
    assert!(b.exit().await.success());
    a.line(&["greeters: a."]).await;
}

#[tokio::test]
async fn an_address_that_now_belongs_to_another_member_or_cluster_is_refused() {
    let bed = Bed::real().await;
    let [(mut a, _), (_b, port_of_b)] = nodes(&bed, &[]).await;
    let port_of_bank = free_port();
    bed.pod("bank").await;
    let mut bank = bed.run("node", "bank", &["bank", &port_of_bank.to_string()]);
    bank.line(&["synced"]).await;
    for (ghost, port, why) in
        [("ghost-1", port_of_b, "another member"), ("ghost-2", port_of_bank, "another cluster")]
    {
        bed.peer_with(ghost, &dialable(ghost, port, &json!("a2V5"))).await;
        a.line(&["unreachable", ghost]).await;
        a.logs(why).await;
    }
    assert!(!a.stdout().contains("bank") && !a.stdout().contains("unreachable b"), "{}", a.stdout());
}

#[tokio::test]
async fn a_member_with_the_secret_is_linked_only_once_a_record_names_its_key() {
    // b is in another namespace, so a sees only the record that this test writes for b.
    let here = Bed::real().await;
    let elsewhere = Bed::real().await;
    let port_of_b = free_port();
    let [(mut a, port_of_a)] = nodes(&here, &[]).await;
    elsewhere.pod("b").await;
    let mut b = elsewhere.run("node", "b", &["shop", &port_of_b.to_string()]);
    b.line(&["synced"]).await;
    let of_a = here.record("a").await;
    let of_b = elsewhere.record("b").await;
    elsewhere.peer_with("a", &dialable(of_a["id"].as_str().unwrap(), port_of_a, &of_a["key"])).await;
    b.logs("the listener's view has no record of the dialer").await;

    let b_with = |key: &Value| dialable(of_b["id"].as_str().unwrap(), port_of_b, key);
    here.peer_with("b", &b_with(&of_a["key"])).await;
    a.logs("the key that was shown is not the key in that member's record").await;
    a.logs("refused a dialer that has the secret, but not the key").await;
    b.logs("the peer refused: the key that was shown is not the key").await;
    assert!([&a, &b].iter().all(|node| !node.stderr().contains("linked")), "{}", a.stderr());

    here.edit("b", json!({"annotations": {"ractor-kube/member": b_with(&of_b["key"])}})).await;
    a.line(&["greeters: a b."]).await;
}

#[tokio::test]
async fn a_secret_under_sixteen_bytes_fails_the_join_and_is_not_shown() {
    let bed = Bed::real().await;
    bed.pod("a").await;
    for secret in ["abc", "abcdefghijklmno", "abcdefghijklmno\r\n"] {
        let error = bed.builder("a").port(0).mesh(secret).join().await.unwrap_err().to_string();
        assert!(!error.contains("abc") && bed.record("a").await.is_null());
        assert_says(error, &["16 bytes or more", "head -c 32 /dev/urandom | base64"]);
    }
    // A cluster that had a short secret can still rotate away from that secret.
    let builder = bed.builder("a").port(0).mesh("abcdefghijklmnop").previous_secret("abc");
    builder.join().await.unwrap().leave().await.unwrap();
}

#[tokio::test]
async fn a_terminating_member_keeps_its_links_until_it_has_left() {
    let bed = Bed::real().await;
    let [(mut a, _), _b] = nodes(&bed, &[]).await;
    bed.delete("b", 7).await;
    a.line(&["changed b", "leaving"]).await;
    assert!(timeout(seconds(3), a.line(&[])).await.is_err(), "{}", a.stdout());
    eventually(PATIENCE, async || {
        ensure(
            a.stdout().contains("left b")
                && a.stdout().rsplit("leaving").next().unwrap().contains("greeters: a."),
            a.stdout(),
        )
    })
    .await;
}

#[tokio::test]
async fn a_link_that_drops_with_no_change_of_pods_is_redialled_at_the_advertised_name() {
    let bed = Bed::real().await;
    let [(mut a, _)] = nodes(&bed, &[]).await;
    bed.pod("b").await;
    let b = Process::start(bed.command("node", "b").env("ADVERTISE", "localhost").args(["shop", "0"]));
    a.line(&["joined b", "at localhost:"]).await;
    a.line(&["greeters: a b."]).await;
    // A freeze makes the other end close the socket, and no pod changes.
    b.freeze().await;
    a.line(&["unreachable b"]).await;
    b.signal("CONT");
    a.line(&["reachable b"]).await;
    a.line(&["greeters: a b."]).await;
}

#[tokio::test]
async fn a_frozen_member_is_unreachable_stays_a_member_and_on_waking_blames_nobody() {
    let bed = Bed::real().await;
    let [(mut a, _), (mut b, _), (mut c, _)] = nodes(&bed, &[]).await;
    c.freeze().await;
    for node in [&mut a, &mut b] {
        node.line(&["unreachable c"]).await;
    }
    c.signal("CONT");
    for node in [&mut a, &mut b] {
        assert!(node.line(&["reachable c"]).await.starts_with("reachable"));
    }
    eventually(PATIENCE, async || ensure(a.stdout().ends_with("greeters: a b c."), a.stdout())).await;
    b.signal("KILL");
    c.line(&["unreachable b"]).await;
    assert!(c.stdout().matches("unreachable").count() == 1 && !a.stdout().contains("left"), "{}", c.stdout());
}

#[tokio::test]
async fn members_that_start_together_link_once_and_the_wrong_cookie_is_named() {
    let bed = Bed::real().await;
    bed.pod("odd").await;
    let odd = Process::start(
        bed.command("node", "odd").env("RACTOR_KUBE_COOKIE", "swordfish-swordfish").args(["shop", "0"]),
    );
    for (node, _) in nodes::<3>(&bed, &[]).await.iter() {
        node.logs("different secrets; give every member the same cookie").await;
        eventually(PATIENCE, async || ensure(node.stdout().contains("unreachable odd"), node.stdout())).await;
        assert!(
            ["a link ended", "hunter2"].iter().all(|words| !node.stderr().contains(words)),
            "{}",
            node.stderr()
        );
    }
    odd.logs("different secrets").await;
    assert!(!odd.stdout().contains("greeters: a") && !odd.stderr().contains("swordfish"));
}

#[tokio::test]
async fn members_on_ipv6_link_and_serve_calls() {
    let bed = Bed::real().await;
    let mut counters = Vec::new();
    for pod in ["a", "b"] {
        bed.pod_with(pod, json!({}), "node", "::1").await;
        counters.push(Counter::start_in(&bed, pod, &[], &[]).await);
    }
    counters[0].find("b").await;
    counters[1].find("a").await;
    let topology = bed.builder("").observe().await.unwrap().topology();
    assert!(
        topology
            .members()
            .all(|member| member.addresses().count() == 1
                && member.address().to_string().starts_with("[::1]:"))
    );
}
