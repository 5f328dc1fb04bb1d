//! What an entity's row remembers of the calls that may be sent again, and of the order of the entity's messages.
//!
//! A *receipt* has a call's number and its reply. It is written with the call's turn, so the entity's next owner can answer
//! the call without running it. Each call says which of its caller's earlier calls are over, and their receipts are
//! dropped. So a row holds about one receipt for each call in flight.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::Message;

use crate::{
    message::{CallNumber, protocol::Code},
    time::{from_micros, to_micros},
};

/// How long a receipt outlives its call's deadline. That covers a call's time on a link, which is cut after a few seconds
/// of silence, and the error in two members' estimates of the store's clock.
const MARGIN_MICROS: u64 = Duration::from_secs(60).as_micros() as u64;
/// The most bytes of replies in one row. Past this limit the oldest replies are dropped, and their receipts stay.
const REPLIES_LIMIT: usize = 8 << 20;

/// Times are microseconds since 1970, by the store's clock.
#[derive(PartialEq, Message)]
pub(super) struct Receipts {
    #[prost(message, repeated, tag = "1")]
    callers: Vec<Caller>,
    /// The due time of the last message that the entity has sent with no delay.
    #[prost(fixed64, tag = "2")]
    last_sent: u64,
}

#[derive(PartialEq, Message)]
struct Caller {
    #[prost(fixed64, tag = "1")]
    id: u64,
    /// The calls with lower numbers are over, and are refused.
    #[prost(uint64, tag = "2")]
    lowest: u64,
    /// The latest deadline of all the caller's receipts, including those that have been dropped.
    #[prost(fixed64, tag = "3")]
    deadline: u64,
    #[prost(message, repeated, tag = "4")]
    receipts: Vec<Receipt>,
}

#[derive(PartialEq, Message)]
struct Receipt {
    #[prost(uint32, tag = "1")]
    slot: u32,
    #[prost(uint64, tag = "2")]
    number: u64,
    /// `None` if the handler has put its reply off, or if nobody can be waiting for the reply any more.
    #[prost(message, optional, tag = "3")]
    reply: Option<KeptReply>,
}

/// A response, as it is stored.
#[derive(Clone, PartialEq, Message)]
pub(super) struct KeptReply {
    #[prost(uint32, tag = "1")]
    pub code: u32,
    #[prost(bytes = "bytes", tag = "2")]
    pub body: Bytes,
}

/// The value that is stored for an idempotency key.
#[derive(PartialEq, Message)]
pub(super) struct KeyValue {
    /// The hash of the first call's message.
    #[prost(bytes = "vec", tag = "1")]
    pub message: Vec<u8>,
    /// `None` while the handler has put its reply off.
    #[prost(message, optional, tag = "2")]
    pub reply: Option<KeptReply>,
}

/// What to do with a call.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Run,
    /// The call has run. This is its reply, if that is known.
    Replay(Option<KeptReply>),
    /// The call's caller has given the call up.
    Refuse,
}

impl KeptReply {
    pub fn new(code: Code, body: &[u8]) -> Self {
        Self { code: code as u32, body: Bytes::copy_from_slice(body) }
    }

    pub fn code(&self) -> Code {
        u8::try_from(self.code).map_or(Code::NoReply, Code::from_byte)
    }
}

impl Receipts {
    /// `None` if the bytes are damaged.
    pub fn load(bytes: &[u8]) -> Option<Self> {
        let mut receipts: Self = Self::decode(bytes).ok()?;
        // This activation's ids may be lower than those of the last, so its messages need a later time.
        receipts.last_sent += u64::from(receipts.last_sent > 0);
        Some(receipts)
    }

    pub fn judge(&self, call: &CallNumber) -> Verdict {
        let Some(caller) = self.callers.iter().find(|caller| caller.id == call.caller) else {
            return Verdict::Run;
        };
        match caller.receipts.iter().find(|receipt| receipt.slot == call.slot) {
            Some(receipt) if receipt.number == call.number => Verdict::Replay(receipt.reply.clone()),
            Some(receipt) if receipt.number > call.number => Verdict::Refuse,
            _ if call.number < caller.lowest => Verdict::Refuse,
            _ => Verdict::Run,
        }
    }

    /// The call may be sent again until `deadline`.
    pub fn record(&mut self, call: &CallNumber, reply: Option<KeptReply>, deadline: SystemTime) {
        let caller: &mut Caller = match self.callers.iter().position(|caller| caller.id == call.caller) {
            Some(place) => &mut self.callers[place],
            None => self.callers.push_mut(Caller { id: call.caller, ..Caller::default() }),
        };
        caller.lowest = caller.lowest.max(call.lowest);
        caller.deadline = caller.deadline.max(to_micros(deadline));
        caller.receipts.retain(|receipt| receipt.slot != call.slot && receipt.number >= caller.lowest);
        caller.receipts.push(Receipt { slot: call.slot, number: call.number, reply });
    }

