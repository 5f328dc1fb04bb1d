//! Sends damaged frames of every kind to a running member on the stand-in. Only tests and the fuzzer compile this.

mod samples;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::sleep;

use self::samples::samples;
use crate::{Cluster, Kind, Request, Subscription, Topic, local::Kubernetes, mesh::Link};

const ECHO: Kind<String, String> = Kind::new("echo");
const JOBS: Kind<String, String> = Kind::new("jobs");
const NEWS: Topic<String> = Topic::new("news");

struct Echo;

impl Actor for Echo {
    type Msg = Request<String, String>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (text, reply) = request.into_parts();
        reply.send(text);
        Ok(())
    }
}

/// Two linked members, which both host entities and workers.
struct Pair {
    sender: Cluster,
    receiver: Cluster,
    #[cfg_attr(not(test), expect(dead_code, reason = "the fuzzer only needs the subscription to exist"))]
    news: Subscription<String>,
}

impl Pair {
    async fn start() -> Self {
        let kubernetes = Kubernetes::new();
        let join = async |pod: &str| -> Cluster {
            let builder = Cluster::builder("shop").local(&kubernetes.add_pod(pod)).mesh("secret");
            let builder = builder.entity(ECHO, |_| (Echo, ())).workers(JOBS, 1, |_| (Echo, ()));
            builder.join().await.expect("the stand-in is healthy")
        };
        let receiver: Cluster = join("receiver").await;
        let sender: Cluster = join("sender").await;
        let news = receiver.subscribe_to(&NEWS).await.expect("the member has a mesh");
        Self { sender, receiver, news }
    }

    /// The sender's link to the receiver, unless a frame has just cut the link.
    fn link(&self) -> Option<Arc<Link>> {
        self.sender.parts.mesh.as_ref()?.member.links.get(self.receiver.id()?).ok()
    }
}

/// Reads `input` as a list of sample frames with edits, and sends each to a member. A fault shows as a panic.
pub fn send_frames(mut input: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime needs no resources").block_on(async {
        let pair = Pair::start().await;
        let samples: Vec<(u8, Vec<u8>)> = samples(&pair);
        while let Some((&[choice, count], rest)) = input.split_first_chunk() {
            let (edits, rest) = rest.split_at(rest.len().min(3 * usize::from(count % 4)));
            let (mut tag, mut body) = samples[usize::from(choice) % samples.len()].clone();
            edits.as_chunks().0.iter().for_each(|edit| apply(*edit, &mut tag, &mut body));
            pair.link().inspect(|link| link.send_in_turn(tag, &[&body]));
            sleep(Duration::from_millis(20)).await;
            input = rest;
        }
        sleep(Duration::from_secs(1)).await;
        assert!(pair.receiver.health().is_live(), "{}", pair.receiver.health());
        for member in [pair.receiver, pair.sender] {
            member.leave().await.expect("no frame keeps a member from leaving");
        }
    });
}

fn apply([operation, place, value]: [u8; 3], tag: &mut u8, body: &mut Vec<u8>) {
    let place: usize = usize::from(place) % (body.len() + 1);
    match operation % 8 {
        0 => *tag = value % 20,
        1 => body.truncate(place),
        2 => body.insert(place, value),
        // The largest numbers and lengths.
        3 => body[place..].iter_mut().take(8).for_each(|byte| *byte = u8::MAX),
        _ => body[place..].iter_mut().take(1).for_each(|byte| *byte = value),
    }
}
