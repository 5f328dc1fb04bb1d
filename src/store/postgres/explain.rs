//! Turns a failure into a message that names the cause and the remedy.

use std::{error::Error, io, iter};

use tokio_postgres::error::{DbError, SqlState};

use super::url::Address;
use crate::store::StoreError;

/// The classes of SQLSTATE that one row can cause: bad data, a constraint, a limit such as that of an index entry, and
/// an exception in a trigger.
const CLASSES_OF_ROWS: [&str; 4] = ["22", "23", "54", "P0"];

pub(super) enum Fault {
    Client(tokio_postgres::Error),
    MayNotCreate(tokio_postgres::Error),
    /// A file that a setting names cannot be used.
    Setting(String),
    Unreplicated,
    NoValue,
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Client(error)
    }
}

impl Fault {
    pub fn explain(self, address: &Address) -> StoreError {
        let cause: String = match &self {
            Self::Client(error) => match remedy(error) {
                Some(remedy) => format!("{}; {remedy}", describe(error)),
                None => describe(error),
            },
            Self::MayNotCreate(error) => format!(
                "cannot create the tables: {}; grant the role CREATE on its schema, or run `Postgres::SCHEMA` as a role \
                 that has that right",
                describe(error)
            ),
            Self::Setting(fault) => fault.clone(),
            Self::Unreplicated => "the server has stopped waiting for its synchronous standby".into(),
            Self::NoValue => "a query gave no value; was the table ractor_kube_format emptied?".into(),
        };
        let is_of_row =
            |state: &SqlState| CLASSES_OF_ROWS.iter().any(|class| state.code().starts_with(class));
        match self {
            Self::Client(error) if error.code().is_some_and(is_of_row) => {
                StoreError::rejected(format_args!("{address}: {cause}"))
            }
            _ => StoreError::unavailable(format_args!("{address}: {cause}")),
        }
    }
}

fn causes(error: &tokio_postgres::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(Some(error as &(dyn Error + 'static)), |&error| error.source())
}

/// The server's detail is left out, because it can quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) => error.message().into(),
        None => causes(error).map(ToString::to_string).collect::<Vec<String>>().join(": "),
    }
}

fn remedy(error: &tokio_postgres::Error) -> Option<&'static str> {
    if let Some(error) = error.as_db_error() {
        return remedy_on_server(error);
    }
    let Some(error) = causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()) else {
        return (!error.is_closed()).then_some("check the URL's password and `sslmode`");
    };
    Some(if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) {
        "check `sslmode`, `sslrootcert` and the name in the server's certificate"
    } else {
        "check the host, the port, and that the server is running"
    })
}

fn remedy_on_server(error: &DbError) -> Option<&'static str> {
    Some(match *error.code() {
        SqlState::INVALID_PASSWORD => "check the user and the password",
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
            "check the user, `sslmode` and the server's pg_hba.conf"
        }
        SqlState::INVALID_CATALOG_NAME => "create the database, or correct its name in the URL",
        SqlState::INVALID_SCHEMA_NAME => "give the role a `search_path` with a schema that exists",
        SqlState::INSUFFICIENT_PRIVILEGE => {
            "grant the role SELECT, INSERT, UPDATE and DELETE on the tables ractor_kube_*"
        }
        SqlState::TOO_MANY_CONNECTIONS => "raise `max_connections`, or connect through PgBouncer",
        SqlState::READ_ONLY_SQL_TRANSACTION => "give the URL of the primary",
        SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_FUNCTION => {
            "the URL names a database that no member has used, or a part of `Postgres::SCHEMA` is missing"
        }
        _ => return None,
    })
}
