//! Drives a [`ListWatch`] over the objects of one namespace that have the cluster's label.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{BoxFuture, Fuse},
};
use kube::client::Body;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Api, Object, RetryBudget, Update,
    api::chunk,
    decode::{Lines, Listing, PAGE_SIZE, Page},
    list_watch::{ListWatch, Reply, Request},
    probe::Probed,
};
use crate::{Error, membership::record::LABEL};

/// Reading the body of one page may take this many times the request timeout.
const PAGE_TIMEOUTS: u32 = 2;

pub(crate) struct Watcher<T> {
    api: Arc<Api>,
    selector: String,
    machine: ListWatch<T>,
    refresh: watch::Receiver<u64>,
    /// The value of `refresh` at the last request.
    relists: u64,
    /// The body of the open watch.
    stream: Option<(Body, Lines)>,
    /// The probe under way. It runs beside the watch, so that a slow probe delays no event.
    probe: Fuse<BoxFuture<'static, Result<Probed, Error>>>,
    namespace: Arc<str>,
    may_get: bool,
}

/// From Kubernetes 1.31, the server's cache may answer even a consistent list. A get always goes to etcd.
async fn probe<T: Object>(
    api: &Api,
    namespace: &str,
    name: Option<String>,
    may_get: bool,
) -> Result<Probed, Error> {
    let mut probed: Probed = api.probe::<T>(namespace, name.as_deref(), false).await?;
    if let Some(name) = name.filter(|_| may_get) {
        probed.object = api.get_if_exists::<T>(namespace, &name).await?.map(|object| object.version().into());
    }
    Ok(probed)
}

