//! One durable entity for each order.
//!
//! ```text
//! New --> Reserving --> Unpaid <--> Charging --> Paid
//!             |            |
//!             v            v
//!          SoldOut     Cancelled
//! ```

use std::time::{Duration, SystemTime};

use ractor::ActorProcessingErr;
use ractor_kube::{CallError, Durable, Kind, PerMessage, Request, Schedule, Turn};
use serde::{Deserialize, Serialize};

use crate::{
    payment::{Charge, PAYMENT},
    stock::{Reserve, Restock, STOCK},
};

pub const ORDER: Kind<OrderMessage, PerMessage> = Kind::new("order");
pub const TIME_TO_PAY: Duration = Duration::from_secs(15 * 60);
const DEADLINE: &str = "deadline";

// Each reply is the order's status after the message.
ractor_kube::messages! {
    pub enum OrderMessage {
        Place(Place) -> Status,
        Reservation(Reservation) -> Status,
        Pay(Pay) -> Status,
        Charged(Charged) -> Status,
        Expire(Expire) -> Status,
        Show(Show) -> Status,
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Place {
    pub item: String,
    pub pieces: u64,
    pub cents: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Reservation {
    pub is_granted: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Pay {
    pub card: String,
}

#[derive(Serialize, Deserialize)]
pub struct Charged {
    pub is_paid: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Expire {}

#[derive(Serialize, Deserialize)]
pub struct Show {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Status {
    #[default]
    New,
    Reserving,
    SoldOut,
    Unpaid,
    Charging,
    Paid,
    Cancelled,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Order {
    status: Status,
    placed: Place,
    deadline: Option<SystemTime>,
}

/// Each step leaves an order alone that is in another status.
impl Order {
    fn place(&mut self, turn: &mut Turn<OrderMessage>, place: Place) -> Result<(), CallError> {
        if self.status == Status::New {
            turn.send(STOCK, &place.item, Reserve { order: turn.identity().into(), pieces: place.pieces })?;
            *self =
                Self { status: Status::Reserving, placed: place, deadline: Some(turn.now() + TIME_TO_PAY) };
        }
        Ok(())
    }

    fn take_reservation(
        &mut self,
        turn: &mut Turn<OrderMessage>,
        reservation: Reservation,
    ) -> Result<(), CallError> {
        match self.status {
            Status::Reserving if reservation.is_granted => self.await_payment(turn)?,
            Status::Reserving => self.status = Status::SoldOut,
            _ => {}
        }
        Ok(())
    }

    fn await_payment(&mut self, turn: &mut Turn<OrderMessage>) -> Result<(), CallError> {
        self.status = Status::Unpaid;
        turn.remind(DEADLINE, Schedule::at(self.deadline.unwrap_or(turn.now())), Expire {})
    }

    /// The order does not expire while its card is being charged.
    fn pay(&mut self, turn: &mut Turn<OrderMessage>, Pay { card }: Pay) -> Result<(), CallError> {
        if self.status == Status::Unpaid {
            self.status = Status::Charging;
            turn.cancel_reminder(DEADLINE);
            turn.send_job(PAYMENT, Charge { order: turn.identity().into(), card, cents: self.placed.cents })?;
        }
        Ok(())
    }

    fn take_charge(&mut self, turn: &mut Turn<OrderMessage>, charged: Charged) -> Result<(), CallError> {
        match self.status {
            Status::Charging if charged.is_paid => self.status = Status::Paid,
            Status::Charging => self.await_payment(turn)?,
            _ => {}
        }
        Ok(())
    }

    fn expire(&mut self, turn: &mut Turn<OrderMessage>, _: Expire) -> Result<(), CallError> {
        if self.status == Status::Unpaid {
            self.status = Status::Cancelled;
            turn.send(STOCK, &self.placed.item, Restock { pieces: self.placed.pieces })?;
        }
        Ok(())
    }

    /// Takes one step, and replies with the new status.
    fn step<M>(
        &mut self,
        turn: &mut Turn<OrderMessage>,
        request: Request<M, Status>,
        step: fn(&mut Self, &mut Turn<OrderMessage>, M) -> Result<(), CallError>,
    ) -> Result<(), ActorProcessingErr> {
        let (message, reply) = request.into_parts();
        step(self, turn, message)?;
        reply.send(self.status);
        Ok(())
    }
}

pub struct Clerk;

impl Durable for Clerk {
    type Msg = OrderMessage;
    type State = Order;

    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        message: OrderMessage,
        order: &mut Order,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            OrderMessage::Place(request) => order.step(turn, request, Order::place),
            OrderMessage::Reservation(request) => order.step(turn, request, Order::take_reservation),
            OrderMessage::Pay(request) => order.step(turn, request, Order::pay),
            OrderMessage::Charged(request) => order.step(turn, request, Order::take_charge),
            OrderMessage::Expire(request) => order.step(turn, request, Order::expire),
            OrderMessage::Show(request) => order.step(turn, request, |_, _, _| Ok(())),
        }
    }
}
