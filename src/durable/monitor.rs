//! Scans the store about once a second, and reads the store's header with each scan. That admits this member, keeps its
//! cluster's tenure alive, shows whether the store has gone back in time, and finds the messages that are due.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use futures::future::join;
use tokio::{
    sync::{Mutex, OwnedMutexGuard, watch},
    task::yield_now,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    ClusterName, Courier, Storage,
    admission::{Admission, Decision, Header},
    load::Load,
    pipeline::{Finding, Position},
    scanner::{Scanner, Share},
    upkeep,
};
use crate::{
    Member, Status, Topology,
    kubernetes::Api,
    membership::{Aside, Pod, StoreMark},
    message::{Notice, OUTBOX},
    provider::{Registrar, TopologyHandle},
    runtime::Supervisor,
    store::{Name, NewState, Row, Scan, Scanned, StoreError, Write},
    time::after,
};

/// How long a page of a sweep waits for its receivers to start.
const PAGE_WAIT: Duration = Duration::from_millis(500);
/// The time between attempts while this member is not admitted, or the store is out.
const HURRIED: Duration = Duration::from_millis(250);
/// The deadline of a request. Opening the store may have to create its tables.
const DEADLINE: Duration = Duration::from_secs(2);
const LONG_DEADLINE: Duration = Duration::from_secs(10);
/// How often to look for lost writes while nothing hints at them.
const AUDIT_PERIOD: Duration = Duration::from_secs(10);
/// The record's explanation changes at most once in this time.
const EXPLANATION_REST: Duration = Duration::from_secs(5);

/// What the monitor is connected to.
pub(crate) struct Wiring {
    pub storage: Arc<Storage>,
    pub courier: Arc<Courier>,
    pub api: Arc<Api>,
    pub registrar: Arc<Registrar>,
    pub topology: TopologyHandle,
    /// Why this member has to stand aside. The ownership actor reads this.
    pub obstacle: watch::Sender<Option<Aside>>,
}

pub(crate) struct Monitor {
    wiring: Wiring,
    admission: Admission,
    scanner: Scanner,
    is_open: bool,
    /// The header as this member last read it, while this member is admitted.
    last_header: Option<Row>,
    /// When the store was last checked for lost writes, and how many requests had failed by then.
    audited: (Instant, u64),
    explained_at: Option<Instant>,
}

impl Monitor {
    pub fn start(wiring: Wiring, me: ClusterName, predecessor: Option<ClusterName>, supervisor: &Supervisor) {
        let monitor = Self {
            wiring,
            admission: Admission::new(me, predecessor),
            scanner: Scanner::default(),
            is_open: false,
            last_header: None,
            audited: (Instant::now(), 0),
            explained_at: None,
        };
        supervisor.keep_restartable("store monitor", Arc::new(Mutex::new(monitor)), Self::run);
    }

    async fn run(mut this: OwnedMutexGuard<Self>) {
        let storage: Arc<Storage> = this.wiring.storage.clone();
        let cluster: Arc<str> = this.wiring.api.cluster.clone();
        let topology: TopologyHandle = this.wiring.topology.clone();
        let me: String = this.wiring.registrar.id.clone();
        let is_first_host = move || share_of(&me, &topology.current()).is_some_and(|share| share.index == 0);
        join(this.check_forever(), upkeep::run(&storage, cluster, is_first_host)).await;
    }

    async fn check_forever(&mut self) {
        let storage: Arc<Storage> = self.wiring.storage.clone();
        let mut views = self.wiring.topology.watch();
        let mut was_out: bool = false;
        let mut must_confirm: bool = false;
        loop {
            let began = Instant::now();
            views.mark_unchanged();
            let outcome: Result<(), StoreError> = self.check().await;
            let is_admitted: bool = self.is_admitted();
            metrics::gauge!("ractor_kube_store_up", "cluster" => self.wiring.api.cluster.clone())
                .set(u8::from(outcome.is_ok() && is_admitted));
            match &outcome {
                Ok(()) if was_out => storage.requests.is_back.notify_waiters(),
                Ok(()) => {}
                Err(_) if is_admitted => {}
                Err(error) => self.refuse(Aside::StoreUnusable, error.to_string()).await,
            }
            was_out = outcome.is_err();
            if was_out {
                self.admission.missed(Instant::now());
            } else if must_confirm && is_admitted && self.is_member().await {
                must_confirm = false;
                storage.confirmed.send_replace(Some(began));
            }
            let is_starting: bool = *self.wiring.obstacle.borrow() == Some(Aside::Starting);
            tokio::select! {
                biased;
                () = storage.needs_confirmation.notified(), if !must_confirm => {
                    must_confirm = true;
                    sleep(Duration::from_millis(1)).await;
                }
                Ok(()) = views.changed(), if is_starting => {}
                () = self.until_next_scan(), if is_admitted && !was_out => {}
                // Members that have begun in step must not stay in step, or two of them could refuse each other for ever.
                () = sleep(HURRIED.mul_f64(1.0 + fastrand::f64())), if !is_admitted || was_out => {}
            }
        }
    }

