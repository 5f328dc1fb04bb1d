//! A member freezes while the API server is slow, throttles, or has connections that have gone silent. These are rows 92 and 93.

use std::time::Duration;

use integration::{
    network::Firewall,
    proxy::{Action, Proxy},
};
use tokio::time::{Instant, sleep};

use crate::{FAILOVER, proxied, site::Site};

/// Three members that all use the proxy.
async fn behind_proxy() -> (Site, Proxy) {
    let (bed, proxy, kubeconfig) = proxied().await;
    (Site::with_all(bed, "a1 b2 c3", &[("KUBECONFIG", &kubeconfig)]).await, proxy)
}

async fn freeze(mut site: Site, fault: &str) -> Duration {
    site.mark().await;
    site.process("a").freeze().await;
    let took = site.moved_from(&["a"], fault).await;
    site.never_twice().await;
    took
}

#[tokio::test]
async fn slow_writes_add_the_time_of_one_write_to_a_failover() {
    for seconds in [1, 3] {
        let (site, proxy) = behind_proxy().await;
        let delay = Duration::from_secs(seconds);
        proxy.rule(move |call| if call.verb == "patch" { Action::Delay(delay) } else { Action::Pass });
        assert!(freeze(site, &format!("a freeze, with writes of {delay:?}")).await < FAILOVER + delay);
    }
}

#[tokio::test]
async fn a_failover_ends_soon_after_the_server_stops_throttling() {
    let (site, proxy) = behind_proxy().await;
    let end = Instant::now() + Duration::from_secs(5);
    proxy.rule(move |call| if call.at < end { Action::Throttle(1) } else { Action::Pass });
    assert!(freeze(site, "a freeze, with 429 for every request of the first 4 s").await < FAILOVER);
}

#[tokio::test]
async fn a_failover_does_not_wait_for_connections_that_have_gone_silent() {
    let site = Site::new("a1 b2 c3").await;
    // A member does not suspect connections that it has only just opened.
    sleep(Duration::from_secs(5)).await;
    let _silence = Firewall::silence_api_connections(&site.ips("b c")).await;
    assert!(freeze(site, "a freeze, with silent connections to the API server").await < FAILOVER);
}
