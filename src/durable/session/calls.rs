//! Recognizes a call that the actor has had before, by its number or by its idempotency key.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::{Occasion, Session, Waiter};
use crate::{
    durable::receipts::{KeptReply, KeyValue, Receipts, Verdict},
    message::{CallKey, Gate, Metadata, Once, RESEND_WINDOW, ReplyTo, protocol::Code},
    store::{Effects, Key, KeyAnswer, KeyQuery, KeyRecord},
    time::{LONGEST, after},
};

/// A call whose turn has begun.
pub(in crate::durable) struct RunningCall {
    once: Once,
    /// For how long the call may still be sent again.
    time_left: Duration,
}

impl Session {
    /// What the turn for this message is for. `None` if the message needs no turn, and has been dealt with.
    pub async fn admit(self: &Arc<Self>, metadata: Option<&mut Metadata>) -> Option<Occasion> {
        let Some(metadata) = metadata else { return Some(Occasion::Plain) };
        let Some(reply_to) = &metadata.reply_to else { return self.admit_cast(metadata).await };
        // An actor can put a request aside and send it to itself later. Its call then has had its turn.
        let Some(once) = reply_to.once.as_deref().copied().filter(|_| reply_to.gate.is_none()) else {
            return Some(Occasion::Plain);
        };
        let deadline: Instant = reply_to.deadline.unwrap_or_else(|| after(LONGEST));
        let verdict: Verdict =
            once.number.map_or(Verdict::Run, |number| self.state.lock().receipts.judge(&number));
        let answer: Option<KeptReply> = match (verdict, once.key) {
            (Verdict::Replay(reply), _) => Some(reply.unwrap_or_else(unanswered)),
            (Verdict::Refuse, _) => Some(withdrawn()),
            (Verdict::Run, Some(key)) => Box::pin(timeout_at(deadline, self.earlier_reply(key)))
                .await
                .unwrap_or_else(|_| Some(withdrawn())),
            (Verdict::Run, None) => None,
        };
        // After its deadline, a call that was sent again may have outlived its receipt.
        let Some(answer) =
            answer.or_else(|| metadata.reply_to.as_ref().filter(|it| it.is_abandoned()).map(|_| withdrawn()))
        else {
            metadata.reply_to.as_mut()?.gate = Some(self.clone());
            let time_left: Duration = deadline.duration_since(Instant::now()).min(RESEND_WINDOW);
            return Some(Occasion::Call(RunningCall { once, time_left }));
        };
        let mut reply_to: ReplyTo = metadata.reply_to.take()?;
        reply_to.once.iter_mut().for_each(|once| once.key = None);
        self.clone().pass(reply_to, answer.code(), answer.body.into());
        None
    }

    /// The response to a call whose key has been used. `None` if the key is new.
    pub(super) async fn earlier_reply(&self, CallKey { key, message }: CallKey) -> Option<KeptReply> {
        let unconfirmed: Option<Bytes> = {
            let state = self.state.lock();
            let mut records = state.pipeline.effects().flat_map(|effects| &effects.keys);
            records.find(|record| record.key == Key(key)).map(|record| record.value.clone())
        };
        let value: Bytes = match unconfirmed {
            Some(value) => value,
            None => {
                let query: KeyQuery = self.state.lock().known_keys.query(Key(key))?;
                let KeyAnswer { value, group } = self.storage.keys.ask(query).await;
                self.state.lock().known_keys.learn(query, &group);
                value?
            }
        };
        Some(match KeyValue::decode(value) {
            Ok(earlier) if earlier.message == message => earlier.reply.unwrap_or_else(unanswered),
            Ok(_) => KeptReply::new(Code::KeyReused, &[]),
            Err(_) => KeptReply::new(Code::NoReply, b"has had this idempotency key, whose record is damaged"),
        })
    }

    /// Adds a record for each reply to a call with a key. The key of the turn's own message is kept even without a reply.
    pub(super) fn keep_keyed_replies(&self, occasion: &Occasion, replies: &[Waiter], effects: &mut Effects) {
        let mut keep = |CallKey { key, message }: CallKey, reply: Option<KeptReply>| {
            if effects.keys.iter().all(|record| record.key != Key(key)) {
                let value: Bytes = KeyValue { message: message.into(), reply }.encode_to_vec().into();
                effects.keys.push(KeyRecord { key: Key(key), value, lifetime: self.key_lifetime });
            }
        };
        for (once, code, body) in replies.iter().filter_map(Waiter::reply) {
            once.key.inspect(|key| keep(*key, Some(KeptReply::new(code, body))));
        }
        let running: Option<CallKey> = match occasion {
            Occasion::Plain => None,
            Occasion::Call(call) => call.once.key,
            Occasion::Stored(ticket) => ticket.key,
        };
        running.inspect(|key| keep(*key, None));
    }
}

impl RunningCall {
    /// A call that has changed nothing needs no receipt, because it can run again. A call that is not answered yet may
    /// change something in a later turn.
    pub(super) fn record(
        &self,
        receipts: &mut Receipts,
        replies: &[Waiter],
        has_change: bool,
        now: SystemTime,
    ) {
        let Some(number) = self.once.number else { return };
        let reply = replies.iter().filter_map(Waiter::reply).find(|(once, ..)| once.number == Some(number));
        if has_change || reply.is_none() {
            receipts.record(
                &number,
                reply.map(|(_, code, body)| KeptReply::new(code, body)),
                now + self.time_left,
            );
        }
    }
}

impl Waiter {
    fn reply(&self) -> Option<(&Once, Code, &[u8])> {
        let Self::Reply(reply_to, code, body) = self else { return None };
        Some((reply_to.once.as_deref()?, *code, body))
    }
}

fn unanswered() -> KeptReply {
    KeptReply::new(Code::NoReply, b"has had this call before, and no reply to that call is stored")
}

fn withdrawn() -> KeptReply {
    KeptReply::new(Code::Withdrawn, &[])
}