    async fn until_next_scan(&self) {
        let mut timers = self.wiring.courier.new_timer.subscribe();
        let mut due: Option<Instant> = None;
        loop {
            let pause: Duration =
                self.scanner.pause(*timers.borrow_and_update(), self.wiring.storage.now(), Instant::now());
            let time: Instant = *due.insert(due.map_or(after(pause), |due| due.min(after(pause))));
            if pause.is_zero() || timeout_at(time, timers.changed()).await.is_err() {
                return yield_now().await;
            }
        }
    }

    /// Scans, and tells the receivers that the scan has found. Returns the header.
    async fn scan(&mut self, header: Row, topology: &Topology) -> Result<Option<Row>, StoreError> {
        let Wiring { storage, courier, registrar, api, .. } = &self.wiring;
        let sent = Instant::now();
        courier.new_timer.send_replace(None);
        let share: Option<Share> = share_of(&registrar.id, topology);
        let scan: Scan = self.scanner.next((Name::of_header().key, header.fence), share, storage.now(), sent);
        let scanned: Scanned = storage.requests.scan(&scan, DEADLINE).await?;
        self.scanner.take(&scan, &scanned, sent);
        let Scanned { sequence: Some(sequence), timers, mut heads, .. } = scanned else {
            return self.read_header().await;
        };
        let now: SystemTime = storage.now();
        if let Some(overdue) = self.scanner.overdue(now) {
            metrics::gauge!("ractor_kube_oldest_overdue_seconds", "cluster" => api.cluster.clone())
                .set(overdue);
        }
        heads.retain(|head| head.not_before <= now);
        let notice = Notice { is_crowd: self.scanner.is_crowded() };
        courier.dispatch(timers, notice, sent).await;
        courier.dispatch(heads, notice, after(PAGE_WAIT)).await;
        Ok(Some(Row { sequence, ..header }))
    }

    fn is_admitted(&self) -> bool {
        self.wiring.obstacle.borrow().is_none()
    }

    async fn check(&mut self) -> Result<(), StoreError> {
        let storage: Arc<Storage> = self.wiring.storage.clone();
        if !self.is_open {
            storage.requests.open(LONG_DEADLINE).await?;
            self.is_open = true;
        }
        // The view is taken first. A header that is newer than the records only causes a wait.
        let topology: Topology = self.wiring.topology.current();
        let row: Option<Row> = match self.last_header.clone() {
            Some(header) => self.scan(header, &topology).await?,
            None => self.read_header().await.inspect_err(|_| self.is_open = self.is_admitted())?,
        };
        let me: String = self.wiring.registrar.id.clone();
        let is_peer = |member: &&Member| member.id() != me && member.status() != Status::Down;
        let peers: Vec<(&str, &StoreMark)> =
            topology.members().filter(is_peer).filter_map(|peer| Some((peer.pod(), peer.store()?))).collect();
        match self.admission.decide(row.as_ref(), &peers, storage.new_fence(), Instant::now()) {
            Decision::Join(mark) if self.has_shown(&mark, &topology) => {
                self.admit(&mark);
                self.keep_tenure(row.expect("a tenure has a header")).await?;
            }
            Decision::Join(mark) => {
                self.suspend(Aside::Starting);
                // The registrar logs a failure, and tries again.
                let _ = self.wiring.registrar.amend(|record| record.set_store(Ok(mark))).await;
            }
            Decision::BeginTenure { token, header } => {
                self.suspend(Aside::Starting);
                if self.begin_tenure(token, &header).await? {
                    return Box::pin(self.check()).await;
                }
            }
            Decision::Wait => self.suspend(Aside::Starting),
            Decision::Refuse(reason, explanation) => self.refuse(reason, explanation).await,
        }
        Ok(())
    }

    /// A newcomer waits until its own view shows its mark. So of two newcomers with different stores, the later to write
    /// its mark sees both marks.
    fn has_shown(&self, mark: &StoreMark, topology: &Topology) -> bool {
        let registrar: &Registrar = &self.wiring.registrar;
        if self.is_admitted() {
            return registrar.record().store.as_ref() == Some(mark);
        }
        topology.member(&registrar.id).and_then(Member::store) == Some(mark)
    }

    /// A member that is not admitted has no callers, and waits longer for a slow store.
    fn deadline(&self) -> Duration {
        if self.is_admitted() { DEADLINE } else { LONG_DEADLINE }
    }

