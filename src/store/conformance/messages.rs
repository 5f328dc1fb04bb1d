//! The rules for a write's effects: messages, reminders and idempotency keys.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use super::{HOUR, Suite, claim_of, write_of};
use crate::{
    message::MessageId,
    store::{
        Effects, Inspection, Key, KeyAnswer, KeyQuery, KeyRecord, Message, Move, Name, Page, Place, Progress,
        READ_LIMIT, Scan, Scanned, Sighting, Stage, Store, Write,
    },
    time::from_micros,
};

const EVERYONE: RangeInclusive<Key> = Key([0; 32])..=Key([u8::MAX; 32]);

/// A ready message whose due time is `due` microseconds after 1970.
fn message(receiver: &Name, due: u64, id: u128) -> Message {
    Message {
        place: Place { receiver: receiver.key, due: from_micros(due), id: MessageId(id) },
        address: b"\0'\\address".repeat(20).into(),
        reminder: None,
        body: Bytes::copy_from_slice(&id.to_be_bytes()),
        progress: Progress::FRESH,
    }
}

fn at_stage(message: Message, stage: Stage, not_before: SystemTime) -> Message {
    Message { progress: Progress { stage, not_before, ..message.progress }, ..message }
}

fn removal(message: &Message) -> Move {
    Move { place: message.place, from: message.progress.stage, to: None }
}

fn sending(messages: &[Message]) -> Effects {
    Effects { messages: messages.into(), ..Effects::default() }
}

fn with(write: Write, effects: Effects) -> Write {
    Write { effects: Some(Arc::new(effects)), ..write }
}

