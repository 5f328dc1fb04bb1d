//! Chooses a store on the command line.

use std::path::PathBuf;

use ractor_kube::{
    Builder,
    store::{Postgres, Sqlite},
};

use crate::service::Outcome;

#[derive(clap::Args)]
pub struct StoreChoice {
    /// postgres://USER@HOST/DATABASE, or sqlite:PATH for members on one machine
    #[arg(long, value_name = "URL")]
    store: String,
    /// A file with PostgreSQL's password, which keeps the password off the command line
    #[arg(long, value_name = "PATH")]
    password_file: Option<PathBuf>,
}

impl StoreChoice {
    pub fn add_to(self, builder: Builder) -> Outcome<Builder> {
        if let Some(path) = self.store.trim().strip_prefix("sqlite:") {
            return Ok(builder.store(Sqlite::new(path.strip_prefix("//").unwrap_or(path))));
        }
        let store: Postgres =
            Postgres::new(&self.store).map_err(|error| format!("{error}; for SQLite, write sqlite:PATH"))?;
        Ok(builder.store(match self.password_file {
            Some(path) => store.password_file(path),
            None => store,
        }))
    }
}
