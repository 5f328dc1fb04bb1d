//! A request and its `Reply` carry a [`Tracking`], which tells the mailbox when they are opened, answered or dropped.

use std::sync::Arc;

use super::{Envelope, Headers, Metadata, ReplyTo};

/// The mailbox that has delivered a request.
pub(crate) trait Tracker: Send + Sync {
    /// The request is being opened.
    fn opened(&self, progress: &mut Progress, metadata: Box<Metadata>, headers: &Headers);

    /// The request is being dropped unopened.
    fn returned(&self, progress: &Progress, envelope: Envelope);

    /// The actor has replied with this many bytes, or has dropped what was left of the request.
    fn finished(&self, progress: &mut Progress, reply_length: Option<usize>);
}

/// How far the actor has got with one request.
pub(crate) struct Progress {
    /// The number of the turn in which the request was delivered.
    pub turn: u64,
    /// The call is not answered yet, or the cast is not opened yet.
    pub is_owed: bool,
    /// The request counts among the actor's open requests.
    pub is_open: bool,
    /// The reply's type is `()`, so a handler that succeeds has answered.
    pub has_unit_reply: bool,
    /// Set from the opening of a call until its reply.
    pub reply_to: Option<ReplyTo>,
}

pub(crate) struct Tracking {
    tracker: Arc<dyn Tracker>,
    pub progress: Progress,
}

impl Tracking {
    pub fn new(tracker: Arc<dyn Tracker>, turn: u64) -> Self {
        let progress =
            Progress { turn, is_owed: true, is_open: false, has_unit_reply: false, reply_to: None };
        Self { tracker, progress }
    }

    pub(super) fn open(&mut self, mut metadata: Box<Metadata>, headers: &Headers) {
        self.progress.reply_to = metadata.reply_to.take();
        self.tracker.opened(&mut self.progress, metadata, headers);
    }

    pub(super) fn give_back(self, envelope: Envelope) {
        self.tracker.returned(&self.progress, envelope);
    }

    pub(super) fn replied(mut self, length: usize) {
        self.tracker.finished(&mut self.progress, Some(length));
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        if self.progress.is_owed || self.progress.is_open {
            self.tracker.finished(&mut self.progress, None);
        }
    }
}
