//! One durable entity for each item, which counts the pieces that are not reserved.

use ractor::ActorProcessingErr;
use ractor_kube::{Durable, Kind, PerMessage, Turn};
use serde::{Deserialize, Serialize};

use crate::order::{ORDER, Reservation};

pub const STOCK: Kind<StockMessage, PerMessage> = Kind::new("stock");

ractor_kube::messages! {
    pub enum StockMessage {
        /// Returns the pieces in stock.
        Restock(Restock) -> u64,
        Reserve(Reserve) -> (),
        Count(Count) -> u64,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Restock {
    pub pieces: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Reserve {
    pub order: String,
    pub pieces: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Count {}

pub struct Shelf;

impl Durable for Shelf {
    type Msg = StockMessage;
    type State = u64;

    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        message: StockMessage,
        stock: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            StockMessage::Restock(request) => request.respond(|Restock { pieces }| {
                *stock += pieces;
                *stock
            }),
            StockMessage::Reserve(request) => {
                let (Reserve { order, pieces }, _) = request.into_parts();
                let is_granted: bool = pieces <= *stock;
                if is_granted {
                    *stock -= pieces;
                }
                turn.send(ORDER, order, Reservation { is_granted })?;
            }
            StockMessage::Count(request) => request.respond(|_| *stock),
        }
        Ok(())
    }
}
