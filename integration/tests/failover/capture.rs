//! What someone who captures the pod network can read.

use std::{
    io::Read,
    net::Ipv4Addr,
    sync::{Arc, Weak},
    time::Duration,
};

use integration::{network::Host, *};
use parking_lot::Mutex;
use socket2::{Domain, Protocol, Socket, Type};

const MESH_PORT: u16 = 4697;
const HTTP_PORT: u16 = 8080;
const ETH_P_ALL: u16 = 3;
const TCP: u8 = 6;

/// The payloads of one set of pods' TCP packets, with each packet's two ports.
type Packets = Mutex<Vec<([u16; 2], Vec<u8>)>>;

/// Captures on every interface of the tests' own network namespace, until the result is dropped.
fn capture(pods: [Ipv4Addr; 2]) -> Arc<Packets> {
    let everything = Protocol::from(i32::from(ETH_P_ALL.to_be()));
    let mut socket = Socket::new(Domain::PACKET, Type::DGRAM, Some(everything)).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.set_recv_buffer_size(8 << 20).unwrap();
    let packets = Arc::new(Packets::default());
    let shared: Weak<Packets> = Arc::downgrade(&packets);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 17];
        while let Some(packets) = shared.upgrade() {
            let Ok(length) = socket.read(&mut buffer) else { continue };
            let ip = &buffer[..length];
            let is_ours = || pods.iter().any(|pod| ip[12..20].chunks(4).any(|end| end == pod.octets()));
            if length >= 40 && ip[0] >> 4 == 4 && ip[9] == TCP && is_ours() {
                let tcp = &ip[usize::from(ip[0] & 15) * 4..];
                let ports = [0, 2].map(|at| u16::from_be_bytes([tcp[at], tcp[at + 1]]));
                packets.lock().push((ports, tcp[usize::from(tcp[12] >> 4) * 4..].to_vec()));
            }
        }
    });
    packets
}

fn on_port(packets: &Packets, port: u16) -> String {
    let packets = packets.lock();
    let bytes = packets.iter().filter(|(ports, _)| ports.contains(&port)).flat_map(|(_, payload)| payload);
    bytes.map(|byte| char::from(*byte)).collect()
}

#[tokio::test]
async fn nothing_of_a_handshake_or_a_call_can_be_read_in_a_packet_capture() {
    let bed = Bed::on(network::server().await).await;
    let hosts = [Host::new(&bed, "a", "node-1").await, Host::new(&bed, "b", "node-2").await];
    let packets = capture([hosts[0].ip, hosts[1].ip]);
    let [a, b] = hosts.each_ref().map(|host| host.counter(&bed, &[]));
    tokio::join!(a.ready(), b.ready());
    a.find("b").await;

    // One of the two calls for each identity crosses the link.
    let identity = format!("confidential-{}", "x".repeat(500));
    let before = on_port(&packets, MESH_PORT).len();
    for counter in [&a, &b].repeat(20) {
        counter.count(&identity).await.unwrap();
    }
    a.get("/the-end").await;
    eventually(PATIENCE, async || ensure(on_port(&packets, HTTP_PORT).contains("the-end"), "not yet")).await;

    let mesh = on_port(&packets, MESH_PORT);
    let http = on_port(&packets, HTTP_PORT);
    assert!(before > 1000 && mesh.len() - before > 20 * identity.len(), "the capture holds the calls");
    for words in ["confidential", "counter", "token"] {
        assert!(http.contains(words), "plain HTTP shows {words:?} in the same capture");
        assert!(!mesh.contains(words), "{words:?} can be read");
    }
    let record = bed.record("a").await;
    for words in [record["id"].as_str().unwrap(), "cluster", "generation", SECRET] {
        assert!(!mesh.contains(words), "{words:?} can be read");
    }
    println!("measured: {} bytes of the mesh captured, with nothing readable", mesh.len());
}
