//! A neighbour has a clock or a counter that no honest member can reach.

use serde_json::{Value, json};

use crate::{losses::Reports, neighbours::write_record, *};

/// A thousand years after 1970, in microseconds.
const FAR_FUTURE: u64 = 1000 * 365 * 24 * 3600 * 1_000_000;

async fn token(caller: &Cluster, identity: &str) -> u64 {
    caller.entity(PROBE, identity).timeout(seconds(15)).call(Order::Token).await.unwrap().parse().unwrap()
}

/// A standing for each place that can hold `number`. Those that speak of another member name `victim`.
fn standings_with(number: u64, victim: &Cluster) -> [Value; 7] {
    let member = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(victim.id().unwrap().as_bytes()));
    [
        json!({"generation": 1, "clock": number}),
        json!({"generation": number}),
        json!({"generation": 2, "run": number}),
        json!({"generation": 1, "down": [{"member": member, "run": 100, "ceiling": number}]}),
        json!({"generation": 1, "down": [{"member": member, "run": number, "ceiling": 1}]}),
        json!({"generation": 1, "declared": [{"member": member, "generation": 2, "ceiling": number}]}),
        json!({"generation": 1, "declared": [{"member": member, "generation": number, "ceiling": 1}]}),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_record_with_an_impossible_number_is_ignored_and_reported() {
    let fixture = Fixture::default();
    let (reports, _guard) = Reports::capture();
    let [(_, a), (_, b)] = fixture.hosts().await;
    let steady = owned_by(&a, "steady");
    let first = token(&b, &steady).await;

    let standings = [u64::MAX, u64::MAX - 1, FAR_FUTURE].into_iter().flat_map(|it| standings_with(it, &a));
    for (index, standing) in standings.enumerate() {
        let pod = fixture.kubernetes.add_pod(&format!("odd-{index}"));
        write_record(&fixture.kubernetes, &pod, json!({"protocol": 3, "kinds": [], "standing": standing}))
            .await;
        sleep(seconds(1)).await;
        for owner in [&a, &b] {
            let next = token(&a, &owned_by(owner, &format!("new-{index}-"))).await;
            assert!(next < first + 3600 * 1_000_000, "{standing} raised the token to {next}");
        }
        assert_eq!((token(&b, &steady).await, a.topology().len()), (first, 2), "{standing}");

        let name = format!("pod default/{} is no member", pod.name());
        let listed = a.non_members().iter().map(ToString::to_string).find(|it| it.contains(&name));
        assert!(listed.as_ref().is_some_and(|it| it.contains("API server's time")), "{listed:?}");
        assert_eq!(reports.lines().iter().filter(|line| line.contains(&name)).count(), 2);
    }

    // A newcomer finds all of those records in its first list.
    let c = fixture.host(&fixture.kubernetes.add_pod("c")).join().await.unwrap();
    a.leave().await.unwrap();
    assert!(token(&c, &steady).await > first);
}

/// A proxy gives one member a wrong date. That member's pings carry its clock before its record does.
#[tokio::test(start_paused = true)]
async fn a_linked_member_with_an_impossible_clock_is_refused_and_reported() {
    let fixture = Fixture::default();
    let (reports, _guard) = Reports::capture();
    let [(_, a), (_, b)] = fixture.hosts().await;
    let first = token(&a, "first").await;

    let server = fixture.kubernetes.client();
    let proxy = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let server = server.clone();
        async move {
            let mut response = server.send(request).await?;
            response.headers_mut().insert("date", "Wed, 01 Jan 3000 00:00:00 GMT".parse().unwrap());
            Ok::<_, kube::Error>(response)
        }
    });
    let builder = fixture.host(&fixture.kubernetes.add_pod("odd"));
    let _odd = builder.client(kube::Client::new(proxy, "default")).join().await.unwrap();
    a.wait_for(|topology| topology.len() == 2, seconds(10)).await.unwrap();

    for owner in [&a, &b] {
        let next = token(&a, &owned_by(owner, "new")).await;
        assert!(next < first + 3600 * 1_000_000, "{next}");
    }
    let lines = reports.lines();
    assert_eq!(
        lines.iter().filter(|line| line.contains("refusing a member's messages")).count(),
        2,
        "{lines:?}"
    );
}

/// The neighbour began its run when the API server's clock was a month ahead of where it is now.
#[tokio::test(start_paused = true)]
async fn a_clock_from_before_the_api_servers_clock_went_back_still_counts() {
    let fixture = Fixture::default();
    let [(_, a)] = fixture.hosts().await;
    let clock = token(&a, "x").await + 30 * 24 * 3600 * 1_000_000;
    let record = json!({"protocol": 3, "kinds": [], "standing": {"generation": 5, "clock": clock}});
    write_record(&fixture.kubernetes, &fixture.kubernetes.add_pod("earlier"), record).await;
    a.wait_for(|topology| topology.len() == 2, seconds(1)).await.unwrap();
    sleep(seconds(1)).await;
    assert!(token(&a, "y").await > clock);
}
