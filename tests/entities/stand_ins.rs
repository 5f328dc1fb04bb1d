//! Several stand-ins in one process, as in an application's tests that share a store.

use crate::*;

/// Runs a cluster on a new stand-in for an hour. Returns the first and the last token of an entity and of a singleton.
async fn tokens_of_an_hour() -> [[u64; 2]; 2] {
    let fixture = Fixture::default();
    let mut tokens: Vec<[u64; 2]> = Vec::new();
    for name in ["first", "last"] {
        let journal = fixture.journal.clone();
        let (terms, mut term_tokens) = tokio::sync::mpsc::unbounded_channel();
        let builder = fixture.host(&fixture.kubernetes.add_pod(name)).singleton("chief", move |term| {
            terms.send(term.token()).unwrap();
            (Probe::singleton(&journal, "chief", name), ())
        });
        let host = builder.join().await.unwrap();
        let entity: u64 = host.entity(PROBE, "x").call(Order::Token).await.unwrap().parse().unwrap();
        let singleton: u64 = tokio::time::timeout(seconds(60), term_tokens.recv()).await.unwrap().unwrap();
        tokens.push([entity, singleton]);
        host.leave().await.unwrap();
        sleep(seconds(3600)).await;
    }
    tokens.try_into().unwrap()
}

#[test]
fn tokens_grow_from_one_stand_in_to_the_next_after_paused_time_has_run_ahead() {
    let [_, last] = paused_runtime().block_on(tokens_of_an_hour());
    let [next, _] = paused_runtime().block_on(tokens_of_an_hour());
    assert!(last[0] < next[0], "an entity's token fell from {} to {}", last[0], next[0]);
    assert!(last[1] < next[1], "a singleton's token fell from {} to {}", last[1], next[1]);
}
