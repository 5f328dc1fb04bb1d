//! The tasks that send a member's requests to the store. Each *lane* has one request under way, and takes
//! everything that has gathered meanwhile as its next batch.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    Courier, Storage,
    batches::Questions,
    load::Answer,
    pipeline::{Finding, Position},
    requests::Retries,
    session::Session,
};
use crate::{
    runtime::Supervisor,
    store::{Claim, Key, Row, StoreError, Write},
};

/// While one lane waits for the store's disk, the other lane sends. More lanes would only make the batches smaller.
const WRITE_LANES: usize = 2;
/// The delay before the write of a row that was locked is sent again.
const LOCKED: Duration = Duration::from_millis(50);

type Loader = oneshot::Sender<Result<Answer, StoreError>>;

/// Makes one attempt to answer a batch of questions.
type Request<Q, A> = for<'a> fn(&'a mut Retries<'_>, &'a [Q]) -> BoxFuture<'a, Result<Vec<A>, StoreError>>;

/// Starts the lanes. They are the library's own tasks, so they go on while the actors are suspended.
pub(crate) fn start(courier: &Arc<Courier>, supervisor: &Supervisor) {
    let keep = |role: &'static str, lane: fn(Arc<Courier>) -> BoxFuture<'static, ()>| {
        let courier: Arc<Courier> = courier.clone();
        supervisor.keep(role, move || lane(courier.clone()));
    };
    for _ in 0..WRITE_LANES {
        keep("store writer", |courier| write_forever(courier).boxed());
    }
    keep("store loader", |courier| load_forever(courier.storage.clone()).boxed());
    keep("message reader", |courier| {
        answer_forever(courier, |storage| &storage.pages, |retries, keys| retries.read_messages(keys).boxed())
            .boxed()
    });
    keep("message mover", |courier| {
        answer_forever(
            courier,
            |storage| &storage.moves,
            |retries, moves| retries.move_messages(moves).boxed(),
        )
        .boxed()
    });
    keep("key reader", |courier| {
        answer_forever(
            courier,
            |storage| &storage.keys,
            |retries, queries| retries.read_keys(queries).boxed(),
        )
        .boxed()
    });
}

async fn answer_forever<Q, A>(
    courier: Arc<Courier>,
    queue: fn(&Storage) -> &Questions<Q, A>,
    request: Request<Q, A>,
) {
    loop {
        let (questions, askers) = queue(&courier.storage).next_questions().await;
        let mut retries: Retries<'_> = courier.storage.requests.retries();
        let answers: Vec<A> = loop {
            if let Ok(answers) = request(&mut retries, &questions).await {
                break answers;
            }
        };
        askers.into_iter().zip(answers).for_each(|(asker, answer)| _ = asker.send(answer));
    }
}

async fn write_forever(courier: Arc<Courier>) {
    let Courier { storage, shutdown, .. } = &*courier;
    let prepare = |session: Weak<Session>| {
        let session: Arc<Session> = session.upgrade()?;
        let write: Write = session.write()?;
        let size: usize = write.size();
        Some(((write, session), size))
    };
    loop {
        let mut batch: Vec<(Write, Arc<Session>)> = storage.writes.next(prepare).await;
        batch.sort_unstable_by_key(|(write, _)| write.key);
        let refused: Vec<Arc<Session>> = write(&courier, batch).await;
        if !refused.is_empty() {
            let locked: Vec<Arc<Session>> = explain_refusals(storage, refused).await;
            let storage: Arc<Storage> = storage.clone();
            shutdown.spawn(async move {
                sleep(LOCKED).await;
                locked.iter().for_each(|session| storage.writes.push(Arc::downgrade(session)));
            });
        }
    }
}

