//! Reads a URL in the forms that managed databases hand out. No error quotes a value, which could be the password.

use std::{error::Error, fmt, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};

use super::tls::{Check, Tls};
use crate::text::{Escaped, setting};

/// Parameters that providers add for other drivers, and that need no action here.
const IGNORED: [&str; 6] = ["pgbouncer", "supa", "connection_limit", "pool_timeout", "sslsni", "gssencmode"];
/// Keeps a load balancer from dropping an idle connection without a word.
const KEEPALIVE: Duration = Duration::from_secs(30);

const ENCODE: &str = "in a user or a password, write @ as %40, ? as %3F and / as %2F";

/// Where and how to connect.
#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: Tls,
    pub password_file: Option<PathBuf>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, String> {
        let url: String = setting(url).ok_or("it is empty")?;
        let (scheme, rest) = url.trim_matches(['"', '\'']).split_once("://").unwrap_or_default();
        if !matches!(&*scheme.to_lowercase(), "postgres" | "postgresql") {
            return Err("it has to begin with postgres:// or postgresql://".into());
        }
        // People rarely encode their passwords, so the last @ ends the password.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if credentials.split_once('?').is_some_and(|(_, after)| after.contains('=')) {
            return Err(format!("it has an @ after a ?; {ENCODE}"));
        }
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));

        // Errors show the host, the database and the user, so a misplaced password must not become a part of those.
        if location.contains('=') || credentials.split(':').next().is_some_and(|user| user.contains('=')) {
            return Err("it has an = outside its parameters, which have to begin with ?".into());
        }

        let mut tls = Tls::default();
        let mut mode: Option<String> = None;
        let mut passed_on: Vec<&str> = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').ok_or("one of its parameters has no =")?;
            if value.contains('=') && !["options", "password"].contains(&name) {
                return Err("a parameter has a second =; put & between parameters, and write = as %3D".into());
            }
            let value: String = percent_decode_str(value).decode_utf8_lossy().into();
            match name {
                "sslmode" => mode = Some(value.to_lowercase()),
                "ssl" if value == "true" => _ = mode.get_or_insert("require".into()),
                "sslrootcert" if value == "system" => _ = mode.get_or_insert("verify-full".into()),
                "sslrootcert" => tls.roots = Some(value.into()),
                "sslcert" => tls.certificate = Some(value.into()),
                "sslkey" => tls.key = Some(value.into()),
                "ssl" if value == "false" => _ = mode.get_or_insert("disable".into()),
                "schema" if value == "public" => {}
                "schema" => return Err("it has a `schema`; set the role's `search_path` instead".into()),
                _ if IGNORED.contains(&name) => {}
                _ => passed_on.push(parameter),
            }
        }

        let plain: String = format!("postgres://{location}?{}", passed_on.join("&"));
        let explain = |error: tokio_postgres::Error| match error.source() {
            // The cause could quote the rest of the password.
            _ if passed_on.iter().rev().skip(1).any(|parameter| parameter.starts_with("password=")) => {
                "its port or a parameter is not valid; in a password, write & as %26".to_owned()
            }
            Some(cause) => Escaped(&cause.to_string()).to_string(),
            None => error.to_string(),
        };
        let mut config: Config = plain.trim_end_matches('?').parse().map_err(explain)?;
        set_credentials(&mut config, credentials);
        let (ssl_mode, check) = read_mode(mode.as_deref().unwrap_or("prefer"), &tls)?;
        tls.check = check;
        config.ssl_mode(ssl_mode);
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("it names no host".into());
        } else if config.get_user().is_none() {
            return Err("it names no user; write postgres://USER:PASSWORD@HOST/DATABASE".into());
        } else if tls.certificate.is_some() != tls.key.is_some() {
            return Err("it needs both `sslcert` and `sslkey`, or neither".into());
        }
        if config.get_application_name().is_none() {
            config.application_name("ractor-kube");
        }
        config.keepalives_idle(config.get_keepalives_idle().min(KEEPALIVE));
        Ok(Self { config, tls, password_file: None })
    }
}

fn set_credentials(config: &mut Config, credentials: &str) {
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    if !user.is_empty() {
        config.user(percent_decode_str(user).decode_utf8_lossy());
    }
    if !password.is_empty() {
        config.password(percent_decode_str(password).collect::<Vec<u8>>());
    }
}

