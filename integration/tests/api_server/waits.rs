//! `kubectl-ractor` shows what an entity waits for.

use std::sync::Arc;

use integration::*;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Kind, Request};
use serde_json::Value;
use tokio::sync::Notify;

use crate::{assert_says, plugin::plugin};

const CART: Kind<()> = Kind::new("cart").start_timeout(std::time::Duration::from_secs(600));
const IDENTITY: &str = "kim@example.com";

/// Starts only once it is notified.
struct SlowCart(Arc<Notify>);

impl Actor for SlowCart {
    type Msg = Request<()>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        self.0.notified().await;
        Ok(())
    }
}

#[tokio::test]
async fn the_plugin_shows_a_long_wait_until_it_ends() {
    let bed = Bed::real().await;
    bed.pod("a").await;
    let loaded: Arc<Notify> = Arc::default();
    let gate = loaded.clone();
    let builder = bed.builder("a").mesh(SECRET).port(0).entity(CART, move |_| (SlowCart(gate.clone()), ()));
    let a = builder.join().await.unwrap();
    a.entity(CART, IDENTITY).cast(()).await.unwrap();

    let warning = "warning  on pod a, 1 actor of kind \"cart\" is starting, waiting since";
    eventually(PATIENCE, async || {
        let screen = plugin(&bed, &["status"]).await.1;
        ensure(screen.contains(warning), screen)
    })
    .await;
    assert_says(plugin(&bed, &["doctor"]).await.1, &[warning, "for `pre_start` or `post_start` to return"]);
    assert!(!plugin(&bed, &["status", "-ojson"]).await.1.contains(IDENTITY));
    for command in ["owner", "explain"] {
        assert_says(
            plugin(&bed, &[command, "cart", IDENTITY]).await.1,
            &["on pod a, the identity is starting"],
        );
        assert!(!plugin(&bed, &[command, "cart", "other"]).await.1.contains("the identity is"));
    }
    let owner: Value = plugin(&bed, &["owner", "cart", IDENTITY, "-ojson"]).await.1.parse().unwrap();
    assert_eq!(owner["waits"][0]["state"], "starting");

    loaded.notify_one();
    eventually(PATIENCE, async || {
        let screen = plugin(&bed, &["status"]).await.1;
        ensure(screen.contains("1 members") && !screen.contains("waiting since"), screen)
    })
    .await;
}
