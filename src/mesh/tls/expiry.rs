//! Tells operators, well ahead, that this member's certificate is going to expire.
//!
//! A rustls configuration does not expose its certificate. So the member runs a TLS handshake with itself in
//! memory, with a clock that is set far ahead or far back. rustls's error then names the end or the start of the
//! certificate's validity.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustls::{
    CertificateError, ClientConfig,
    client::Resumption,
    pki_types::{ServerName, UnixTime},
    time_provider::TimeProvider,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Configs, Tls};

const DAY: u64 = 24 * 3600;
/// The warning comes this many seconds ahead, or for the last quarter of a short-lived certificate's life.
/// cert-manager renews when a third is left.
const NOTICE: u64 = 14 * DAY;
const REVIEW: Duration = Duration::from_secs(60);
const REPEAT: Duration = Duration::from_secs(DAY);
/// The start of the year 10000, by when every certificate has expired.
const END_OF_TIME: u64 = 253_402_300_800;
/// How many certificates of a chain are looked at.
const CHAIN_LIMIT: usize = 8;
const SELF_HANDSHAKE: Duration = Duration::from_secs(1);

/// When the certificate and its chain are valid, in seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Validity {
    from: u64,
    until: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Age {
    Fresh,
    Expiring,
    Expired,
}

impl Validity {
    fn age(self, now: u64) -> Age {
        let notice: u64 = NOTICE.min(self.until.saturating_sub(self.from) / 4);
        if now > self.until {
            Age::Expired
        } else if now + notice >= self.until {
            Age::Expiring
        } else {
            Age::Fresh
        }
    }
}

/// Keeps the metric up to date, and logs once a day while the certificate needs renewing.
pub(in crate::mesh) async fn watch_expiry(tls: Arc<Tls>, cluster: String) {
    let mut logged: Option<(Age, Instant)> = None;
    loop {
        let mut rest: Duration = REVIEW;
        if let Some(validity) = validity(&tls.current().await, &tls.name).await {
            metrics::gauge!("ractor_kube_certificate_expiry_timestamp_seconds", "cluster" => cluster.clone())
                .set(validity.until as f64);
            let now: u64 = UnixTime::now().as_secs();
            let age: Age = validity.age(now);
            if logged.is_none_or(|(logged, when)| logged != age || when.elapsed() >= REPEAT) {
                log(age, validity);
                logged = Some((age, Instant::now()));
            }
            if let Some(left) = validity.until.checked_sub(now) {
                rest = rest.min(Duration::from_secs(left + 1));
            }
        }
        sleep(rest).await;
    }
}

fn log(age: Age, validity: Validity) {
    let expiry = Timestamp::from_second(validity.until as i64).unwrap_or(Timestamp::MAX);
    match age {
        Age::Fresh => {}
        Age::Expiring => {
            tracing::warn!(%expiry, "the mesh's TLS certificate expires soon; renew the certificate")
        }
        Age::Expired => {
            tracing::error!(%expiry, "the mesh's TLS certificate has expired, so new links fail; renew the certificate");
        }
    }
}

/// `None` if the application's own verifier does not report the certificate's dates.
async fn validity(configs: &Configs, name: &ServerName<'static>) -> Option<Validity> {
    let mut until: u64 = END_OF_TIME;
    // Each refusal names one certificate's expiry. Another certificate of the chain may expire before that.
    for _ in 0..CHAIN_LIMIT {
        match refusal_at(until, configs, name).await {
            Some(CertificateError::ExpiredContext { not_after, .. }) => until = not_after.as_secs(),
            _ => break,
        }
    }
    let from: u64 = match refusal_at(0, configs, name).await {
        Some(CertificateError::NotValidYetContext { not_before, .. }) => not_before.as_secs(),
        _ => 0,
    };
    (until < END_OF_TIME).then_some(Validity { from, until })
}

/// Why a peer whose clock shows `time` would refuse this member's certificate.
async fn refusal_at(time: u64, configs: &Configs, name: &ServerName<'static>) -> Option<CertificateError> {
    let mut client = ClientConfig::clone(&configs.client);
    client.time_provider = Arc::new(FixedClock(time));
    client.resumption = Resumption::disabled();
    let (near, far) = tokio::io::duplex(64 * 1024);
    let connect = TlsConnector::from(Arc::new(client)).connect(name.clone(), near);
    let accept = TlsAcceptor::from(configs.server.clone()).accept(far);
    let (connected, _) = timeout(SELF_HANDSHAKE, futures::future::join(connect, accept)).await.ok()?;
    match connected.err()?.downcast::<rustls::Error>().ok()? {
        rustls::Error::InvalidCertificate(cause) => Some(cause),
        _ => None,
    }
}

#[derive(Debug)]
struct FixedClock(u64);

impl TimeProvider for FixedClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(self.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warning_comes_two_weeks_ahead_or_after_a_short_lived_certificate_was_due_for_renewal() {
        let quarterly = Validity { from: 0, until: 90 * DAY };
        let ages = [75, 76, 90, 91].map(|day| quarterly.age(day * DAY));
        assert_eq!(ages, [Age::Fresh, Age::Expiring, Age::Expiring, Age::Expired]);
        let daily = Validity { from: 0, until: DAY };
        assert_eq!([17, 18].map(|hour| daily.age(hour * 3600)), [Age::Fresh, Age::Expiring]);
    }
}