/// The modes mean what they mean in libpq.
fn read_mode(mode: &str, tls: &Tls) -> Result<(SslMode, Check), String> {
    let unless_roots: Check = if tls.roots.is_some() { Check::Issuer } else { Check::Nothing };
    Ok(match mode {
        "disable" => (SslMode::Disable, Check::Nothing),
        "allow" | "prefer" => (SslMode::Prefer, unless_roots),
        "require" | "no-verify" => (SslMode::Require, unless_roots),
        "verify-ca" if tls.roots.is_none() => {
            return Err("`sslmode=verify-ca` needs `sslrootcert=FILE`".into());
        }
        "verify-ca" => (SslMode::Require, Check::Issuer),
        "verify-full" => (SslMode::Require, Check::IssuerAndName),
        _ => {
            return Err(
                "`sslmode` has to be disable, allow, prefer, require, verify-ca or verify-full".into()
            );
        }
    })
}

/// Shows the first host and the database.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PostgreSQL at ")?;
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => f.write_str(host)?,
            #[cfg(unix)]
            Some(Host::Unix(path)) => path.display().fmt(f)?,
            None => self.config.get_hostaddrs()[0].fmt(f)?,
        }
        let database: &str = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, ":{}/{database}", self.config.get_ports().first().unwrap_or(&5432))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_providers_hand_them_out_and_as_people_save_them() {
        for (url, password, mode, check) in [
            ("postgres://u:pw@db:5432/shop", "pw", SslMode::Prefer, Check::Nothing),
            (
                "\u{feff} \"postgresql://u:pw@db/shop?sslmode=require\"\r\n",
                "pw",
                SslMode::Require,
                Check::Nothing,
            ),
            ("POSTGRES://u:p%40w@db/shop?sslmode=VERIFY-FULL", "p@w", SslMode::Require, Check::IssuerAndName),
            (
                "postgres://u:p@w/#:?%z@db/shop?sslmode=disable&",
                "p@w/#:?%z",
                SslMode::Disable,
                Check::Nothing,
            ),
            (
                "postgres://u:pw@db/shop?sslmode=require&channel_binding=require",
                "pw",
                SslMode::Require,
                Check::Nothing,
            ),
            (
                "postgres://u:pw@db/shop?pgbouncer=true&connection_limit=1&ssl=true",
                "pw",
                SslMode::Require,
                Check::Nothing,
            ),
            (
                "postgres://u:pw@db/shop?sslmode=require&sslrootcert=ca.crt",
                "pw",
                SslMode::Require,
                Check::Issuer,
            ),
            ("postgres://u:pw@db/shop?sslrootcert=system", "pw", SslMode::Require, Check::IssuerAndName),
            ("postgres://db/shop?user=u&password=p+w", "p+w", SslMode::Prefer, Check::Nothing),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!(address.to_string(), "PostgreSQL at db:5432/shop", "{url}");
            assert_eq!(address.config.get_user(), Some("u"), "{url}");
            assert_eq!(address.config.get_password(), Some(password.as_bytes()), "{url}");
            assert_eq!((address.config.get_ssl_mode(), address.tls.check), (mode, check), "{url}");
        }
    }

    #[test]
    fn a_bad_url_gives_its_cause_and_never_its_password() {
        for (url, cause) in [
            (" \n", "it is empty"),
            ("host=db user=u password=hunter2", "begin with postgres://"),
            ("jdbc:postgresql://db/shop?password=hunter2", "begin with postgres://"),
            ("postgres://u:hunter2/shop", "port"),
            ("postgres://u:hunter2@db:port/shop", "port"),
            ("postgres://u:hunter2@/shop", "no host"),
            ("postgres://db/shop?password=hunter2", "no user"),
            ("postgres://db/shop?user=u&password=a@hunter2", "%40"),
            ("postgres://u:hunter2@db/shop?sslmode=on", "verify-full"),
            ("postgres://u:hunter2@db/shop?sslmode=verify-ca", "sslrootcert"),
            ("postgres://u:hunter2@db/shop?sslcert=a.crt", "sslkey"),
            ("postgres://u:hunter2@db/shop?sslmod=require", "sslmod"),
            ("postgres://u:hunter2@db/shop?require", "no ="),
            ("postgres://u@db/shop&password=hunter2", "begin with ?"),
            ("postgres://u@db;password=hunter2", "begin with ?"),
            ("postgres://u;password=hunter2@db", "begin with ?"),
            ("postgres://u@db/shop?sslmode=disable&dbname=shop;password=hunter2", "%3D"),
            ("postgres://u@db/shop?password=a&hunter2=b", "%26"),
            ("postgres://u:hunter2@db/shop?schema=app", "search_path"),
        ] {
            let error = Address::parse(url).err().unwrap();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
