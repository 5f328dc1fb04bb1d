use fastrand::Rng;
use metrics::Gauge;

use super::*;
use crate::remote::{
    assembler::Assembler,
    budget::{Account, Budget},
    frame::tests::encoded,
    message::{Content, Purpose},
};

fn push(outbox: &mut Outbox, actor: u64, purpose: Purpose, length: usize) {
    let content = Content { args: vec![0; length], ..Content::default() };
    outbox.push(content.head(actor, purpose), content.into_payload(), None);
}

/// The stream of each piece that the outbox sends now.
fn transmit(outbox: &mut Outbox) -> Vec<Stream> {
    let mut streams: Vec<Stream> = Vec::new();
    outbox.transmit(|frame| match frame {
        Frame::First { head, .. } => streams.push(head.stream()),
        Frame::More { stream, .. } => streams.push(*stream),
        other => panic!("{other:?} is no piece"),
    });
    streams
}

/// How many pieces reach a peer that reads at once, and gives no credit.
fn transmit_to_reader(outbox: &mut Outbox) -> usize {
    let mut total: usize = 0;
    while let count @ 1.. = transmit(outbox).len() {
        outbox.confirm(count as u64);
        total += count;
    }
    total
}

#[test]
fn a_slow_actor_gets_one_window_and_holds_up_neither_other_actors_nor_replies() {
    let mut outbox = Outbox::default();
    let length: usize = ACTOR_WINDOW / 64 - cost(0);
    (0..100).for_each(|_| push(&mut outbox, 1, Purpose::Cast, length));
    assert_eq!(transmit_to_reader(&mut outbox), 64);

    push(&mut outbox, 2, Purpose::Cast, 1);
    (0..100).for_each(|call| push(&mut outbox, 1, Purpose::Reply { call }, length));
    assert_eq!(transmit_to_reader(&mut outbox), 101);

    outbox.credit(1, 3 * cost(length) as u64);
    assert_eq!((transmit_to_reader(&mut outbox), outbox.undelivered()), (3, 33));
}

#[test]
fn a_large_message_takes_one_window_of_the_link_and_a_small_message_passes_it() {
    let mut outbox = Outbox::default();
    push(&mut outbox, 1, Purpose::Cast, 100 * PIECE);
    assert_eq!(transmit(&mut outbox).len(), LINK_WINDOW / PIECE);

    push(&mut outbox, 2, Purpose::Cast, 1);
    assert_eq!((transmit(&mut outbox).len(), outbox.undelivered()), (0, 2));
    outbox.confirm(2);
    assert_eq!(transmit(&mut outbox), [Stream::To(1), Stream::To(2), Stream::To(1)]);
}

#[test]
fn a_message_counts_as_delivered_once_it_is_confirmed_whatever_follows_it() {
    let mut outbox = Outbox::default();
    push(&mut outbox, 1, Purpose::Cast, 1);
    assert!(!outbox.has_delivered(1));
    push(&mut outbox, 1, Purpose::Cast, 1);
    transmit(&mut outbox);
    assert!(!outbox.has_delivered(1));
    outbox.confirm(1);
    assert!(outbox.has_delivered(1) && !outbox.has_delivered(2));
}

fn random_content(rng: &mut Rng) -> Content {
    let length: usize = rng.choice([0, 1, 500, PIECE - 1, PIECE, 5 * PIECE + 3, ACTOR_WINDOW]).unwrap();
    Content {
        variant: "é".repeat(rng.usize(..3)),
        args: vec![rng.u8(..); length],
        metadata: rng.bool().then(|| vec![rng.u8(..); rng.usize(..3)]),
    }
}

#[test]
fn under_any_pace_of_the_peer_messages_arrive_whole_and_in_order_within_the_windows() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let budget = Budget::new(Gauge::noop());
        let room =
            |head: &Head| budget.reserve(Account { session: 0, stream: head.stream() }, cost(head.length));
        let mut outbox = Outbox::default();
        let mut assembler = Assembler::default();
        let mut link: VecDeque<Vec<u8>> = VecDeque::new();
        let mut expected: [VecDeque<Content>; 3] = Default::default();
        let mut mailboxes: [VecDeque<usize>; 3] = Default::default();
        let mut unsent: usize = 60;
        for step in 0.. {
            assert!(step < 100_000, "seed {seed} is stuck");
            let actor: usize = rng.usize(..3);
            match rng.u8(..20) {
                0 | 1 if unsent > 0 => {
                    unsent -= 1;
                    let content: Content = random_content(&mut rng);
                    expected[actor].push_back(content.clone());
                    let head: Head = content.head(actor as u64, Purpose::Cast);
                    outbox.push(head, content.into_payload(), room(&head));
                }
                2 => outbox.credit(actor as u64, mailboxes[actor].pop_front().unwrap_or(0) as u64),
                _ => {
                    let body: Option<Vec<u8>> = link.pop_front();
                    outbox.confirm(body.is_some().into());
                    let arrived = match body.as_deref().and_then(Frame::decode) {
                        Some(Frame::First { head, bytes }) => {
                            assembler.first(head, bytes, Ok(room(&head).unwrap()))
                        }
                        Some(Frame::More { stream, bytes }) => assembler.more(stream, bytes),
                        _ => None,
                    };
                    if let Some(arrived) = arrived {
                        let actor = arrived.head.actor as usize;
                        let content: Option<Content> = arrived.content.ok().map(|(content, _)| content);
                        assert!(content == expected[actor].pop_front(), "seed {seed}");
                        assert!(mailboxes[actor].iter().sum::<usize>() < ACTOR_WINDOW, "seed {seed}");
                        mailboxes[actor].push_back(cost(arrived.head.length));
                    }
                }
            }
            outbox.transmit(|frame| link.push_back(encoded(frame)));
            assert!(link.iter().map(Vec::len).sum::<usize>() < LINK_WINDOW + cost(PIECE), "seed {seed}");
            if unsent == 0 && outbox.queues.is_empty() {
                break;
            }
        }
        assert!(expected.iter().all(VecDeque::is_empty), "seed {seed}");
        assert_eq!((outbox.undelivered(), budget.in_use()), (0, 0), "seed {seed}");
    }
}
