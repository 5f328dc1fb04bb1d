//! A bank whose accounts survive any crash, with no SQL in the application.
//!
//! With no arguments it runs a cluster in this process, and kills one of the members. With `serve` it is one member of
//! a real cluster.

mod account;
mod demo;
#[path = "../service/logs.rs"]
mod logs;
mod routes;
#[path = "../service/mod.rs"]
mod service;
#[path = "../service/store.rs"]
mod store;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ractor_kube::Builder;
use tracing_subscriber::prelude::*;

use crate::{
    account::{ACCOUNT, Teller},
    service::{Outcome, Service},
    store::StoreChoice,
};

#[derive(Parser)]
#[command(about = "A bank. With no arguments, it shows a cluster losing a member and no money.")]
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
    let command: Option<Command> = Arguments::parse().command;
    let filter: &str = if command.is_some() { "error,ractor_kube=info" } else { "error" };
    tracing_subscriber::registry().with(logs::layer(filter)).init();
    service::exit_code(match command {
        None => demo::run().await,
        Some(Command::Serve { service, store }) => serve(service, store).await,
    })
}

async fn serve(service: Service, store: StoreChoice) -> Outcome {
    let builder: Builder = store.add_to(service.builder()?)?.durable(ACCOUNT, |_| Teller);
    service.run(builder, routes::all()).await
}
