//! The limits on a kind's actors: how many may run, and how many may be starting.
//!
//! Starts can wait for each other, so a plain limit on starts could deadlock. A starting actor that waits for a call
//! therefore *lends* its place, and an actor that another actor waits for may *borrow* a lent place.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::{
    Mailbox,
    capacity::{Capacity, Room},
    start_queue::{StartQueue, Waiter},
};
use crate::message::{Envelope, Settings, protocol::Code};

pub(crate) struct Slots {
    /// `None` if the kind has no `max_active`.
    pub(super) capacity: Option<Capacity>,
    starts: Arc<Semaphore>,
    loans: Arc<Loans>,
    pub(super) queue: StartQueue,
}

#[derive(Default)]
struct Loans {
    /// The lent places less the borrowed places. It is negative if a lender has gone on before its borrower.
    spare: Mutex<isize>,
    increased: Notify,
}

/// The right of one actor to start and to run.
pub(super) struct Slot {
    /// The actor runs although `max_active` is reached, because the running actors may all be waiting for it.
    pub is_above_cap: bool,
    _room: Option<Room>,
    start: Option<StartPlace>,
}

enum StartPlace {
    Own { _permit: OwnedSemaphorePermit },
    Borrowed { _loan: Loan },
}

/// Changes the number of spare places for as long as it lives.
pub(crate) struct Loan {
    loans: Arc<Loans>,
    change: isize,
}

/// Keeps a starting actor's place lent. All concurrent calls of one actor share a single loan.
pub(crate) type LentSlot = Arc<Loan>;

impl Slots {
    pub fn new(settings: &Settings) -> Self {
        Self {
            capacity: settings.max_active.map(Capacity::new),
            starts: Arc::new(Semaphore::new(settings.max_starting.min(Semaphore::MAX_PERMITS))),
            loans: Arc::default(),
            queue: StartQueue::new(settings.max_starting.min(settings.max_active.unwrap_or(usize::MAX))),
        }
    }

    pub(super) fn lend(&self) -> LentSlot {
        self.loans.add(1);
        Arc::new(Loan { loans: self.loans.clone(), change: 1 })
    }

    async fn borrow(&self) -> Loan {
        loop {
            let increased = self.loans.increased.notified();
            if self.loans.take_spare() {
                return Loan { loans: self.loans.clone(), change: -1 };
            }
            increased.await;
        }
    }
}

impl Loans {
    /// Wakes one borrower if a place is spare. That borrower wakes the next.
    fn add(&self, change: isize) {
        let spare = &mut *self.spare.lock();
        *spare += change;
        if *spare > 0 {
            self.increased.notify_one();
        }
    }

    fn take_spare(&self) -> bool {
        let spare = &mut *self.spare.lock();
        let has_spare: bool = *spare > 0;
        *spare -= isize::from(has_spare);
        if *spare > 0 {
            self.increased.notify_one();
        }
        has_spare
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.loans.add(-self.change);
    }
}

impl Slot {
    /// A slot, if the kind has no cap and no start has to wait.
    pub fn try_reserve(mailbox: &Mailbox) -> Option<Self> {
        let slots = Some(&mailbox.context.slots).filter(|_| mailbox.capacity().is_none())?;
        let start = StartPlace::Own { _permit: slots.starts.clone().try_acquire_owned().ok()? };
        slots.queue.join().start(None);
        Some(Self { is_above_cap: false, _room: None, start: Some(start) })
    }

    /// Actors get their slots in the order in which they ask, unless they borrow.
    pub async fn reserve(mailbox: Arc<Mailbox>) -> Self {
        let slots: &Slots = &mailbox.context.slots;
        let waiter: Waiter<'_> = slots.queue.join();
        let room: Option<Room> = match mailbox.capacity() {
            Some(capacity) => capacity.reserve(&mailbox).await,
            None => None,
        };
        let borrowed = async {
            mailbox.until_awaited().await;
            slots.borrow().await
        };
        let start: StartPlace = tokio::select! {
            biased;
            Ok(permit) = slots.starts.clone().acquire_owned() => StartPlace::Own { _permit: permit },
            loan = borrowed => StartPlace::Borrowed { _loan: loan },
        };
        let is_above_cap: bool = mailbox.capacity().is_some() && room.is_none();
        // An actor that has passed the queue says nothing about the queue's pace.
        let has_passed_queue: bool = is_above_cap || matches!(start, StartPlace::Borrowed { .. });
        if !has_passed_queue && !waiter.start(mailbox.awaited_until()) {
            let late_calls: Vec<Envelope> = mailbox.take(|envelope| envelope.sheddable_until().is_some());
            late_calls.into_iter().for_each(|call| call.refuse(Code::Overloaded));
        }
        Self { is_above_cap, _room: room, start: Some(start) }
    }

    /// Gives the place among the starting actors to the next actor.
    pub fn finish_start(&mut self) {
        self.start = None;
    }
}
