//! Finds the key that a dialer's record names.
//!
//! A newcomer can dial before this member's view shows the newcomer, so a lookup waits for the view. If the view
//! stays behind, a few linked peers are asked what their own views show. Otherwise one member that cannot reach the
//! API server would keep every newcomer out of the cluster.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::{Instant, sleep, timeout},
};

use super::{Link, Links, Service, wire};
use crate::{Topology, codec, provider::TopologyHandle};

/// A healthy watch shows a new record well within this time.
const VIEW_LAG: Duration = Duration::from_millis(500);
/// How many peers are asked after each `VIEW_LAG`. Views lag when the machines are busy, and asking every peer about
/// every newcomer would make them busier.
const ASKED: usize = 3;
/// Ends before the dialer gives up, so that the dialer hears why it is refused.
const LOOKUP: Duration = Duration::from_secs(2);
/// A dialer that is in no view keeps dialling. The watches are renewed for such dialers at most this often.
const REFRESH_REST: Duration = Duration::from_secs(10);
/// How many answers may wait to be read. A lookup that falls further behind skips the oldest.
const ANSWERS: usize = 64;

/// A frame without a key asks for the member's key. A frame with a key is the answer.
#[derive(Clone, Serialize, Deserialize)]
struct KeyFrame {
    member: String,
    key: Option<String>,
}

pub(super) struct KnownKeys {
    topology: TopologyHandle,
    links: Links,
    answers: broadcast::Sender<KeyFrame>,
    next_refresh: Mutex<Instant>,
}

impl KnownKeys {
    pub fn new(topology: TopologyHandle, links: Links) -> Self {
        Self {
            topology,
            links,
            answers: broadcast::Sender::new(ANSWERS),
            next_refresh: Mutex::new(Instant::now()),
        }
    }

    /// The key in the record of the member `id`. `None` if no such record is found in time.
    pub async fn of(&self, id: &str) -> Option<String> {
        let lookup = async {
            tokio::select! {
                biased;
                key = self.in_own_view(id) => key,
                key = self.in_peers_views(id) => key,
                never = self.keep_asking(id) => match never {},
            }
        };
        timeout(LOOKUP, lookup).await.inspect_err(|_| self.refresh_view()).ok()?
    }

    async fn in_own_view(&self, id: &str) -> Option<String> {
        let mut snapshots = self.topology.watch();
        let snapshot = snapshots.wait_for(|snapshot| snapshot.topology.member(id).is_some()).await.ok()?;
        key_in(&snapshot.topology, id)
    }

    async fn keep_asking(&self, id: &str) -> Infallible {
        let question = KeyFrame { member: id.into(), key: None };
        loop {
            sleep(VIEW_LAG).await;
            fastrand::choose_multiple(self.links.all(), ASKED).iter().for_each(|link| question.send(link));
        }
    }

    async fn in_peers_views(&self, id: &str) -> Option<String> {
        let mut answers = self.answers.subscribe();
        loop {
            match answers.recv().await {
                Ok(answer) if answer.member == id => return answer.key,
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    }

    /// The view may be behind because its watch has gone silent.
    fn refresh_view(&self) {
        let now = Instant::now();
        let mut next_refresh = self.next_refresh.lock();
        if *next_refresh <= now {
            *next_refresh = now + REFRESH_REST;
            self.topology.refresh();
        }
    }
}

fn key_in(topology: &Topology, id: &str) -> Option<String> {
    topology.member(id)?.key().map(String::from)
}

impl KeyFrame {
    fn send(&self, link: &Link) {
        link.send(wire::KEY, &[&codec::encode(self).unwrap_or_default()]);
    }
}

impl Service for KnownKeys {
    fn tags(&self) -> &'static [u8] {
        &[wire::KEY]
    }

    /// A member answers only from its own view, and never passes on another member's answer.
    fn receive(&self, link: &Arc<Link>, _: u8, body: Bytes) {
        let Ok(frame) = codec::decode::<KeyFrame>(&body) else { return };
        if frame.key.is_some() {
            // It fails if no lookup is waiting any more.
            let _ = self.answers.send(frame);
        } else if let Some(key) = key_in(&self.topology.current(), &frame.member) {
            KeyFrame { key: Some(key), ..frame }.send(link);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_and_an_answer_match_their_vectors() {
        for (key, vector) in [
            (None, &b"\xbf\x66member\x61a\x63key\xf6\xff"[..]),
            (Some("k".to_owned()), b"\xbf\x66member\x61a\x63key\x61k\xff"),
        ] {
            assert_eq!(codec::decode::<KeyFrame>(vector).unwrap().key, key);
            assert_eq!(codec::encode(&KeyFrame { member: "a".into(), key }).unwrap(), vector);
        }
    }
}
