//! Lists, retries and deletes the stored messages that fail. It talks to the store, and not to Kubernetes.

use std::path::PathBuf;

use ractor_kube::store::{FailingMessage, FailingMessages};
use serde_json::{Value, json};

use crate::{
    Result,
    output::{Format, Table, clean, print_line, print_value},
};

/// Keeps a password off the command line.
const URL_VARIABLE: &str = "RACTOR_KUBE_STORE";

#[derive(clap::Args)]
pub struct Flags {
    /// postgres://USER@HOST/DATABASE or sqlite:PATH. The default is the variable RACTOR_KUBE_STORE
    #[arg(long, value_name = "URL", global = true)]
    store: Option<String>,
    /// A file with PostgreSQL's password
    #[arg(long, value_name = "PATH", global = true)]
    password_file: Option<PathBuf>,
    /// Only the messages to this kind
    #[arg(long, global = true)]
    kind: Option<String>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the messages that are parked, and those that wait for another attempt
    List {
        /// The format; JSON is one line for each message
        #[arg(short, long, value_enum, default_value = "table")]
        output: Format,
    },
    /// Try messages again now
    Retry(Selection),
    /// Delete messages for good
    Delete(Selection),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Selection {
    /// The ids that `list` shows
    ids: Vec<String>,
    /// Every parked message
    #[arg(long)]
    parked: bool,
}

pub async fn run(flags: Flags) -> Result<()> {
    let mut failing = Listing { messages: open(&flags)?, kind: flags.kind };
    match flags.action {
        Action::List { output } => list(&mut failing, output).await,
        Action::Retry(selection) => change(&mut failing, selection, "retried", FailingMessages::retry).await,
        Action::Delete(selection) => {
            change(&mut failing, selection, "deleted", FailingMessages::delete).await
        }
    }
}

fn open(flags: &Flags) -> Result<FailingMessages> {
    let url: String = flags.store.clone().or_else(|| std::env::var(URL_VARIABLE).ok()).unwrap_or_default();
    let url: &str = url.trim_matches(|c: char| c.is_whitespace() || ['\u{feff}', '"', '\''].contains(&c));
    if url.is_empty() {
        return Err(format!("give the store's URL with --store, or in {URL_VARIABLE}").into());
    }
    match url.strip_prefix("sqlite:").map(|path| PathBuf::from(path.strip_prefix("//").unwrap_or(path))) {
        Some(path) if !path.is_file() => Err(format!("there is no SQLite file {}", path.display()).into()),
        #[cfg(feature = "sqlite")]
        Some(path) => Ok(FailingMessages::new(ractor_kube::store::Sqlite::new(path))),
        #[cfg(feature = "postgres")]
        None => {
            let store = ractor_kube::store::Postgres::new(url)?;
            Ok(FailingMessages::new(
                flags.password_file.iter().fold(store, |store, path| store.password_file(path)),
            ))
        }
        #[cfg(not(all(feature = "postgres", feature = "sqlite")))]
        _ => {
            Err("this program was built without that store; install it with `--features cli,postgres,sqlite`"
                .into())
        }
    }
}

struct Listing {
    messages: FailingMessages,
    kind: Option<String>,
}

impl Listing {
    async fn next(&mut self) -> Result<Option<FailingMessage>> {
        while let Some(message) = self.messages.next().await? {
            if self.kind.as_ref().is_none_or(|kind| *kind == message.kind) {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }
}

fn describe(message: &FailingMessage) -> Value {
    json!({
        "id": message.id.to_string(),
        "state": if message.is_parked { "parked" } else { "waiting" },
        "kind": message.kind,
        "identity": message.identity,
        "reminder": message.reminder,
        "due": jiff::Timestamp::try_from(message.due).ok().map(|due| format!("{due:.0}")),
        "attempts": message.attempts,
        "error": message.error,
    })
}

async fn list(failing: &mut Listing, format: Format) -> Result<()> {
    const COLUMNS: [&str; 8] = ["id", "state", "kind", "identity", "reminder", "due", "attempts", "error"];
    const ROWS_AT_ONCE: usize = 500;
    let cell = |value: &Value| match value {
        Value::String(text) if !text.is_empty() => clean(text),
        Value::Number(number) => number.to_string(),
        _ => "<none>".into(),
    };
    let mut table = Table::default();
    let mut rows: Vec<Vec<String>> = Vec::new();
    if matches!(format, Format::Table | Format::Wide) {
        rows.push(COLUMNS.map(str::to_uppercase).into());
    }
    while let Some(message) = failing.next().await? {
        let value: Value = describe(&message);
        match format {
            Format::Json | Format::Yaml => print_value(&value, format)?,
            Format::Name => print_line(&message.id.to_string())?,
            Format::Table | Format::Wide => rows.push(COLUMNS.map(|column| cell(&value[column])).into()),
        }
        if rows.len() == ROWS_AT_ONCE {
            table.print(&std::mem::take(&mut rows))?;
        }
    }
    Ok(table.print(&rows)?)
}

async fn change<E: std::error::Error + 'static>(
    failing: &mut Listing,
    Selection { ids, parked }: Selection,
    done: &str,
    apply: impl AsyncFn(&FailingMessages, &FailingMessage) -> std::result::Result<bool, E>,
) -> Result<()> {
    let mut wanted: Vec<String> = ids.iter().map(|id| id.trim().to_lowercase()).collect();
    while let Some(message) = failing.next().await? {
        let id: String = message.id.to_string();
        if (wanted.contains(&id) || (parked && message.is_parked))
            && apply(&failing.messages, &message).await?
        {
            wanted.retain(|other| *other != id);
            print_line(&format!("{id} {done}"))?;
        }
    }
    if !wanted.is_empty() {
        return Err(format!("no message that is parked or waiting has the id {}", wanted.join(" or ")).into());
    }
    Ok(())
}
