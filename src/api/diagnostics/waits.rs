//! Writes a few of the member's long waits to its record, because `kubectl ractor` reads only the API server.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::WriteLimit;
use crate::{
    host::{LongWait, MemberContext},
    kubernetes::Api,
    lifecycle::State,
    membership::{WaitGroup, WaitingIdentity, identity_hash},
    provider::Registrar,
};

/// One cause makes many waits begin or end at nearly the same time. The changes within this time share a write.
const GATHERING: Duration = Duration::from_secs(1);
/// Waits that keep changing cause one write in this time. It is long, because a slow database affects every member,
/// and every member reads each write.
const REST: Duration = Duration::from_secs(30);
const MOST_GROUPS: usize = 8;
/// How many identities each group names.
const MOST_IDENTITIES: usize = 4;
/// How many bytes of a kind's name a group has.
const LONGEST_KIND: usize = 128;

/// Writes nothing while no wait is long, or while the long waits stay the same.
pub(in crate::api) async fn record_long_waits(
    member: Arc<MemberContext>,
    registrar: Arc<Registrar>,
    api: Arc<Api>,
) {
    let mut written: Vec<WaitGroup> = registrar.record().waits;
    let mut limit = WriteLimit::new(REST);
    let mut clock = Clock::read(&api);
    while !member.shutdown.is_ending() {
        // The estimate of the server's time wavers, and that must not change a wait that is already written.
        if written.is_empty() {
            clock = Clock::read(&api);
        }
        let groups: Vec<WaitGroup> = group(member.long_waits.all(), &member.me, clock);
        if groups != written {
            written.clone_from(&groups);
            // The registrar logs a failure, and tries again.
            let _ = registrar.amend(|record| record.waits = groups).await;
            limit.rest().await;
        }
        member.long_waits.changed().await;
        sleep(GATHERING).await;
    }
}

/// One moment, on this process's clock and on the API server's.
#[derive(Clone, Copy)]
struct Clock {
    instant: Instant,
    timestamp: Timestamp,
}

impl Clock {
    fn read(api: &Api) -> Self {
        Self { instant: Instant::now(), timestamp: api.now() }
    }

    /// In whole seconds.
    fn time_of(self, instant: Instant) -> Timestamp {
        let later: i64 = instant.saturating_duration_since(self.instant).as_secs() as i64;
        let earlier: i64 = self.instant.saturating_duration_since(instant).as_secs() as i64;
        Timestamp::from_second(self.timestamp.as_second() + later - earlier).unwrap_or(self.timestamp)
    }
}

/// Groups the waits by kind and state, with the longest wait first.
fn group(mut waits: Vec<LongWait>, member_id: &str, clock: Clock) -> Vec<WaitGroup> {
    waits.sort_unstable_by(|one, other| {
        (one.wait.since, &one.identity).cmp(&(other.wait.since, &other.identity))
    });
    let mut groups: BTreeMap<(&str, State), WaitGroup> = BTreeMap::new();
    for LongWait { kind, identity, wait } in waits {
        let since: Timestamp = clock.time_of(wait.since);
        let group = groups.entry((kind, wait.state)).or_insert_with(|| WaitGroup {
            kind: kind[..kind.floor_char_boundary(LONGEST_KIND)].into(),
            state: wait.state.name().into(),
            waits_for: wait.state.waits_for().into(),
            since,
            count: 0,
            identities: Vec::new(),
        });
        group.count += 1;
        if let Some(identity) = identity.filter(|_| group.identities.len() < MOST_IDENTITIES) {
            group.identities.push(WaitingIdentity { hash: identity_hash(member_id, kind, &identity), since });
        }
    }
    let mut groups: Vec<WaitGroup> = groups.into_values().collect();
    groups.sort_by_key(|group| group.since);
    groups.truncate(MOST_GROUPS);
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Wait;

    #[test]
    fn the_groups_stay_small_however_many_actors_wait_and_however_long_their_names_are() {
        let clock = Clock { instant: Instant::now(), timestamp: Timestamp::UNIX_EPOCH };
        let mut waits: Vec<LongWait> = Vec::new();
        for age in 0..20 {
            let kind: &'static str = format!("{age:02}{}", "购".repeat(1000)).leak();
            let wait = Wait { state: State::Starting, since: clock.instant + Duration::from_secs(20 - age) };
            waits.extend((0..50).map(|n| LongWait { kind, identity: Some(n.to_string().into()), wait }));
        }
        let groups: Vec<WaitGroup> = group(waits, "a", clock);
        assert_eq!(groups.len(), MOST_GROUPS);
        assert!(groups[0].kind.starts_with("19") && groups[0].count == 50);
        assert!(serde_json::to_string(&groups).unwrap().len() < 4096);
    }
}