    /// The due time for a message with no delay. It never goes back, because it fixes the order of the messages.
    pub fn next_due(&mut self, now: SystemTime) -> SystemTime {
        self.last_sent = self.last_sent.max(to_micros(now));
        from_micros(self.last_sent)
    }

    /// Drops what is no longer needed, and gives the bytes for the row. With no bytes, the row may be removed.
    pub fn store(&mut self, now: SystemTime) -> Bytes {
        let now: u64 = to_micros(now);
        self.callers.retain(|caller| now < caller.deadline.saturating_add(MARGIN_MICROS));
        if self.last_sent.saturating_add(MARGIN_MICROS) <= now {
            self.last_sent = 0;
        }
        self.callers.sort_by_key(|caller| caller.deadline);
        let mut bytes: usize = 0;
        for caller in self.callers.iter_mut().rev() {
            for receipt in caller.receipts.iter_mut().rev() {
                bytes += receipt.reply.as_ref().map_or(0, |reply| reply.body.len());
                receipt.reply.take_if(|_| bytes > REPLIES_LIMIT || caller.deadline < now);
            }
        }
        self.encode_to_vec().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(number: u64, lowest: u64, slot: u32) -> CallNumber {
        CallNumber { caller: 9, number, lowest, slot }
    }

    fn reply(text: &str) -> Option<KeptReply> {
        Some(KeptReply::new(Code::Done, text.as_bytes()))
    }

    fn second(count: u64) -> SystemTime {
        from_micros(count * 1_000_000)
    }

    #[test]
    fn a_call_is_replayed_until_its_caller_is_done_with_it_and_is_then_refused() {
        let mut receipts = Receipts::default();
        receipts.record(&call(1, 1, 0), None, second(10));
        for number in 2..100 {
            assert_eq!(receipts.judge(&call(number, 1, 1)), Verdict::Run);
            receipts.record(&call(number, 1, 1), reply("later"), second(10));
        }
        assert_eq!(receipts.callers[0].receipts.len(), 2, "a stuck call keeps only its own receipt");
        assert_eq!(receipts.judge(&call(1, 1, 0)), Verdict::Replay(None));
        assert_eq!(receipts.judge(&call(99, 1, 1)), Verdict::Replay(reply("later")));
        assert_eq!(receipts.judge(&call(98, 1, 1)), Verdict::Refuse);
        receipts.record(&call(100, 100, 0), reply("last"), second(10));
        assert_eq!(receipts.judge(&call(99, 1, 1)), Verdict::Refuse);
        assert_eq!(receipts.judge(&CallNumber { caller: 8, ..call(1, 1, 0) }), Verdict::Run);
    }

    #[test]
    fn a_reply_is_kept_until_the_deadline_and_its_receipt_for_a_minute_more() {
        let mut receipts = Receipts::default();
        receipts.record(&call(1, 1, 0), reply("one"), second(10));
        let mut reloaded =
            |time| Receipts::load(&receipts.store(second(time))).unwrap().judge(&call(1, 1, 0));
        assert_eq!(
            [10, 69, 70].map(&mut reloaded),
            [Verdict::Replay(reply("one")), Verdict::Replay(None), Verdict::Run]
        );
    }

    #[test]
    fn a_later_activation_sends_with_a_later_time_even_if_its_clock_is_behind() {
        let mut receipts = Receipts::default();
        assert_eq!([second(5), second(4)].map(|now| receipts.next_due(now)), [second(5); 2]);
        assert!(Receipts::load(&receipts.store(second(5))).unwrap().next_due(second(3)) > second(5));
    }

    #[test]
    fn receipts_and_the_values_of_keys_match_their_version_1_vectors() {
        let mut receipts = Receipts::default();
        receipts.record(&call(3, 2, 1), Some(KeptReply::new(Code::BadReply, b"x")), from_micros(7));
        receipts.next_due(from_micros(5));
        let vector = b"\x0a\x21\x09\x09\0\0\0\0\0\0\0\x10\x02\x19\x07\0\0\0\0\0\0\0\x22\x0b\x08\x01\x10\x03\x1a\x05\x08\x08\x12\x01x\
                       \x11\x05\0\0\0\0\0\0\0";
        assert_eq!(receipts.store(from_micros(6)), &vector[..]);
        assert_eq!(
            KeyValue { message: vec![1], reply: reply("y") }.encode_to_vec(),
            b"\x0a\x01\x01\x12\x03\x12\x01y"
        );
    }
}
