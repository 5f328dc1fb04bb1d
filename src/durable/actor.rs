//! Runs an application's [`Durable`] as a ractor actor.

use std::{
    marker::PhantomData,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef};

use super::{
    Durable, Storage, Turn,
    pipeline::Change,
    session::{Failure, Occasion, Session},
    snapshots::{self, LONGEST_LIFETIME, Snapshots, Unstorable},
    turn::TurnPlan,
};
use crate::{
    host::{ActivationLease, Mailbox},
    message::{
        Whole,
        protocol::{Code, brief},
    },
    runtime::{contain, describe_panic},
    store::Content,
};

type Outcome<T = ()> = Result<T, ActorProcessingErr>;

/// Where and under which right an activation runs.
pub(crate) struct Placement {
    pub storage: Arc<Storage>,
    pub mailbox: Arc<Mailbox>,
    pub lease: ActivationLease,
}

pub(crate) struct DurableActor<D> {
    placement: Placement,
    handler: PhantomData<fn() -> D>,
}

pub(crate) struct Running<D: Durable> {
    handler: D,
    state: D::State,
    row: HeldRow,
}

/// The part of a running actor that does not depend on its types. Dropping it ends the session.
struct HeldRow {
    session: Arc<Session>,
    snapshots: Snapshots,
    /// From this time the row may have expired, so the actor loads the row again before its next turn.
    kept_until: Option<SystemTime>,
}

impl<D: Durable> DurableActor<D> {
    pub fn new(placement: Placement) -> Self {
        placement.mailbox.set_loading(true);
        Self { placement, handler: PhantomData }
    }

    async fn load(&self, actor: ActorCell) -> Outcome<(D::State, HeldRow)> {
        let (session, content) = self.placement.load(actor, D::KEYS_EXPIRE_AFTER).await?;
        match snapshots::restore::<D>(content) {
            Ok((state, snapshots)) => {
                Ok((state, HeldRow { kept_until: session.stored().kept_until, session, snapshots }))
            }
            Err(cause) => {
                session.close();
                Err(self
                    .placement
                    .refuse_calls(&format!("{cause}; the owner's log has more"), &cause.with_cause()))
            }
        }
    }
}

impl Placement {
    #[inline(never)]
    fn load(
        &self,
        actor: ActorCell,
        key_lifetime: Duration,
    ) -> BoxFuture<'_, Outcome<(Arc<Session>, Option<Content>)>> {
        Box::pin(async move {
            let opened = Session::open(self, actor, key_lifetime.min(LONGEST_LIFETIME)).await;
            self.mailbox.set_loading(false);
            opened.map_err(|error| {
                if error.is_rejection() {
                    self.refuse_calls(&error.to_string(), &error.to_string())
                } else {
                    error.into()
                }
            })
        })
    }

    /// Tells the waiting callers why the state cannot be loaded. Waiting casts stay, in case a later start succeeds.
    fn refuse_calls(&self, for_callers: &str, for_log: &str) -> ActorProcessingErr {
        self.mailbox
            .take_calls()
            .into_iter()
            .for_each(|call| call.refuse_with(Code::BadState, brief(for_callers)));
        format!("its stored state cannot be loaded: {for_log}").into()
    }
}

impl<D: Durable> Running<D> {
    /// Ends a turn whose hook has returned or panicked.
    async fn end_turn(
        &mut self,
        occasion: Occasion,
        plan: TurnPlan,
        outcome: std::thread::Result<Outcome>,
    ) -> Outcome {
        let change: Result<Change, Failed> = match outcome {
            Ok(Ok(())) => contain(|| self.change(&plan))
                .unwrap_or_else(|cause| Err(Unstorable::Invalid(cause)))
                .map_err(Failed::State),
            Ok(Err(error)) => Err(Failed::Hook(error)),
            Err(panic) => Err(Failed::Hook(describe_panic(panic).into())),
        };
        self.row.end_turn(occasion, plan, change).await
    }

    fn change(&mut self, plan: &TurnPlan) -> Result<Change, Unstorable> {
        if !plan.deletes {
            return self.row.snapshots.after_turn::<D>(&self.state, plan.now);
        }
        let existed: bool = self.row.snapshots.exists;
        (self.state, self.row.snapshots) =
            snapshots::restore::<D>(None).map_err(|cause| Unstorable::Invalid(cause.with_cause()))?;
        Ok(if existed { snapshots::deletion(plan.now) } else { Change::default() })
    }
}

/// Why a turn is undone.
enum Failed {
    Hook(ActorProcessingErr),
    State(Unstorable),
}

