//! A kubectl plugin that shows the clusters in a namespace, and says what is wrong with them.

mod completion;
#[path = "../../kubernetes/connect/mod.rs"]
mod connect;
mod doctor;
mod explain;
mod findings;
mod hosts;
#[path = "../../membership/identity_hash.rs"]
mod identity_hash;
mod members;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod messages;
mod output;
mod scope;
mod status;
mod survey;
mod waits;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};

use self::{output::Format, scope::Scope};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Shows the ractor-kube clusters in a namespace.
#[derive(Parser)]
#[command(name = "kubectl-ractor", bin_name = "kubectl ractor", version)]
struct Arguments {
    #[command(flatten)]
    scope: scope::Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the members, the singletons, and what is wrong
    Status {
        /// Go on to print it again at each change
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        format: Output,
    },
    /// List the members
    Members {
        /// Go on to print each change; JSON is then one line for each event
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        format: Output,
    },
    /// Show each host's revision, seat, share and load, and what each pod waits for in a rollout
    Hosts(hosts::Flags),
    /// Show the member that owns an identity, and the identity's state if it has waited long
    Owner(Target),
    /// Show the owner of an identity, and what would make a call to it fail; exits with 1 on a problem
    Explain(Target),
    /// Find what is wrong with the members, the singletons and the permissions; exits with 1 on a problem
    Doctor(doctor::Flags),
    /// List, retry or delete the stored messages that fail
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    Messages(messages::Flags),
    /// Print a script that completes `kubectl-ractor`. For `kubectl ractor`, link kubectl_complete-ractor to this
    /// program
    Completion { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Target {
    /// The kind, exactly as members give it
    kind: String,
    /// The identity
    identity: String,
    #[command(flatten)]
    format: Output,
}

#[derive(clap::Args)]
struct Output {
    /// The format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(code) => code,
        // The program that reads our output, such as `head`, has closed the pipe because it has all that it wants.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", output::clean(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<ExitCode> {
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    if let Some((_, words)) =
        words.split_first().filter(|(program, _)| program.contains("kubectl_complete-ractor"))
    {
        completion::complete(Arguments::command(), words)?;
        return Ok(ExitCode::SUCCESS);
    }
    let Arguments { scope, command } = Arguments::parse();
    let scope = || Scope::new(scope);
    match command {
        Command::Status { watch, format } => status::run(&scope()?, watch, format.output).await?,
        Command::Members { watch: false, format } => members::list(&scope()?, format.output).await?,
        Command::Members { watch: true, format } => members::watch(&scope()?, format.output).await?,
        Command::Hosts(flags) => hosts::run(&scope()?, flags).await?,
        Command::Owner(target) => {
            members::owner(&scope()?, &target.kind, &target.identity, target.format.output).await?
        }
        Command::Explain(target) => {
            return explain::run(&scope()?, &target.kind, &target.identity, target.format.output).await;
        }
        Command::Doctor(flags) => return doctor::run(&scope()?, flags).await,
        #[cfg(any(feature = "postgres", feature = "sqlite"))]
        Command::Messages(flags) => messages::run(flags).await?,
        Command::Completion { shell } => {
            let mut script: Vec<u8> = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kubectl-ractor", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
