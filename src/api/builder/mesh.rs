//! The builder's methods for the mesh.

use std::{path::PathBuf, sync::Arc, time::Duration};

use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};

use super::Builder;
use crate::{mesh::Tls, text::setting};

impl Builder {
    /// Keeps a link to every member, over which ractor's process groups and remote actors work, and
    /// entities can be called. It listens on [`port`](Self::port); 0 picks a free one.
    ///
    /// Links are always encrypted, with a key that each process makes for itself. Every member must have the same
    /// `secret`, which is never sent or logged. A join fails if the secret has under 16 bytes, except on the
    /// stand-in. `head -c 32 /dev/urandom | base64` makes a good secret.
    pub fn mesh(mut self, secret: impl AsRef<str>) -> Self {
        self.0.mesh.secret = Some(setting(secret.as_ref()));
        self
    }

    /// Also links to members that have this secret. To change the secret with no downtime, roll out the
    /// new one with the old one here, and then roll out again without it. An empty one counts as none.
    pub fn previous_secret(mut self, secret: impl AsRef<str>) -> Self {
        self.0.mesh.previous_secret = setting(secret.as_ref());
        self
    }

    /// Wraps the links, which are encrypted anyway, in TLS with your own certificates. Every member's
    /// certificate must be valid for `name`.
    pub fn tls(
        mut self,
        client: Arc<ClientConfig>,
        server: Arc<ServerConfig>,
        name: ServerName<'static>,
    ) -> Self {
        self.0.mesh.tls = Some(Box::new(|| Ok(Tls::new(client, server, name))));
        self
    }

    /// Like [`tls`](Self::tls), with the `ca.crt`, `tls.crt` and `tls.key` in `directory`, as in a Secret
    /// that cert-manager keeps. Every member's certificate must be valid for `name`.
    ///
    /// New links use the files as they are then, so a renewal needs no restart. Files that cannot be
    /// used fail a join. Later they are logged, and the last good ones stay in use.
    pub fn tls_files(mut self, directory: impl Into<PathBuf>, name: impl AsRef<str>) -> Self {
        let (directory, name) = (directory.into(), setting(name.as_ref()).unwrap_or_default());
        self.0.mesh.tls = Some(Box::new(move || Tls::from_files(directory, &name)));
        self
    }

    /// The time within which this member's entities and singletons run elsewhere after it has frozen,
    /// died or been cut off. The default is 5 s, and the least is 1 s.
    ///
    /// A longer one lets the member keep its actors' state through longer pauses. Members may differ in it.
    /// Calls from this member wait this long for a lost host, so give callers one as long as their hosts'.
    /// A member that is lost together with its pod takes 3.5 s even with a shorter one.
    pub fn failover_time(mut self, time: Duration) -> Self {
        self.0.mesh.timing.failover = time;
        self
    }

    /// Suspends this member's entities and singletons once the API server has not answered it for this
    /// long, which also fails readiness. It reads its own pod three times in each such period. The least is 3 s.
    ///
    /// By default they run on through any outage. But a majority that is cut off together cannot tell
    /// that from an outage, and so runs on even after Kubernetes has replaced it. A limit below the time
    /// that Kubernetes takes to do so, 5 minutes by default, prevents that.
    pub fn api_outage_limit(mut self, limit: Duration) -> Self {
        self.0.mesh.timing.api_outage_limit = Some(limit);
        self
    }
}
