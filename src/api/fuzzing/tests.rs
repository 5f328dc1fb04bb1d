use std::{cell::RefCell, panic};

use serde_json::json;

use super::{samples::*, *};
use crate::{
    mesh::{fields, wire},
    ownership::is_control_message,
};

thread_local! {
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

#[test]
fn no_damaged_frame_makes_a_member_panic() {
    // A member survives the panic of one of its tasks, so only the hook can tell.
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.with_borrow_mut(|panics| panics.push(info.to_string()));
        earlier(info);
    }));
    for seed in 0..12 {
        let mut input = vec![0; 2000];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        send_frames(&input);
        assert_eq!(PANICS.take(), [""; 0], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_samples_of_control_messages_are_well_formed() {
    for message in control_messages(&Pair::start().await) {
        assert!(is_control_message(&encoded(&message)), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_frame_and_a_field_of_a_later_release_are_skipped_and_the_link_stays_up() {
    let mut pair = Pair::start().await;
    let link = pair.link().unwrap();
    let field = |number: u8| {
        let mut bytes = Vec::new();
        fields::put(&mut bytes, number, |value| value.extend(b"new"));
        bytes
    };
    link.send(wire::LAST_TAG + 1, &[b"a small new frame"]);
    link.stream(200, &[&vec![7; 1 << 20]]);
    link.send(wire::CONTROL, &[&encoded(&json!({"new_message": {"a": 1}}))]);
    link.stream(wire::TOPIC, &[&topic_frame(3, &field(100))]);
    assert_eq!(pair.news.recv().await.unwrap().unwrap(), "hi");

    let message = bytes::Bytes::from(encoded(&json!("hi")));
    let call = async |addressee: u8, fields: &[u8]| {
        let mut awaited = link.request(&head(addressee, "jobs", "", fields), &message).await.ok().unwrap();
        awaited.response().await.ok().unwrap().to_vec()
    };
    let done = [&[0, fields::END], &message[..]].concat();
    let unsupported = vec![14, fields::END];
    assert_eq!(call(2, &field(100)).await, done);
    assert_eq!(call(2, &field(200)).await, unsupported, "a field that must be understood");
    assert_eq!(call(99, &[]).await, unsupported, "a new kind of addressee");
    assert!(Arc::ptr_eq(&link, &pair.link().unwrap()));
}
