//! A backend for device twins, which uses every sort of actor that the library has.
//!
//! With no arguments it runs a cluster on the stand-in, and kills one of its members. With `serve` it is one
//! member of a real cluster. The feature `opentelemetry_0_33` makes its traces span the members.

mod analyst;
mod demo;
mod fleet;
mod gateway;
#[path = "../service/logs.rs"]
mod logs;
mod poller;
#[path = "../service/mod.rs"]
mod service;
mod settings;
#[path = "../service/store.rs"]
mod store;
mod telemetry;
mod twin;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ractor_kube::Builder;

use crate::{
    analyst::{ANALYST, Analyst},
    fleet::{FLEET, Fleet},
    poller::{POLLER, Poller, SITES},
    service::{Outcome, Service},
    settings::{SETTING, Setting},
    store::StoreChoice,
    twin::{TWIN, Twin},
};

/// Makes a member a host of all the application's actors.
fn host(builder: Builder) -> Builder {
    builder
        .durable(TWIN, Twin::new)
        .durable(SETTING, |_| Setting)
        .entity(POLLER, |activation| (Poller(activation), ()))
        .keep_running(POLLER, SITES)
        .workers(ANALYST, 2, |cluster| (Analyst(cluster), ()))
        .durable_singleton(FLEET, Fleet)
}

#[derive(Parser)]
#[command(about = "A backend for device twins. With no arguments, it shows a cluster losing a member.")]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Be a member. The secret comes from RACTOR_KUBE_COOKIE, the pod from POD_NAME and POD_NAMESPACE
    Serve {
        #[command(flatten)]
        service: Service,
        #[command(flatten)]
        store: StoreChoice,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Arguments::parse().command;
    telemetry::init(command.is_some());
    service::exit_code(match command {
        None => demo::run().await,
        Some(Command::Serve { service, store }) => serve(service, store).await,
    })
}

async fn serve(service: Service, store: StoreChoice) -> Outcome {
    let builder: Builder = host(store.add_to(service.builder()?)?);
    service.run(builder, gateway::routes()).await
}
