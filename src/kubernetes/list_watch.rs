//! A state machine that decides when to list, when to watch and when to wait. It does no I/O and reads no clock.
//!
//! The driver in `watcher.rs` asks for a [`Request`], carries the request out, and hands back the [`Reply`].
//! `docs/architecture.md` says why this is not `kube::runtime::watcher`.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Object, Policy,
    call::Call,
    decode::{Line, ListMeta, Listing},
    probe::{Probed, Probes, Verdict},
    retry::Delays,
};
use crate::{Error, text::Escaped};

/// A watch that lasts this long resets the backoff.
const HEALTHY: Duration = Duration::from_secs(1);
/// How long a resumed watch gets to send the missed events, or a 410, before the view counts as fresh.
const CATCH_UP: Duration = Duration::from_millis(250);
const MOST_PAGES: usize = 1000;
/// How many times a list is repeated when an object in the list has no readable name. That object may be a member's
/// pod.
const NAMELESS_RETRIES: u8 = 2;

#[derive(Debug, PartialEq)]
pub(crate) enum Update<T> {
    /// The result of a full list. The objects named in `unreadable` exist, and keep their last known state.
    Listed {
        objects: Vec<T>,
        unreadable: Vec<String>,
        version: String,
    },
    Put(T),
    Removed(T),
    /// All that happened before this instant has been delivered, and the watch is open.
    Fresh(Instant),
    Failed(Error),
}

pub(super) enum Request<T> {
    /// Wait until this instant, or until a refresh is asked for.
    Wait(Instant),
    /// Add one page to `listing`.
    List { token: Option<String>, listing: Listing<T> },
    /// Open a watch that the server ends after `seconds`.
    Watch { version: String, seconds: u64 },
    /// Start a probe (see `probe.rs`), and do not wait for it. The result is the reply to a later `Wait` or `Read`.
    Probe { name: Option<String> },
    /// Ask for the revision of the server's cache.
    CacheRevision,
    /// Read one event from the open watch, but wait no longer than `until`.
    Read { until: Instant, heed_refresh: bool },
}

pub(super) enum Reply<T> {
    /// The instant of a `Wait` or a `Read` has come.
    Due,
    /// Another part of the member wants a new watch now, as proof that the server can be reached.
    Refresh,
    Page(Listing<T>, ListMeta),
    Opened {
        seconds: u64,
    },
    Line(Line<T>),
    Ended {
        cleanly: bool,
    },
    Probed(Result<Probed, Error>),
    CacheRevision(String),
    /// A request other than a probe has failed.
    Failed(Error),
}

/// What a reply leads to. After an error, the caller chooses the delay.
type Outcome<T> = Result<Option<Update<T>>, Error>;

pub(super) struct ListWatch<T> {
    namespace: String,
    watch_timeout: Duration,
    delays: Delays,
    probes: Probes,
    cache: Cache,
    /// A probe has contradicted the view, and no probe has confirmed the view since. A list is then no proof, because the
    /// list may come from the same cache as the watch.
    is_contradicted: bool,
    /// Spaces out the refreshes that cut a retry delay short. The instant is the earliest time to which the next
    /// refresh may move an attempt.
    hurries: (Delays, Instant),
    /// The resource version from which the next watch resumes. `None` means that a list has to come first.
    version: Option<String>,
    /// The continue token of a list that is under way, and its objects so far.
    partial: Option<(String, Listing<T>)>,
    pages: usize,
    watch: Option<Watch>,
    just_listed: bool,
    nameless_retries: u8,
    /// When the present list or watch was asked for.
    attempted: Instant,
    not_before: Instant,
    progressed: Instant,
}

/// Whether the API server's cache can be trusted. A server that was not restarted after a restore of etcd keeps its
/// old cache, and would replay the changes that the restore undid.
#[derive(Clone, Copy, PartialEq)]
enum Cache {
    Trusted,
    /// The cache may be ahead of etcd, so its revision is fetched before the next list.
    Suspect,
    /// The cache's revision just before the list that is under way.
    At(u64),
    /// The cache's revision is above the revision of etcd.
    Ahead,
}

struct Watch {
    opened: Instant,
    silent_at: Instant,
    fresh_at: Option<Instant>,
    /// When to list again. Set once an event was unreadable, because only a list can tell what that event said.
    relist_at: Option<Instant>,
}

impl Watch {
    fn due(&self) -> Instant {
        [self.fresh_at, self.relist_at].into_iter().flatten().fold(self.silent_at, Instant::min)
    }
}

impl<T: Object> ListWatch<T> {
    pub fn new(namespace: &str, policy: &Policy, now: Instant) -> Self {
        Self {
            namespace: namespace.into(),
            watch_timeout: policy.watch_timeout,
            delays: policy.retry.delays(),
            probes: Probes::new(policy, now),
            cache: Cache::Trusted,
            is_contradicted: false,
            hurries: (policy.retry.delays(), now),
            version: None,
            partial: None,
            pages: 0,
            watch: None,
            just_listed: false,
            nameless_retries: 0,
            attempted: now,
            not_before: now,
            progressed: now,
        }
    }

