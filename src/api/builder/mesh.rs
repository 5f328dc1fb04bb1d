//! The builder's methods for the mesh.

use std::{path::PathBuf, sync::Arc, time::Duration};

use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};

use super::Builder;
use crate::{mesh::Tls, text::setting};

impl Builder {
    /// Turns on the mesh, which is a network link to every other member. Calls to entities, ractor's process groups
    /// and remote actors all use these links. The mesh listens on [`port`](Self::port); 0 picks a free port.
    ///
    /// Links are always encrypted, with a key that each process makes for itself. Every member must have the same
    /// `secret`, which is never sent or logged. A join fails if the secret has under 16 bytes, except on the
    /// stand-in. `head -c 32 /dev/urandom | base64` makes a good secret.
    pub fn mesh(mut self, secret: impl AsRef<str>) -> Self {
        self.0.mesh.secret = Some(setting(secret.as_ref()));
        self
    }

    /// Also links to members that have this secret. To change the secret with no downtime, roll out the new secret
    /// with the old secret given here, and then roll out again without the old secret. An empty secret counts as
    /// none.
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
    /// Each new link uses the files as they are at that time, so a renewal needs no restart. Files that cannot be
    /// used fail a join. If the files become unusable later, the member logs that and keeps using the last good
    /// files.
    pub fn tls_files(mut self, directory: impl Into<PathBuf>, name: impl AsRef<str>) -> Self {
        let directory = directory.into();
        let name = setting(name.as_ref()).unwrap_or_default();
        self.0.mesh.tls = Some(Box::new(move || Tls::from_files(directory, &name)));
        self
    }

    /// The time within which this member's entities and singletons run elsewhere after this member has frozen, died
    /// or been cut off. The default is 5 s, and the minimum is 1 s.
    ///
    /// A longer time lets the member keep its actors' state through longer pauses. Members may have different
    /// failover times. Calls from this member wait this long for a lost host, so give callers a failover time as
    /// long as that of their hosts. If a member is lost together with its pod, failover takes 3.5 s even with a
    /// shorter setting.
    pub fn failover_time(mut self, time: Duration) -> Self {
        self.0.mesh.timing.failover = time;
        self
    }

    /// Suspends this member's entities and singletons, and fails its readiness, once the API server has not
    /// answered the member for this long. To check, the member reads its own pod three times in each such period.
    /// The minimum is 3 s.
    ///
    /// By default, actors keep running through any outage of the API server. But if a majority of the members is
    /// cut off together, they cannot tell that from an outage, and so keep running even after Kubernetes has
    /// replaced them. To prevent that, set a limit below the time that Kubernetes takes to replace them, which is 5
    /// minutes by default.
    pub fn api_outage_limit(mut self, limit: Duration) -> Self {
        self.0.mesh.timing.api_outage_limit = Some(limit);
        self
    }
}