    async fn read_header(&self) -> Result<Option<Row>, StoreError> {
        Ok(self.wiring.storage.requests.read(&[Name::of_header().key], self.deadline()).await?.remove(0))
    }

    async fn write_header(&self, row: &Row, header: &Header) -> Result<bool, StoreError> {
        let state = NewState { content: Some(header.encode()), summary: None, lifetime: None };
        let write = Write::of_state(Name::of_header().key, row.fence, row.sequence + 1, state);
        Ok(self.wiring.storage.requests.write(&[write], self.deadline()).await? == [true])
    }

    /// Of the members that claim the header with one token, only the first gets its fence onto the row. Returns whether
    /// this member was the first.
    async fn begin_tenure(&mut self, token: u64, header: &Header) -> Result<bool, StoreError> {
        let fence: u64 = self.wiring.storage.new_fence();
        let claim = Load::new(Arc::new(Name::of_header()), token, fence).claim();
        self.admission.began(fence);
        self.wiring.storage.requests.claim(&[claim], LONG_DEADLINE).await?;
        match self.read_header().await?.filter(|row| row.fence == fence) {
            Some(row) => self.write_header(&row, header).await,
            None => Ok(false),
        }
    }

    /// Notes the header, which the next scan writes.
    async fn keep_tenure(&mut self, row: Row) -> Result<(), StoreError> {
        let last: Option<u64> =
            self.last_header.as_ref().filter(|it| it.fence == row.fence).map(|it| it.sequence);
        self.audit(last > Some(row.sequence)).await?;
        self.last_header = Some(row);
        Ok(())
    }

    /// Checks the row that the store has confirmed last. A store that has that row has the earlier rows too.
    async fn audit(&mut self, has_header_gone_back: bool) -> Result<(), StoreError> {
        let storage: &Storage = &self.wiring.storage;
        let failures: u64 = storage.requests.failures.load(Relaxed);
        if !has_header_gone_back && failures == self.audited.1 && self.audited.0.elapsed() < AUDIT_PERIOD {
            return Ok(());
        }
        if let Some(session) = storage.newest_session() {
            let position: Position = session.stored();
            let row: Option<Row> = storage.requests.read(&[position.key], LONG_DEADLINE).await?.remove(0);
            let finding: Finding = position.compare(row.as_ref(), storage.now());
            // An actor loads an expired row again by itself, and may have done so meanwhile.
            if finding != Finding::Expired && session.stored().fence == position.fence {
                storage.act_on(&session, finding);
            }
        }
        self.audited = (Instant::now(), failures);
        Ok(())
    }

    /// Whether a consistent read shows that Kubernetes has not removed this member. A removed member can hold a lease.
    async fn is_member(&self) -> bool {
        let Wiring { api, registrar, .. } = &self.wiring;
        let read = timeout(DEADLINE, api.get::<Pod>(&registrar.namespace, &registrar.pod)).await;
        read.is_ok_and(|read| read.is_ok_and(|pod| pod.uid == registrar.uid && !pod.is_removed(api.date())))
    }

    fn admit(&mut self, mark: &StoreMark) {
        self.admission.admitted(mark);
        self.wiring.storage.set_admitted(true);
        self.wiring.obstacle.send_if_modified(|obstacle| obstacle.take().is_some());
    }

    /// Ends the durable actors, and makes this member stand aside.
    fn suspend(&mut self, reason: Aside) {
        if self.is_admitted() {
            tracing::error!(
                "this member's cluster has lost its store: another cluster has taken it, or it was restored"
            );
            self.wiring.storage.requests.rollbacks().increment(1);
        }
        self.last_header = None;
        self.wiring.storage.set_admitted(false);
        self.wiring.obstacle.send_if_modified(|obstacle| obstacle.replace(reason) != Some(reason));
    }

    async fn refuse(&mut self, reason: Aside, explanation: String) {
        let is_rested: bool = self.explained_at.is_none_or(|time| time.elapsed() >= EXPLANATION_REST);
        let record = self.wiring.registrar.record();
        let is_news: bool =
            record.store.is_some() || (is_rested && record.store_fault.as_ref() != Some(&explanation));
        if self.is_admitted() || !is_news {
            self.suspend(reason);
        }
        if is_news {
            tracing::error!("this member cannot use its store: {explanation}");
            self.explained_at = Some(Instant::now());
            let _ = self.wiring.registrar.amend(|record| record.set_store(Err(explanation))).await;
            self.suspend(reason);
        }
    }
}

/// Every member with a store hosts the outboxes.
fn share_of(me: &str, topology: &Topology) -> Option<Share> {
    let hosts = || topology.hosts(OUTBOX.name());
    Some(Share { index: hosts().position(|host| host.id() == me)? as u64, count: hosts().count() as u64 })
}
