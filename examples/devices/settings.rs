//! One durable entity for each of the operator's settings.

use ractor_kube::{Durable, Kind, PerMessage, Turn};
use serde::{Deserialize, Serialize};

use crate::Outcome;

pub const SETTING: Kind<SettingMessage, PerMessage> = Kind::new("devices.v1/Setting");
/// The temperature above which a device is too hot.
pub const LIMIT: &str = "limit";

ractor_kube::messages! {
    pub enum SettingMessage {
        Get(Get) -> Option<f64>,
        Set(Set) -> (),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Get {}

#[derive(Serialize, Deserialize)]
pub struct Set(pub f64);

pub struct Setting;

impl Durable for Setting {
    type Msg = SettingMessage;
    type State = Option<f64>;

    async fn handle(
        &mut self,
        _: &mut Turn<Self::Msg>,
        message: SettingMessage,
        value: &mut Option<f64>,
    ) -> Outcome {
        match message {
            SettingMessage::Get(request) => request.respond(|_| *value),
            SettingMessage::Set(request) => request.respond(|Set(new)| *value = Some(new)),
        }
        Ok(())
    }
}