impl<T: Object + 'static> Watcher<T> {
    /// A send on `refresh` makes the watcher open a new watch at once. If the send has changed the number in
    /// `refresh`, the watcher lists first.
    pub fn new(api: Arc<Api>, namespace: &str, refresh: watch::Receiver<u64>) -> Self {
        let relists = *refresh.borrow();
        let machine = ListWatch::new(namespace, &api.policy, Instant::now());
        let selector = format!("{LABEL}={}", api.cluster);
        let namespace = namespace.into();
        Self {
            selector,
            api,
            machine,
            refresh,
            relists,
            stream: None,
            probe: Fuse::terminated(),
            namespace,
            may_get: false,
        }
    }

    /// Says whether the member has the permission `get`, which makes its probes reach etcd on any server.
    pub fn with_get(self, may_get: bool) -> Self {
        Self { may_get, ..self }
    }

    /// Lists and opens the first watch. Returns the updates up to and including the first `Fresh`.
    pub async fn sync(&mut self, budget: &mut RetryBudget<'_>) -> Result<Vec<Update<T>>, Error> {
        let mut updates: Vec<Update<T>> = Vec::new();
        while !matches!(updates.last(), Some(Update::Fresh(_))) {
            updates.extend(budget.attempt(self.step()).await?);
        }
        Ok(updates)
    }

    /// Makes one consistent list, and opens no watch.
    #[cfg(feature = "cluster")]
    pub async fn list_once(api: Arc<Api>, namespace: &str) -> Result<Vec<T>, Error> {
        let mut watcher = Self::new(api, namespace, watch::Sender::new(0).subscribe());
        loop {
            if let Update::Listed { objects, .. } = watcher.step().await? {
                return Ok(objects);
            }
        }
    }

    /// The next update. A failure is returned as an update too, and the next attempt first waits for the retry delay.
    pub async fn next(&mut self) -> Update<T> {
        self.step().await.unwrap_or_else(|error| {
            self.api.count_retry();
            self.machine.back_off(&error, Instant::now());
            Update::Failed(error)
        })
    }

    async fn step(&mut self) -> Result<Update<T>, Error> {
        loop {
            let relists = *self.refresh.borrow();
            if std::mem::replace(&mut self.relists, relists) != relists {
                self.api.suspect_silence();
                self.machine.relist(Instant::now());
            }
            let request = self.machine.request(Instant::now());
            let reply = self.perform(request).await.unwrap_or_else(Reply::Failed);
            let waited_out = matches!(reply, Reply::Due);
            match self.machine.reply(reply, Instant::now()) {
                Ok(Some(update)) => return Ok(update),
                Ok(None) => {}
                Err(error) => {
                    self.probe = Fuse::terminated();
                    if waited_out {
                        self.api.reconnect();
                    }
                    return Err(error);
                }
            }
        }
    }

    async fn perform(&mut self, request: Request<T>) -> Result<Reply<T>, Error> {
        if !matches!(request, Request::Read { .. } | Request::Probe { .. }) {
            self.stream = None;
        }
        match request {
            Request::Wait(until) => tokio::select! {
                biased;
                () = sleep_until(until) => Ok(Reply::Due),
                probed = &mut self.probe => Ok(Reply::Probed(probed)),
                Ok(()) = self.refresh.changed() => Ok(Reply::Refresh),
            },
            Request::Probe { name } => {
                let api = self.api.clone();
                let namespace = self.namespace.clone();
                let may_get: bool = self.may_get;
                self.probe = async move { probe::<T>(&api, &namespace, name, may_get).await }.boxed().fuse();
                Ok(Reply::Due)
            }
            Request::CacheRevision => {
                Ok(Reply::CacheRevision(self.api.probe::<T>(&self.namespace, None, true).await?.revision))
            }
            Request::List { token, listing } => self.list(token, listing).await,
            Request::Watch { version, seconds } => self.watch(&version, seconds).await,
            Request::Read { until, heed_refresh } => Ok(self.read(until, heed_refresh).await),
        }
    }

    async fn list(&mut self, token: Option<String>, mut listing: Listing<T>) -> Result<Reply<T>, Error> {
        self.probe = Fuse::terminated();
        let call = self.machine.call("list");
        let size = PAGE_SIZE.to_string();
        let mut query = vec![("labelSelector", self.selector.as_str()), ("limit", &size)];
        query.extend(token.as_deref().map(|token| ("continue", token)));
        let (format, mut body) = self.api.open(call, &query).await?;
        let mut page = Page::new(format);
        let read = async {
            while let Some(bytes) = chunk(call, &mut body).await? {
                page.feed(bytes, &mut listing).map_err(|fault| call.failed(fault))?;
            }
            Ok(())
        };
        let limit = self.api.policy.request_timeout * PAGE_TIMEOUTS;
        timeout(limit, read).await.unwrap_or_else(|_| {
            self.api.reconnect();
            Err(call.silent(limit))
        })?;
        let meta = page.finish().map_err(|fault| call.failed(fault))?;
        Ok(Reply::Page(listing, meta))
    }

    async fn watch(&mut self, version: &str, seconds: u64) -> Result<Reply<T>, Error> {
        self.refresh.mark_unchanged();
        let query = [
            ("watch", "true"),
            ("labelSelector", &self.selector),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let (format, body) = self.api.open(self.machine.call("watch"), &query).await?;
        self.stream = Some((body, Lines::new(format)));
        Ok(Reply::Opened { seconds })
    }

    async fn read(&mut self, until: Instant, heed_refresh: bool) -> Reply<T> {
        let Some((body, lines)) = &mut self.stream else { return Reply::Ended { cleanly: false } };
        loop {
            if let Some(line) = lines.next() {
                return Reply::Line(line);
            } else if until <= Instant::now() {
                return Reply::Due;
            }
            tokio::select! {
                biased;
                probed = &mut self.probe => return Reply::Probed(probed),
                bytes = chunk(self.machine.call("watch"), body) => match bytes {
                    Ok(Some(bytes)) => lines.feed(bytes),
                    end => return Reply::Ended { cleanly: end.is_ok() },
                },
                () = sleep_until(until) => {}
                Ok(()) = self.refresh.changed(), if heed_refresh => return Reply::Refresh,
                () = self.api.found_silence.notified(), if heed_refresh => return Reply::Refresh,
            }
        }
    }
}
