//! The application's own TLS, which wraps the mesh's TLS. It comes from the application's rustls configurations, or
//! from files that can be renewed.

mod expiry;
mod files;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};
use tokio::{task::spawn_blocking, time::timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tower::BoxError;

pub(super) use self::expiry::watch_expiry;
use self::files::Files;
use super::Socket;
use crate::{Error, text::Escaped};

/// A handshake waits this long for the files to be read, and then goes on with the last good files.
const READ_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
struct Configs {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

pub(crate) struct Tls {
    name: ServerName<'static>,
    configs: Mutex<Configs>,
    /// Locked while the files are read, so that a file system that hangs holds up only one thread.
    files: Option<Arc<tokio::sync::Mutex<Files>>>,
}

impl Tls {
    pub fn new(client: Arc<ClientConfig>, server: Arc<ServerConfig>, name: ServerName<'static>) -> Self {
        Self { name, configs: Mutex::new(Configs { client, server }), files: None }
    }

    /// Blocks while it reads the files.
    pub fn from_files(directory: PathBuf, name: &str) -> Result<Self, Error> {
        let load = || -> Result<Self, BoxError> {
            let name =
                ServerName::try_from(name.to_owned()).map_err(|_| format!("{name:?} is no DNS name"))?;
            let (files, configs) = Files::open(directory.clone(), &name)?;
            Ok(Self { name, configs: Mutex::new(configs), files: Some(Arc::new(files.into())) })
        };
        load().map_err(|cause| {
            Error::config(format!(
                "the TLS files in {directory:?} cannot be used: {}",
                Escaped(&cause.to_string())
            ))
        })
    }

    /// Looks for renewed files first. Links that are up stay as they are.
    async fn current(self: &Arc<Self>) -> Configs {
        if let Some(files) = self.files.clone() {
            let tls: Arc<Self> = self.clone();
            let renew = async {
                let mut files = files.lock_owned().await;
                spawn_blocking(move || files.renewed(&tls.name).map(|configs| *tls.configs.lock() = configs))
                    .await
            };
            let _ = timeout(READ_WAIT, renew).await;
        }
        self.configs.lock().clone()
    }

    pub(super) async fn connect(self: &Arc<Self>, socket: Socket) -> io::Result<Socket> {
        let connector = TlsConnector::from(self.current().await.client);
        Ok(Box::new(connector.connect(self.name.clone(), socket).await?))
    }

    pub(super) async fn accept(self: &Arc<Self>, socket: Socket) -> io::Result<Socket> {
        let acceptor = TlsAcceptor::from(self.current().await.server);
        Ok(Box::new(acceptor.accept(socket).await?))
    }
}