    pub fn call(&self, verb: &'static str) -> Call<'_> {
        Call::new::<T>(verb, &self.namespace, None)
    }

    pub fn request(&mut self, now: Instant) -> Request<T> {
        if let Some(watch) = &self.watch {
            if self.probes.due().is_some_and(|due| due <= now) {
                return Request::Probe { name: self.probes.send(self.version.as_deref(), now) };
            }
            let until = self.probes.due().into_iter().fold(watch.due(), Instant::min);
            return Request::Read { until, heed_refresh: watch.fresh_at.is_none() };
        } else if let Some((token, listing)) = self.partial.take() {
            return Request::List { token: Some(token), listing };
        } else if self.not_before > now {
            return Request::Wait(self.not_before);
        } else if self.cache == Cache::Ahead {
            return Request::Wait(now);
        } else if self.cache == Cache::Suspect {
            self.attempted = now;
            return Request::CacheRevision;
        }
        self.attempted = now;
        self.pages = 0;
        let Some(version) = self.version.clone() else {
            return Request::List { token: None, listing: Listing::default() };
        };
        // A watch sends nothing while nothing changes, so we ask the server to end the watch after `seconds`. If the
        // watch does not end, the connection has gone silent.
        let seconds = self.watch_timeout.mul_f64(0.7 + 0.15 * fastrand::f64()).as_secs().max(1);
        Request::Watch { version, seconds }
    }

    pub fn reply(&mut self, reply: Reply<T>, now: Instant) -> Outcome<T> {
        let was_probe = matches!(reply, Reply::Probed(_));
        self.take(reply, now).inspect_err(|error| {
            self.probes.failed(error, was_probe, now);
            if self.cache != Cache::Trusted {
                self.cache = Cache::Suspect;
            }
        })
    }

    fn take(&mut self, reply: Reply<T>, now: Instant) -> Outcome<T> {
        match reply {
            Reply::Due => return self.due(now),
            Reply::Page(listing, meta) => return self.page(listing, meta, now),
            Reply::Line(line) => return self.line(line, now),
            Reply::Ended { cleanly } => return Ok(self.ended(cleanly, now)),
            Reply::Probed(probed) => return self.probed(&probed?, now),
            Reply::CacheRevision(revision) => self.cache = Cache::At(revision.parse().unwrap_or(0)),
            Reply::Failed(error) => self.failed(error, now)?,
            Reply::Opened { seconds } => self.opened(seconds, now),
            Reply::Refresh => self.hurry(now),
        }
        Ok(None)
    }

    /// Gives up the watch, and lists at the next request.
    pub fn relist(&mut self, now: Instant) {
        self.hurry(now);
        self.version = None;
    }

    /// Gives up the watch, and cuts a retry delay short, because a peer may have shown that the server is back. The
    /// more often this happens, the longer the wait before it has that effect again.
    fn hurry(&mut self, now: Instant) {
        self.close(now);
        let (delays, next) = &mut self.hurries;
        if self.not_before > now.max(*next) {
            self.not_before = now.max(*next);
            *next = self.not_before + delays.next();
        }
    }

    /// Delays the next attempt after an error. A failed probe leaves the watch open, and has its own delays.
    pub fn back_off(&mut self, error: &Error, now: Instant) {
        if self.watch.is_none() {
            self.not_before = self.delays.after_failure(self.attempted, error, now);
        }
    }

    fn probed(&mut self, probed: &Probed, now: Instant) -> Outcome<T> {
        let had_doubt = self.probes.has_doubt();
        let Some(verdict) = self.probes.answered(probed, now) else { return Ok(None) };
        match verdict {
            Verdict::Current => {
                self.is_contradicted = false;
                let has_caught_up = self.watch.as_ref().is_some_and(|watch| watch.fresh_at.is_none());
                return Ok(self.fresh().filter(|_| had_doubt && has_caught_up));
            }
            Verdict::Undecided => return Ok(None),
            Verdict::Unknown | Verdict::WentBack => {}
        }
        self.close(now);
        self.version = None;
        if matches!(verdict, Verdict::WentBack) {
            self.cache = Cache::Suspect;
            if std::mem::replace(&mut self.is_contradicted, true) {
                return Err(self.call("watch").cache_is_ahead());
            }
            tracing::warn!(call = %self.call("watch"), "the API server has gone back in time, or its watch is behind; listing again");
        }
        Ok(None)
    }

    fn fresh(&mut self) -> Option<Update<T>> {
        (!self.probes.has_doubt()).then(|| {
            self.hurries.0.reset();
            Update::Fresh(self.attempted)
        })
    }

    fn failed(&mut self, error: Error, now: Instant) -> Result<(), Error> {
        match error.status() {
            // The version has expired. That is routine, and no outage.
            Some(410) if self.version.take().is_some() => {
                self.pause(now);
                return Ok(());
            }
            // These statuses can mean that the server has never had our version, as after a restore of etcd.
            Some(400 | 504) => self.version = None,
            _ => {}
        }
        Err(error)
    }

    fn page(&mut self, listing: Listing<T>, meta: ListMeta, now: Instant) -> Outcome<T> {
        self.pages += 1;
        if let Some(token) = meta.next.filter(|token| !token.is_empty()) {
            if self.pages == MOST_PAGES {
                return Err(self
                    .call("list")
                    .failed(format_args!("the list has more than {MOST_PAGES} pages")));
            }
            self.partial = Some((token, listing));
            return Ok(None);
        }
        let Listing { objects, unreadable, nameless, fault } = listing;
        if let Some(fault) = fault {
            if nameless > 0 && self.nameless_retries < NAMELESS_RETRIES {
                self.nameless_retries += 1;
                return Err(self.call("list").failed(format_args!("an object is unreadable: {fault}")));
            }
            let call = self.call("list");
            let count = unreadable.len() + nameless;
            let fault = Escaped(&fault);
            tracing::warn!(%call, count, %fault, "skipping unreadable objects");
        }
        self.version = Some(meta.resource_version.clone());
        self.just_listed = true;
        self.nameless_retries = 0;
        self.progressed = now;
        self.probes.confirm(self.attempted);
        if self.is_contradicted {
            self.probes.doubt_list(now);
        }
        self.probes.set_newest(objects.iter().max_by_key(|object| object.version().parse::<u64>().ok()));
        if let Cache::At(cached) = self.cache {
            let is_ahead = meta.resource_version.parse().is_ok_and(|stored: u64| cached > stored);
            self.cache = if is_ahead { Cache::Ahead } else { Cache::Trusted };
        }
        Ok(Some(Update::Listed { objects, unreadable, version: meta.resource_version }))
    }

    fn opened(&mut self, seconds: u64, now: Instant) {
        let catch_up = if std::mem::take(&mut self.just_listed) { Duration::ZERO } else { CATCH_UP };
        self.watch = Some(Watch {
            opened: now,
            silent_at: now + Duration::from_secs(seconds) + self.watch_timeout / 8,
            fresh_at: Some(now + catch_up),
            relist_at: None,
        });
    }

    fn due(&mut self, now: Instant) -> Outcome<T> {
        if self.cache == Cache::Ahead {
            self.version = None;
            return Err(self.call("watch").cache_is_ahead());
        }
        let Some(watch) = self.watch.as_mut().filter(|watch| watch.due() <= now) else { return Ok(None) };
        let due = watch.due();
        if watch.fresh_at.take_if(|at| *at == due).is_some() {
            return Ok(self.fresh());
        }
        let silence = (due == watch.silent_at).then(|| now - watch.opened);
        self.close(now);
        silence.map_or(Ok(None), |waited| Err(self.call("watch").silent(waited)))
    }

    fn line(&mut self, line: Line<T>, now: Instant) -> Outcome<T> {
        match line {
            Line::Put(object) => {
                self.probes.set_newest(Some(&object));
                return Ok(Some(Update::Put(self.advance(object, now))));
            }
            Line::Removed(object) => {
                self.probes.removed(object.name());
                return Ok(Some(Update::Removed(self.advance(object, now))));
            }
            Line::Bookmark(version) => self.version = Some(version),
            Line::Error(code, message) => {
                self.close(now);
                self.version = None;
                if code != 410 {
                    return Err(self.call("watch").rejected(code, message.as_bytes(), None));
                }
                self.pause(now);
            }
            Line::Unreadable(fault) => {
                if let Some(watch) = self.watch.as_mut().filter(|watch| watch.relist_at.is_none()) {
                    watch.relist_at = Some(now + self.delays.next());
                    let call = self.call("watch");
                    let fault = Escaped(&fault);
                    tracing::warn!(%call, %fault, "an event is unreadable; listing again");
                }
            }
        }
        Ok(None)
    }

    fn advance(&mut self, object: T, now: Instant) -> T {
        object.version().clone_into(self.version.get_or_insert_default());
        self.progressed = now;
        object
    }

    /// Handles the end of a watch by the server or the network. That counts as an outage only if the next watch
    /// fails.
    fn ended(&mut self, cleanly: bool, now: Instant) -> Option<Update<T>> {
        let watch = self.watch.as_ref()?;
        let owes_fresh = cleanly && watch.fresh_at.is_some();
        if self.progressed > watch.opened && watch.relist_at.is_none() {
            self.delays.reset();
        }
        if !(self.close(now) && cleanly) {
            self.pause(now);
        }
        self.fresh().filter(|_| owes_fresh)
    }

    /// Forgets the watch, and decides whether a list has to follow. Returns whether the watch was healthy.
    fn close(&mut self, now: Instant) -> bool {
        let Some(watch) = self.watch.take() else { return false };
        let healthy = now - watch.opened >= HEALTHY && watch.relist_at.is_none();
        if healthy {
            self.delays.reset();
            self.progressed = now;
        }
        // If every watch ends as soon as it opens, changes may be missed. A list will show those changes.
        if watch.relist_at.is_some() || now - self.progressed > self.watch_timeout {
            self.version = None;
        }
        healthy
    }

    fn pause(&mut self, now: Instant) {
        self.not_before = now + self.delays.next();
    }
}

#[cfg(test)]
mod tests;
