//! Lists a collection, then watches it, for ever.
//!
//! `docs/architecture.md` says why this is not `kube::runtime::watcher`.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use kube::client::Body;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Api, Collection, Object, Retry, after,
    api::chunk,
    call::Call,
    decode::{Line, Lines, Listing, PAGE_SIZE, Page},
    retry::Delays,
};
use crate::{Error, text::Escaped};

/// A watch that lasts this long was real progress, and resets the backoff.
const HEALTHY: Duration = Duration::from_secs(1);
/// A resumed watch gets this long to send what was missed, or a 410, before the view counts as fresh.
const CATCH_UP: Duration = Duration::from_millis(250);
/// The body of a page may take this many request timeouts.
const PAGE_TIMEOUTS: u32 = 2;
const MOST_PAGES: usize = 1000;
/// An object without a name may be a member's pod, so such a list is asked for again before it is believed.
const DOUBTED_LISTS: u8 = 2;

pub(crate) enum Update<T> {
    /// Everything there is. The objects in `unreadable` exist, and keep their last known state.
    Listed {
        objects: Vec<T>,
        unreadable: Vec<String>,
    },
    Put(T),
    Removed(T),
    /// All that happened before this instant has been delivered, and the watch is open.
    Fresh(Instant),
    Failed(Error),
}

pub(crate) struct Follower<T> {
    api: Arc<Api>,
    collection: Collection,
    watch_timeout: Duration,
    /// Asks for a new watch at once, to prove that the server can be reached.
    refresh: watch::Receiver<()>,
    delays: Delays,
    /// Where to resume. `None` calls for a list.
    version: Option<String>,
    watch: Option<Watch>,
    just_listed: bool,
    doubts: u8,
    attempted: Instant,
    not_before: Instant,
    progressed: Instant,
    object: PhantomData<fn() -> T>,
}

struct Watch {
    body: Body,
    lines: Lines,
    opened: Instant,
    silent_at: Instant,
    fresh_at: Option<Instant>,
    /// Set once a line was lost. Only a list can tell what it said.
    relist_at: Option<Instant>,
}

impl<T: Object> Follower<T> {
    pub fn new(
        api: Arc<Api>,
        collection: Collection,
        retry: &Retry,
        watch_timeout: Duration,
        refresh: watch::Receiver<()>,
    ) -> Self {
        let now = Instant::now();
        Self {
            api,
            collection,
            watch_timeout,
            refresh,
            delays: retry.delays(),
            version: None,
            watch: None,
            just_listed: false,
            doubts: 0,
            attempted: now,
            not_before: now,
            progressed: now,
            object: PhantomData,
        }
    }

    /// The next update. A failure is one too, and the next attempt waits out its delay.
    pub async fn next(&mut self) -> Update<T> {
        self.step().await.unwrap_or_else(|error| {
            self.api.count_retry();
            self.not_before = self.delays.after_failure(self.attempted, &error);
            Update::Failed(error)
        })
    }

    /// The next update, leaving the delay after a failure to the caller.
    pub async fn step(&mut self) -> Result<Update<T>, Error> {
        loop {
            let update = match self.watch.take() {
                Some(watch) => self.read(watch).await?,
                None => self.connect().await?,
            };
            if let Some(update) = update {
                return Ok(update);
            }
        }
    }

    async fn connect(&mut self) -> Result<Option<Update<T>>, Error> {
        if self.not_before > Instant::now() {
            tokio::select! {
                biased;
                () = sleep_until(self.not_before) => {}
                Ok(()) = self.refresh.changed() => {}
            }
        }
        self.refresh.mark_unchanged();
        self.attempted = Instant::now();
        let outcome = match self.version.clone() {
            Some(version) => self.open_watch(&version).await.map(|()| None),
            None => self.list().await.map(Some),
        };
        match outcome.as_ref().map_err(Error::status) {
            // A version or a continue token has expired. That is routine, and no outage.
            Err(Some(410)) if self.version.take().is_some() => Ok(self.pause()),
            // These can mean a version that the server has never had, as after a restore of etcd.
            Err(Some(400 | 504)) => {
                self.version = None;
                outcome
            }
            _ => outcome,
        }
    }

    async fn list(&mut self) -> Result<Update<T>, Error> {
        let Collection { namespace, selector } = &self.collection;
        let call = Call::new::<T>("list", namespace, None);
        let (mut listing, mut token, size) = (Listing::default(), None::<String>, PAGE_SIZE.to_string());
        for _ in 0..MOST_PAGES {
            let mut query = vec![("labelSelector", selector.as_str()), ("limit", &size)];
            query.extend(token.as_deref().map(|token| ("continue", token)));
            let (mut body, mut page) = (self.api.open(call, &query).await?, Page::default());
            let read = async {
                while let Some(bytes) = chunk(call, &mut body).await? {
                    page.feed(&bytes, &mut listing).map_err(|fault| call.failed(fault))?;
                }
                Ok(())
            };
            let patience = self.api.timeout * PAGE_TIMEOUTS;
            timeout(patience, read).await.unwrap_or_else(|_| Err(self.api.gone_silent(call, patience)))?;
            let meta = page.finish(&mut listing).map_err(|fault| call.failed(fault))?;
            token = meta.next.filter(|token| !token.is_empty());
            if token.is_some() {
                continue;
            }
            let Listing { objects, unreadable, nameless, fault } = listing;
            if let Some(fault) = fault {
                if nameless > 0 && self.doubts < DOUBTED_LISTS {
                    self.doubts += 1;
                    return Err(call.failed(format_args!("an object is unreadable: {fault}")));
                }
                let (count, fault) = (unreadable.len() + nameless, Escaped(&fault));
                tracing::warn!(%call, count, %fault, "skipping unreadable objects");
            }
            (self.version, self.just_listed, self.doubts) = (Some(meta.resource_version), true, 0);
            self.progressed = Instant::now();
            return Ok(Update::Listed { objects, unreadable });
        }
        Err(call.failed(format_args!("the list has more than {MOST_PAGES} pages")))
    }