/// Sends a batch until the outcome of each write is known. Returns the sessions whose writes did not take effect.
async fn write(courier: &Arc<Courier>, batch: Vec<(Write, Arc<Session>)>) -> Vec<Arc<Session>> {
    let storage: &Storage = &courier.storage;
    let mut refused: Vec<Arc<Session>> = Vec::new();
    let mut retries: Retries<'_> = storage.requests.retries();
    let mut batches: Vec<Vec<(Write, Arc<Session>)>> = vec![batch];
    while let Some(mut batch) = batches.pop() {
        // A session that is lost may share its key with its successor.
        batch.retain(|(_, session)| !session.is_lost());
        let writes: Vec<Write> = batch.iter().map(|(write, _)| write.clone()).collect();
        match retries.write(&writes).await {
            Ok(applied) => {
                let now = Instant::now();
                for ((write, session), is_applied) in batch.into_iter().zip(applied) {
                    if is_applied {
                        *storage.newest.lock() = Arc::downgrade(&session);
                        session.confirm(now);
                        write.effects.inspect(|effects| courier.announce(&effects.messages));
                    } else {
                        refused.push(session);
                    }
                }
            }
            Err(error) if !error.is_rejection() => batches.push(batch),
            Err(_) if batch.len() > 1 => batches.extend([batch.split_off(batch.len() / 2), batch]),
            Err(error) => batch[0].1.reject(&error),
        }
    }
    refused
}

/// Reads the rows of refused writes, and ends the sessions that have lost their rows. Returns the other sessions, whose
/// rows were only locked.
async fn explain_refusals(storage: &Storage, mut sessions: Vec<Arc<Session>>) -> Vec<Arc<Session>> {
    sessions.retain(|session| !session.is_lost());
    sessions.sort_by_cached_key(|session| session.stored().key);
    let positions: Vec<Position> = sessions.iter().map(|session| session.stored()).collect();
    let keys: Vec<Key> = positions.iter().map(|position| position.key).collect();
    let mut retries: Retries<'_> = storage.requests.retries();
    let rows: Vec<Option<Row>> = loop {
        if let Ok(rows) = retries.read(&keys).await {
            break rows;
        }
    };
    for ((session, position), row) in sessions.iter().zip(positions).zip(rows) {
        storage.act_on(session, position.compare(row.as_ref(), storage.now()));
    }
    sessions.retain(|session| !session.is_lost());
    sessions
}

impl Storage {
    /// Ends a session whose row is no longer intact.
    pub(super) fn act_on(&self, session: &Session, finding: Finding) {
        match finding {
            Finding::Intact => {}
            // With no lease, the row may be missing because a successor has deleted the entity.
            Finding::WentBack if session.lease.is_held() && !session.is_lost() => self.went_back(),
            Finding::WentBack | Finding::Taken => session.end("another activation has taken over its state"),
            Finding::Expired => session.end("its state has expired"),
        }
    }
}

async fn load_forever(storage: Arc<Storage>) {
    let prepare = |(claim, loader): (Claim, Loader)| {
        let size: usize = claim.name.identity.len() + claim.name.kind.len();
        (!loader.is_closed()).then_some(((claim, loader), size))
    };
    loop {
        let mut batch: Vec<(Claim, Loader)> = storage.loads.next(prepare).await;
        batch.sort_unstable_by_key(|(claim, _)| claim.name.key);
        load(&storage, batch).await;
    }
}

async fn load(storage: &Storage, batch: Vec<(Claim, Loader)>) {
    let mut retries: Retries<'_> = storage.requests.retries();
    let mut batches: Vec<Vec<(Claim, Loader)>> = vec![batch];
    while let Some(mut batch) = batches.pop() {
        // An activation that is gone may share its key with its successor.
        batch.retain(|(_, loader)| !loader.is_closed());
        let claims: Vec<Claim> = batch.iter().map(|(claim, _)| claim.clone()).collect();
        match claim_and_read(&mut retries, &claims).await {
            Ok(answers) => {
                batch.into_iter().zip(answers).for_each(|((_, loader), it)| _ = loader.send(Ok(it)))
            }
            Err(error) if !error.is_rejection() => batches.push(batch),
            Err(_) if batch.len() > 1 => batches.extend([batch.split_off(batch.len() / 2), batch]),
            Err(error) => _ = batch.remove(0).1.send(Err(error)),
        }
    }
}

async fn claim_and_read(retries: &mut Retries<'_>, claims: &[Claim]) -> Result<Vec<Answer>, StoreError> {
    let applied: Vec<bool> = retries.claim(claims).await?;
    let keys: Vec<Key> = claims.iter().map(|claim| claim.name.key).collect();
    let rows: Vec<Option<Row>> = retries.read(&keys).await?;
    Ok(applied.into_iter().zip(rows).map(|(is_applied, row)| Answer { is_applied, row }).collect())
}