impl<S: Store> Suite<'_, S> {
    pub(super) async fn stored_messages(&self) {
        self.effects_follow_their_write().await;
        self.pages().await;
        self.reminders().await;
        self.scans().await;
        self.failing_messages().await;
        self.keys().await;
    }

    /// A row that has the fence 1.
    async fn claimed(&self, identity: &str) -> Arc<Name> {
        let name: Arc<Name> = self.name(identity);
        self.claim(claim_of(&name, 1, 1)).await;
        name
    }

    /// Makes the row's next write.
    async fn apply(&self, name: &Name, effects: Effects) {
        let sequence: u64 = self.row(name).await.sequence + 1;
        assert!(
            self.write(with(write_of(name, 1, sequence, b""), effects)).await,
            "a write with effects takes effect"
        );
    }

    async fn page(&self, name: &Name, limit: usize) -> Page {
        self.store
            .read_messages(&[name.key], limit)
            .await
            .expect("a read of messages gives no error")
            .value
            .remove(0)
    }

    async fn ready(&self, name: &Name) -> Vec<Message> {
        self.page(name, 100).await.messages
    }

    /// Says for each message whether it was there.
    async fn remove(&self, messages: &[Message]) -> Vec<bool> {
        self.store
            .move_messages(&Vec::from_iter(messages.iter().map(removal)))
            .await
            .expect("a move gives no error")
    }

    async fn effects_follow_their_write(&self) {
        let mut senders: [Arc<Name>; 2] = [self.claimed("sender").await, self.claimed("other sender").await];
        senders.sort_by_key(|name| name.key);
        let [stale, sender] = &senders;
        let receiver: Arc<Name> = self.claimed("receiver").await;
        let sent: [Message; 1] = [message(&receiver, 1, 1)];
        let writes: [Write; 2] = [
            with(write_of(stale, 2, 1, b""), sending(&[message(&receiver, 1, 2)])),
            with(write_of(sender, 1, 1, b""), sending(&sent)),
        ];
        assert_eq!(self.store.write(&writes).await, Ok(vec![false, true]));
        assert_eq!(self.ready(&receiver).await, sent, "only a write that takes effect sends its messages");

        let handling = || Effects { moves: vec![removal(&sent[0])], ..Effects::default() };
        assert!(!self.write(with(write_of(&receiver, 2, 1, b""), handling())).await);
        assert_eq!(self.ready(&receiver).await, sent, "a write that is refused moves no message");
        for _ in 0..2 {
            assert!(
                self.write(with(write_of(&receiver, 1, 1, b"a"), handling())).await,
                "a repeat leaves out its moves"
            );
        }
        assert_eq!(self.store.write(&writes).await, Ok(vec![false, true]));
        assert_eq!(self.ready(&receiver).await, [], "a repeat does not send its messages again");

        let again = Effects { messages: vec![message(&receiver, 1, 3)], ..handling() };
        let outcome = self.store.write(&[with(write_of(&receiver, 1, 2, b"b"), again)]).await;
        assert!(
            outcome.is_err_and(|error| error.is_rejection()),
            "a write whose message is gone is rejected"
        );
        assert_eq!(
            (self.row(&receiver).await.sequence, self.ready(&receiver).await),
            (1, vec![]),
            "a rejection changes nothing"
        );
    }

    async fn pages(&self) {
        let name: Arc<Name> = self.claimed("pages").await;
        let in_order: [Message; 4] =
            [(1, 1 << 126), (2, 255), (2, 256), (2, u128::MAX)].map(|(due, id)| message(&name, due, id));
        self.apply(&name, sending(&[3, 1, 0, 2].map(|index| in_order[index].clone()))).await;
        assert_eq!(
            self.page(&name, 5).await,
            Page { messages: in_order.to_vec(), has_more: false },
            "messages come in order"
        );
        assert_eq!(
            self.page(&name, 3).await,
            Page { messages: in_order[..3].into(), has_more: true },
            "a page keeps to its limit"
        );
        let pages = self
            .store
            .read_messages(&[self.name("nobody").key, name.key, name.key], 1)
            .await
            .map(|it| it.value);
        let counts: Vec<usize> = pages.into_iter().flatten().map(|page| page.messages.len()).collect();
        assert_eq!(counts, [0, 1, 1], "a read gives one page for each receiver, in their order");
        assert_eq!(self.remove(&in_order).await, [true; 4], "a move finds its message");
        assert_eq!(self.remove(&in_order[..1]).await, [false], "a move says if it has found no message");

        let large: [Message; 4] = [0, 1, 2, 3]
            .map(|id| Message { body: vec![id as u8; READ_LIMIT / 2].into(), ..message(&name, 1, id) });
        self.apply(&name, sending(&large)).await;
        let page: Page = self.page(&name, 100).await;
        assert!(page.has_more && !page.messages.is_empty(), "a page of large messages is cut short");
        assert!(large.starts_with(&page.messages), "bodies are kept byte for byte");
        self.remove(&large).await;
    }

    async fn reminders(&self) {
        let name: Arc<Name> = self.claimed("reminders").await;
        let other: Arc<Name> = self.claimed("other reminders").await;
        let odd: &str = "'); --\\\"{,} \u{1f980}";
        let later: SystemTime = self.now().await + HOUR;
        let reminder = |owner: &Name, text: &str, stage: Stage, id: u128| {
            at_stage(Message { reminder: Some(text.into()), ..message(owner, 1, id) }, stage, later)
        };
        let cancelled: [Message; 3] = [
            reminder(&name, "", Stage::Timed, 1),
            reminder(&name, odd, Stage::Ready, 2),
            reminder(&name, "p", Stage::Parked, 3),
        ];
        let kept: [Message; 2] = [message(&name, 1, 4), reminder(&other, odd, Stage::Ready, 5)];
        let replacement: [Message; 1] = [reminder(&name, odd, Stage::Ready, 6)];
        self.apply(&name, sending(&[&cancelled[..], &kept].concat())).await;
        self.apply(
            &name,
            Effects { cancelled: vec![String::new(), odd.into(), "p".into()], ..sending(&replacement) },
        )
        .await;
        assert_eq!(self.remove(&cancelled).await, [false; 3], "a reminder is cancelled in any stage");
        assert!(self.ready(&name).await.ends_with(&replacement), "a write cancels before it inserts");
        self.apply(&name, Effects { cancels_all: true, ..Effects::default() }).await;
        assert_eq!(self.remove(&replacement).await, [false], "a write can cancel all reminders");
        assert_eq!(
            self.remove(&kept).await,
            [true; 2],
            "a cancellation leaves other messages and other receivers alone"
        );
    }

    async fn scans(&self) {
        let mut names: [Arc<Name>; 3] =
            [self.claimed("scan a").await, self.claimed("scan b").await, self.claimed("scan c").await];
        names.sort_by_key(|name| name.key);
        let [first, second, third] = &names;
        let later: SystemTime = self.now().await + HOUR;
        let timed =
            |name: &Name, id: u128, time: SystemTime| at_stage(message(name, 9, id), Stage::Timed, time);
        let future: Message = timed(third, 3, later);
        let messages = [
            timed(third, 1, from_micros(2)),
            timed(second, 2, from_micros(1)),
            future.clone(),
            message(first, 5, 4),
            message(first, 4, 5),
        ];
        self.apply(first, sending(&messages)).await;
        let scan = async |fence: u64, sweep, limit: usize| -> Scanned {
            let scan = Scan { header: (first.key, fence), beats: limit == 1, sweep, limit };
            self.store.scan(&scan).await.expect("a scan gives no error").value
        };
        let receivers = |sightings: &[Sighting]| Vec::from_iter(sightings.iter().map(|it| it.receiver));

        let Scanned { sequence, timers, next_timer, heads } = scan(1, Some(EVERYONE), 1).await;
        assert_eq!(
            (sequence, next_timer),
            (Some(1), Some(later)),
            "a scan gives the sequence before its beat, and the next timer"
        );
        assert_eq!(receivers(&timers), [second.key], "a scan takes the earliest timers");
        assert_eq!(
            (heads.len(), heads[0].due, &heads[0].address),
            (1, from_micros(4), &future.address),
            "a sweep gives the first message"
        );
        let Scanned { sequence, timers, heads, .. } = scan(1, None, 10).await;
        assert_eq!((sequence, receivers(&timers), heads), (Some(2), vec![third.key], vec![]));
        let Scanned { sequence, timers, heads, .. } = scan(1, Some(EVERYONE), 10).await;
        assert_eq!(
            (sequence, timers),
            (Some(2), vec![]),
            "a scan beats only when asked, and takes no timer early"
        );
        assert_eq!(receivers(&heads), [first.key, second.key, third.key], "a sweep gives each receiver once");
        let Scanned { sequence, heads, .. } = scan(2, Some(second.key..=second.key), 1).await;
        assert_eq!(
            (sequence, receivers(&heads)),
            (None, vec![second.key]),
            "a scan checks its fence, and keeps to its range"
        );
        assert_eq!(self.row(first).await.sequence, 2, "a scan with another fence does not beat");

        for name in &names {
            self.remove(&self.ready(name).await).await;
        }
        assert_eq!(self.remove(&[future]).await, [true]);
    }

    async fn failing_messages(&self) {
        let name: Arc<Name> = self.claimed("failing").await;
        let sent: [Message; 3] = [1, 2, 3].map(|id| message(&name, 1, id));
        self.apply(&name, sending(&sent)).await;
        let failed = |index: usize, stage: Stage| {
            let progress = Progress {
                stage,
                not_before: from_micros(7),
                attempts: u32::MAX,
                error: Some("it's \"é\"".into()),
            };
            Message { progress, body: Bytes::new(), ..sent[index].clone() }
        };
        let failing: [Message; 2] = [failed(0, Stage::Parked), failed(2, Stage::Ready)];
        let moves =
            failing.clone().map(|it| Move { place: it.place, from: Stage::Ready, to: Some(it.progress) });
        self.apply(&name, Effects { moves: moves[..1].into(), ..Effects::default() }).await;
        assert_eq!(
            self.store.move_messages(&moves).await,
            Ok(vec![false, true]),
            "a move checks its message's stage"
        );

        let inspect = async |after: Option<Place>, limit: usize| {
            self.store.inspect(after, limit).await.expect("an inspection gives no error")
        };
        assert_eq!(inspect(None, 9).await, Inspection { ready: 2, parked: 1, failing: failing.to_vec() });
        assert_eq!(inspect(None, 1).await.failing, failing[..1], "an inspection keeps to its limit");
        assert_eq!(
            inspect(Some(sent[0].place), 9).await.failing,
            failing[1..],
            "an inspection begins after its place"
        );
        assert_eq!(inspect(None, 0).await, Inspection { ready: 2, parked: 1, failing: Vec::new() });
        assert_eq!(self.remove(&[&failing[..], &sent[1..2]].concat()).await, [true; 3]);
    }

    async fn keys(&self) {
        let name: Arc<Name> = self.claimed("keys").await;
        let in_group = |last: u8| {
            let mut key: Key = name.key;
            key.0[8..].fill(last);
            key
        };
        let keys: [Key; 4] = [in_group(1), in_group(0), in_group(u8::MAX), self.name("other group").key];
        let keep = |index: usize, value: &'static str, lifetime: Duration| Effects {
            keys: vec![KeyRecord { key: keys[index], value: value.into(), lifetime }],
            ..Effects::default()
        };
        self.write(with(write_of(&name, 2, 1, b""), keep(0, "refused", HOUR))).await;
        self.apply(&name, keep(1, "old", Duration::ZERO)).await;
        self.apply(&name, keep(1, "\0new", HOUR)).await;
        self.apply(&name, keep(2, "expired", Duration::ZERO)).await;
        self.apply(&name, keep(3, "", HOUR)).await;
        let ask = async |limit: usize| -> Vec<KeyAnswer> {
            self.store
                .read_keys(&keys.map(|key| KeyQuery { key, limit }))
                .await
                .expect("a read of keys gives no error")
        };
        let expected = [None, Some("\0new"), None, Some("")]
            .map(|value| KeyAnswer { value: value.map(Bytes::from), group: vec![] });
        assert_eq!(ask(0).await, expected, "a record is replaced, and expires");
        assert_eq!(self.store.remove_expired(9).await, Ok(1), "a record that has expired is removed");
        assert_eq!(ask(0).await, expected, "a removal leaves the other records");

        self.apply(&name, keep(2, "", HOUR)).await;
        let mut group: Vec<Key> = ask(9).await.remove(0).group;
        group.sort();
        assert_eq!(group, keys[1..3], "a query lists its whole group");
        assert_eq!(ask(1).await[0].group.len(), 1, "a query keeps to its limit");
    }
}
