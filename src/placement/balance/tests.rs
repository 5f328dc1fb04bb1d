use std::collections::BTreeMap;

use crate::placement::{Host, KeptKeys, Layout, key, seed};

fn partitions(count: usize) -> KeptKeys {
    KeptKeys::new((0..count).map(|number| key("consumer", &number.to_string())))
}

/// Each host is its own seat.
fn layout(hosts: &[(u64, &KeptKeys)]) -> Layout {
    Layout::new(hosts.iter().map(|(seat, kept)| Host { member: *seat, seat: *seat, kept: Some(kept) }), None)
}

fn hosts(cluster: usize, count: usize, kept: &KeptKeys) -> Vec<(u64, &KeptKeys)> {
    (0..count).map(|index| (seed(&format!("{cluster}-{index}")), kept)).collect()
}

fn shares(layout: &Layout) -> Vec<usize> {
    let mut shares: BTreeMap<u64, usize> = layout.seats.iter().map(|(member, _)| (*member, 0)).collect();
    layout.pins.iter().for_each(|(_, member)| *shares.get_mut(member).unwrap() += 1);
    let mut shares: Vec<usize> = shares.into_values().collect();
    shares.sort();
    shares
}

#[test]
fn shares_differ_by_one_at_the_most() {
    for count in (1..40).chain([256, 2048]) {
        let kept = partitions(count);
        for host_count in 1..14 {
            let shares = shares(&layout(&hosts(count, host_count, &kept)));
            assert_eq!(shares.iter().sum::<usize>(), count);
            assert!(shares[host_count - 1] - shares[0] <= 1, "{shares:?}");
        }
    }
}

#[test]
fn a_canary_runs_the_partitions_that_only_it_was_given_and_the_others_share_the_rest() {
    let (old, new) = (partitions(16), partitions(32));
    let mut hosts = hosts(0, 4, &old);
    hosts.push((7, &new));
    let layout = layout(&hosts);
    assert_eq!(shares(&layout), [4, 4, 4, 4, 16]);
    assert!((16..32).all(|number| layout.pinned_to(key("consumer", &number.to_string())) == Some(7)));
}

#[test]
fn whatever_each_host_was_given_every_key_runs_on_a_host_that_has_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let lists: Vec<KeptKeys> = (0..random.usize(1..7))
            .map(|_| KeptKeys::new((0..20).filter(|_| random.bool()).map(|n| key("k", &n.to_string()))))
            .collect();
        let layout = layout(&(0..).zip(&lists).collect::<Vec<_>>());
        let pins: BTreeMap<u64, u64> = layout.pins.iter().copied().collect();
        assert_eq!(pins.len(), layout.pins.len());
        for key in lists.iter().flat_map(KeptKeys::short_keys) {
            assert!(lists[pins[key] as usize].short_keys().contains(key));
        }
    }
}

/// A leave is the same change backwards.
#[test]
fn a_join_moves_few_more_keys_than_it_has_to() {
    for (count, host_count, most) in [(12, 5, 2.0), (64, 7, 1.6), (1024, 9, 1.3)] {
        let kept = partitions(count);
        let mut moved = 0;
        for cluster in 0..20 {
            let hosts = hosts(cluster, host_count + 1, &kept);
            let (before, after) = (layout(&hosts[1..]), layout(&hosts));
            moved += before.pins.iter().zip(&after.pins).filter(|(before, after)| before != after).count();
        }
        let ratio = moved as f64 / (20 * (count / (host_count + 1))) as f64;
        println!("{count} keys on {host_count} hosts: a join moves {ratio:.2} times the least");
        assert!((1.0..most).contains(&ratio));
    }
}