    /// A quiet watch sends nothing, so the server is asked to end it in time. One that outlasts
    /// that has gone silent.
    async fn open_watch(&mut self, version: &str) -> Result<(), Error> {
        let seconds = self.watch_timeout.mul_f64(0.7 + 0.15 * fastrand::f64()).as_secs().max(1);
        let query = [
            ("watch", "true"),
            ("labelSelector", &self.collection.selector),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let catch_up = if std::mem::take(&mut self.just_listed) { Duration::ZERO } else { CATCH_UP };
        let body = self.api.open(Call::new::<T>("watch", &self.collection.namespace, None), &query).await?;
        self.watch = Some(Watch {
            body,
            lines: Lines::default(),
            opened: Instant::now(),
            silent_at: after(Duration::from_secs(seconds) + self.watch_timeout / 8),
            fresh_at: Some(after(catch_up)),
            relist_at: None,
        });
        Ok(())
    }

    async fn read(&mut self, mut watch: Watch) -> Result<Option<Update<T>>, Error> {
        let update = loop {
            let call = Call::new::<T>("watch", &self.collection.namespace, None);
            let Some(line) = watch.lines.next::<T>() else {
                let due = [watch.fresh_at, watch.relist_at]
                    .into_iter()
                    .flatten()
                    .fold(watch.silent_at, Instant::min);
                if due <= Instant::now() {
                    if watch.fresh_at.take_if(|at| *at == due).is_some() {
                        break Update::Fresh(self.attempted);
                    }
                    let silent =
                        (due == watch.silent_at).then(|| self.api.gone_silent(call, watch.opened.elapsed()));
                    self.close(&watch);
                    return silent.map_or(Ok(None), Err);
                }
                tokio::select! {
                    biased;
                    bytes = chunk(call, &mut watch.body) => match bytes {
                        Ok(Some(bytes)) => watch.lines.feed(bytes),
                        end => return Ok(self.ended(&watch, end.is_ok())),
                    },
                    () = sleep_until(due) => {}
                    Ok(()) = self.refresh.changed(), if watch.fresh_at.is_none() => {
                        self.close(&watch);
                        return Ok(None);
                    }
                }
                continue;
            };
            match line {
                Line::Put(object) => break Update::Put(self.advance(object)),
                Line::Removed(object) => break Update::Removed(self.advance(object)),
                Line::Bookmark(version) => self.version = Some(version),
                Line::Error(code, message) => {
                    let error = call.rejected(code, message.as_bytes(), None);
                    self.close(&watch);
                    self.version = None;
                    return if code == 410 { Ok(self.pause()) } else { Err(error) };
                }
                Line::Unreadable(fault) if watch.relist_at.is_none() => {
                    tracing::warn!(%call, fault = %Escaped(&fault), "an event is unreadable; listing again");
                    watch.relist_at = Some(after(self.delays.next()));
                }
                Line::Unreadable(_) => {}
            }
        };
        self.watch = Some(watch);
        Ok(Some(update))
    }

    fn advance(&mut self, object: T) -> T {
        object.version().clone_into(self.version.get_or_insert_default());
        self.progressed = Instant::now();
        object
    }

    /// Settles what a watch that is over has earned. Returns whether it was healthy.
    fn close(&mut self, watch: &Watch) -> bool {
        let healthy = watch.opened.elapsed() >= HEALTHY && watch.relist_at.is_none();
        if healthy {
            self.delays.reset();
            self.progressed = Instant::now();
        }
        // Watches that all end at once may be hiding changes, which a list will show.
        if watch.relist_at.is_some() || self.progressed.elapsed() > self.watch_timeout {
            self.version = None;
        }
        healthy
    }

    /// The server or the network ended the watch. That is an outage only if the next one fails.
    fn ended(&mut self, watch: &Watch, cleanly: bool) -> Option<Update<T>> {
        if self.progressed > watch.opened && watch.relist_at.is_none() {
            self.delays.reset();
        }
        if !(self.close(watch) && cleanly) {
            self.pause();
        }
        watch.fresh_at.filter(|_| cleanly).map(|_| Update::Fresh(self.attempted))
    }

    fn pause(&mut self) -> Option<Update<T>> {
        self.not_before = after(self.delays.next());
        None
    }
}
