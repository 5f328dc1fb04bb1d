//! The frames of topics. `docs/record.md` describes the format.

use bytes::{Buf, BufMut};

use crate::mesh::{
    Link, fields,
    wire::{self, put_text, take_text},
};

pub(super) const NAME_LIMIT: usize = 1024;
/// How many topics one member may subscribe to.
pub(super) const TOPIC_LIMIT: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Subscribe = 0,
    Unsubscribe = 1,
    /// The sender has named all of its topics on this link.
    Listed = 2,
    /// Carries a message. Without a message, the frame only gives the count so far, which also confirms a
    /// subscription.
    Publish = 3,
    /// Like `Publish` without a message, from a sender that may have published before it heard of the subscription.
    Since = 4,
}

#[derive(Debug, PartialEq)]
pub(super) struct Frame<'a> {
    pub verb: Verb,
    /// Distinguishes a member's subscription from its earlier subscriptions to the same topic.
    pub subscription: u64,
    /// How many messages the sender has published for the subscription, including this message.
    pub count: u64,
    pub topic: &'a str,
    pub message: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn new(verb: Verb, subscription: u64, topic: &'a str) -> Self {
        Self { verb, subscription, count: 0, topic, message: &[] }
    }

    fn head(&self) -> Vec<u8> {
        let mut bytes: Vec<u8> = Vec::with_capacity(22 + self.topic.len());
        bytes.put_u8(self.verb as u8);
        bytes.put_u64(self.subscription);
        bytes.put_u64(self.count);
        put_text(&mut bytes, self.topic);
        bytes.put_u8(fields::END);
        bytes
    }

    pub fn send(&self, link: &Link) {
        let send =
            if matches!(self.verb, Verb::Publish | Verb::Since) { Link::stream } else { Link::send_in_turn };
        send(link, wire::TOPIC, &[&self.head(), self.message]);
    }

    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let verbs = [Verb::Subscribe, Verb::Unsubscribe, Verb::Listed, Verb::Publish, Verb::Since];
        let verb = *verbs.get(usize::from(bytes.try_get_u8().ok()?))?;
        let subscription = bytes.try_get_u64().ok()?;
        let count = bytes.try_get_u64().ok()?;
        let topic = take_text(&mut bytes).filter(|topic| topic.len() <= NAME_LIMIT)?;
        fields::skip_all(&mut bytes).ok()?;
        Some(Self { verb, subscription, count, topic, message: bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_match_their_vector() {
        const HEAD: &[u8] = b"\x03\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x09\0\0\0\x04news\0";
        let frame = Frame { count: 9, message: b"\xc0", ..Frame::new(Verb::Publish, 7, "news") };
        assert_eq!(frame.head(), HEAD);
        assert_eq!(Frame::decode(&[HEAD, b"\xc0"].concat()), Some(frame));
        assert!((0..HEAD.len()).all(|cut| Frame::decode(&HEAD[..cut]).is_none()));
        let verb = |byte: u8| Frame::decode(&[&[byte], &HEAD[1..]].concat()).map(|frame| frame.verb);
        assert_eq!(
            [0, 1, 2, 4, 5].map(verb),
            [Some(Verb::Subscribe), Some(Verb::Unsubscribe), Some(Verb::Listed), Some(Verb::Since), None]
        );
    }
}