impl HeldRow {
    fn begin_turn(&self, occasion: &mut Occasion) -> TurnPlan {
        let mut plan: TurnPlan = self.session.begin_turn(occasion);
        plan.exists = self.snapshots.exists;
        plan
    }

    fn may_have_expired(&self) -> bool {
        self.kept_until.is_some_and(|time| time <= self.session.now())
    }

    /// An entity that a reminder has started would otherwise put that reminder off before the reminder has fired.
    async fn keep_due_firings(&self, plan: &mut TurnPlan) {
        if plan.deletes || plan.reminders.values().all(Option::is_none) {
            return;
        }
        for due in self.session.due_messages().await {
            let Some(name) = &due.reminder else { continue };
            if plan
                .reminders
                .get_mut(name)
                .and_then(Option::as_mut)
                .is_some_and(|draft| !draft.take_over(&due))
            {
                plan.reminders.remove(name);
            }
        }
    }

    async fn end_turn(
        &mut self,
        occasion: Occasion,
        plan: TurnPlan,
        change: Result<Change, Failed>,
    ) -> Outcome {
        let (failure, error): (Failure, ActorProcessingErr) = match change {
            Ok(change) => {
                if change.state.is_some() {
                    self.kept_until = change.kept_until;
                }
                if !self.session.end_turn(occasion, plan, change) {
                    self.session.until_stored().await?;
                }
                return Ok(());
            }
            Err(Failed::Hook(error)) => {
                (Failure::unknown("failed or panicked, so its turn was undone"), error)
            }
            Err(Failed::State(fault)) => match &fault {
                Unstorable::TooLarge(..) => (
                    Failure { code: Code::StateTooLarge, text: fault.to_string().into() },
                    format!("its handler {fault}").into(),
                ),
                Unstorable::Invalid(cause) => (
                    Failure::unknown(format!("{fault}; the owner's log has more")),
                    format!("its handler {fault}: {cause}").into(),
                ),
            },
        };
        self.session.undo_turn(occasion, failure, &error.to_string());
        // The next activation's claim would refuse the writes of the earlier turns, which have not failed.
        let _ = self.session.until_stored().await;
        Err(error)
    }
}

impl Drop for HeldRow {
    fn drop(&mut self) {
        self.session.close();
    }
}

// A hook that is not an `async fn` runs as soon as it is called. So each call is made inside an `async` block.
impl<D: Durable> Actor for DurableActor<D> {
    type Msg = D::Msg;
    type State = Running<D>;
    type Arguments = D;

    async fn pre_start(&self, myself: ActorRef<D::Msg>, handler: D) -> Outcome<Running<D>> {
        let (state, row) = self.load(myself.get_cell()).await?;
        Ok(Running { handler, state, row })
    }

    async fn post_start(&self, myself: ActorRef<D::Msg>, running: &mut Running<D>) -> Outcome {
        let mut turn: Turn<D::Msg> = Turn::new(running.row.begin_turn(&mut Occasion::Plain));
        let hook = async { running.handler.on_start(&mut turn, myself, &mut running.state).await };
        let outcome = AssertUnwindSafe(hook).catch_unwind().await;
        running.row.keep_due_firings(&mut turn.plan).await;
        running.end_turn(Occasion::Plain, turn.plan, outcome).await
    }

    async fn handle(&self, _: ActorRef<D::Msg>, mut message: D::Msg, running: &mut Running<D>) -> Outcome {
        if running.row.may_have_expired() {
            let content: Option<Content> = Box::pin(running.row.session.reload(&self.placement)).await?;
            (running.state, running.row.snapshots) =
                snapshots::restore::<D>(content).map_err(|cause| cause.with_cause())?;
            running.row.kept_until = running.row.session.stored().kept_until;
        }
        let Some(mut occasion) = running.row.session.admit(message.delivery().0).await else { return Ok(()) };
        let mut turn: Turn<D::Msg> = Turn::new(running.row.begin_turn(&mut occasion));
        let hook = async { running.handler.handle(&mut turn, message, &mut running.state).await };
        let outcome = AssertUnwindSafe(hook).catch_unwind().await;
        if matches!(outcome, Ok(Ok(()))) {
            self.placement.mailbox.answer_unit_call();
        }
        running.end_turn(occasion, turn.plan, outcome).await
    }

    async fn post_stop(&self, _: ActorRef<D::Msg>, running: &mut Running<D>) -> Outcome {
        running.row.session.until_stored().await?;
        if !running.row.snapshots.exists {
            running.row.session.release_empty_row();
        }
        running.handler.on_stop(&running.state).await
    }
}
