//! A member that prints what it sees, and leaves on SIGTERM or Ctrl-C.

use std::{
    error::Error,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::Parser;
use ractor_kube::{Cluster, Event, Events};
use serde::Serialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Joins a cluster and prints its events. The pod comes from POD_NAME and POD_NAMESPACE.
#[derive(Parser)]
struct Arguments {
    /// The cluster's name
    #[arg(long)]
    cluster: String,
    /// The port that peers should dial
    #[arg(long, value_parser = |text: &str| text.trim().parse::<u16>())]
    port: u16,
    /// A kind of actor that this member hosts; may be repeated
    #[arg(long = "kind")]
    kinds: Vec<String>,
    /// Print one line of JSON for each event
    #[arg(long)]
    json: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let filter = std::env::var("RUST_LOG").ok().filter(|text| !text.trim().is_empty());
    let filter: Option<Targets> = filter.and_then(|text| text.trim().parse().ok());
    let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    let quiet = || Targets::new().with_default(LevelFilter::WARN);
    tracing_subscriber::registry().with(filter.unwrap_or_else(quiet)).with(logs).init();
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let mut signal = Box::pin(ractor_kube::shutdown_signal()?);
    let mut join =
        Box::pin(Cluster::builder(arguments.cluster).port(arguments.port).kinds(arguments.kinds).join());
    let cluster = tokio::select! {
        cluster = &mut join => cluster?,
        // A join that is about to succeed may have written its record. Let the join finish, and then leave.
        () = &mut signal => return match tokio::time::timeout(std::time::Duration::from_secs(2), join).await {
            Ok(Ok(cluster)) => Ok(cluster.leave().await?),
            _ => Ok(()),
        },
    };
    let mut events = cluster.events();
    let printed = tokio::select! {
        printed = print(&mut events, arguments.json) => printed,
        () = signal => Ok(()),
    };
    let (left, _) = tokio::join!(cluster.leave(), print(&mut events, arguments.json));
    left?;
    Ok(printed?)
}

async fn print(events: &mut Events, as_json: bool) -> io::Result<()> {
    while let Some(event) = events.recv().await {
        let line = if as_json { to_json(&event) } else { Some(event.to_string()) };
        if let Some(line) = line {
            // Standard output is flushed at each newline.
            io::stdout().write_all((line + "\n").as_bytes())?;
        }
    }
    Ok(())
}

#[derive(Default, Serialize)]
struct Line<'a> {
    event: &'a str,
    #[serde(flatten)]
    member: Option<About<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

#[derive(Serialize)]
struct About<'a> {
    id: &'a str,
    pod: &'a str,
    address: String,
    status: String,
    kinds: &'a [String],
}

fn to_json(event: &Event) -> Option<String> {
    let named = |event: &'static str| Line { event, ..Line::default() };
    let line = match event {
        Event::Joined(_) => named("joined"),
        Event::Changed(_) => named("changed"),
        Event::Left(_, reason) => Line { reason: Some(reason.to_string()), ..named("left") },
        Event::Synced => named("synced"),
        Event::Stale(cause) => Line { cause: Some(cause.to_string()), ..named("stale") },
        Event::Evicted => named("evicted"),
        _ => return None,
    };
    let member = event.member().map(|member| About {
        id: member.id(),
        pod: member.pod(),
        address: member.address().to_string(),
        status: member.status().to_string(),
        kinds: member.kinds(),
    });
    serde_json::to_string(&Line { member, ..line }).ok()
}
