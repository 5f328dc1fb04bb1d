//! The other members, kept up to date from the view and the links.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;

use super::{
    control::{PodName, Runner},
    older,
    peer::Peer,
    timing::{Timing, WITHOUT_STANDING},
    token::Tokens,
};
use crate::{
    Topology,
    membership::{MemberKey, Profiles, Standing},
};

/// How many members that have left are remembered, to answer questions about them.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Peers {
    known: BTreeMap<MemberKey, Peer>,
    /// The peers that have left and are over, newest first. They are kept apart so that the rules need not iterate
    /// over them.
    former: VecDeque<(MemberKey, Peer)>,
    /// [`Profiles::departures`] as last seen.
    departures: u64,
    /// Something that claims depend on has changed.
    pub changed: bool,
    /// How often a run has been found to be over, or has been declared.
    pub stops: u64,
    pub spans_namespaces: bool,
    unconfirmed: BTreeMap<MemberKey, RecordedStop>,
}

/// A record's word that a peer's runs up to `run` are over, and had no token above `ceiling`.
struct RecordedStop {
    run: u64,
    ceiling: u64,
    seen: Instant,
}

impl Peers {
    pub fn iter(&self) -> impl Iterator<Item = (MemberKey, &Peer)> + Clone {
        self.known.iter().map(|(member_key, peer)| (*member_key, peer))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (MemberKey, &mut Peer)> {
        self.known.iter_mut().map(|(member_key, peer)| (*member_key, peer))
    }

    /// The peer with this member key, even if it is a former peer.
    pub fn get(&self, member_key: MemberKey) -> Option<&Peer> {
        self.known
            .get(&member_key)
            .or_else(|| self.former().find(|(former, _)| *former == member_key).map(|(_, peer)| peer))
    }

    /// Whether the peer has not been moved to the former peers. A peer stays current at least while it is in the view
    /// or is linked, and, if this member runs actors, while the peer may still be running.
    pub fn is_current(&self, member_key: MemberKey) -> bool {
        self.known.contains_key(&member_key)
    }

    pub fn former(&self) -> impl Iterator<Item = (MemberKey, &Peer)> {
        self.former.iter().map(|(member_key, peer)| (*member_key, peer))
    }

    /// The peer, which is added if it is new. `id` is empty for a peer that we have only been asked about.
    pub fn entry(&mut self, member_key: MemberKey, id: &str, now: Instant) -> &mut Peer {
        let peer = self.known.entry(member_key).or_insert_with(|| {
            let place = self.former.iter().position(|(former, _)| *former == member_key);
            place
                .and_then(|place| self.former.remove(place))
                .map_or_else(|| Peer::new(id, now), |(_, peer)| peer)
        });
        if peer.id.is_empty() {
            peer.id = id.into();
        }
        peer
    }

    /// The ids of the linked peers.
    pub fn linked(&self) -> impl Iterator<Item = &str> {
        self.known.values().filter(|peer| peer.unlinked.is_none()).map(|peer| &*peer.id)
    }

    /// The peers that may be running, whose pings we would answer, and that `is_wanted` accepts.
    pub fn runners(&self, is_wanted: impl Fn(&Peer) -> bool) -> Vec<Runner> {
        let runners = self.known.values().filter(|peer| {
            let may_ask = peer.outside.is_none() || peer.unlinked.is_none();
            peer.may_be_running() && may_ask && peer.refused < u64::MAX && is_wanted(peer)
        });
        runners
            .filter_map(|peer| {
                Some(Runner { id: peer.id.to_string(), run: peer.run, pod: peer.pod.clone()? })
            })
            .collect()
    }

    /// Takes in the `runners` that the view does not show, so that we find out whether they have stopped.
    pub fn hear_of(&mut self, me: MemberKey, runners: &[Runner], now: Instant) {
        for Runner { id, run, pod } in runners.iter().filter(|runner| runner.pod.is_valid()) {
            let member_key = MemberKey::of(id);
            if member_key != me && self.get(member_key).is_none_or(|peer| peer.outside.is_some()) {
                self.changed = true;
                let peer = self.entry(member_key, id, now);
                peer.run = peer.run.max(*run);
                peer.pod.get_or_insert_with(|| pod.clone());
            }
        }
    }

    /// Whether any peer has given up this generation of ours.
    pub fn refuse(&self, generation: u64) -> bool {
        self.known.values().any(|peer| peer.refuses_us == Some(generation))
    }

    /// Notes that a peer's runs up to `run` are over, and had no token above `ceiling`.
    pub fn stop(&mut self, member_key: MemberKey, run: u64, ceiling: u64, tokens: &Tokens) {
        if let Some(peer) = self.known.get_mut(&member_key).filter(|peer| peer.stopped < run) {
            tokens.pass(ceiling);
            peer.stopped = run;
            self.changed = true;
            self.stops += 1;
        }
    }

    /// Notes a declaration that `witness` has made, and may not have written yet.
    pub fn note_declaration(&mut self, member_key: MemberKey, generation: u64, witness: MemberKey) {
        if let Some(peer) = self.known.get_mut(&member_key) {
            peer.declared_by.retain(|_, earlier| *earlier >= generation);
            peer.declared_by.insert(witness, generation);
            self.stops += 1;
        }
    }

    /// Forgets a run that the peer has named, and whose first write had not landed at `unwritten_at`. `standing` is what
    /// the peer's pod had then.
    ///
    /// The run does not count as stopped, because its write may still land. The run then begins after ours, and so has to
    /// link with us before it starts anything.
    pub fn forget_unwritten_run(
        &mut self,
        member_key: MemberKey,
        standing: &Standing,
        unwritten_at: Instant,
    ) {
        let has_been_unlinked = |peer: &&mut Peer| peer.unlinked.is_some_and(|since| since <= unwritten_at);
        if let Some(peer) = self.known.get_mut(&member_key).filter(has_been_unlinked)
            && peer.run > standing.generation
        {
            peer.run = peer.shown_run.max(standing.run);
            self.changed = true;
        }
    }

    /// Like `stop`, for what a record shows.
    ///
    /// A member that has been removed must not learn its successor's clock, or its tokens would rise above the
    /// successor's. One watch shows our removal before any record that has such a clock, but the watch of another
    /// namespace can be ahead. So with several namespaces, a higher clock waits for a read of our own pod.
    fn note_recorded_stop(
        &mut self,
        member_key: MemberKey,
        run: u64,
        ceiling: u64,
        tokens: &Tokens,
        now: Instant,
    ) {
        if !self.spans_namespaces || ceiling <= tokens.clock() {
            return self.stop(member_key, run, ceiling, tokens);
        }
        let is_news: bool = self.known.get(&member_key).is_some_and(|peer| peer.stopped < run);
        if is_news && self.unconfirmed.get(&member_key).is_none_or(|stop| stop.run < run) {
            self.unconfirmed.insert(member_key, RecordedStop { run, ceiling, seen: now });
        }
    }

    /// Applies the recorded stops that were seen before `confirmed`, which is when a read was sent that showed this
    /// process as a member. Returns whether other stops still wait for such a read.
    pub fn confirm_stops(&mut self, confirmed: Option<Instant>, tokens: &Tokens) -> bool {
        let is_due = |_: &MemberKey, stop: &mut RecordedStop| {
            Some(stop.seen) <= confirmed || stop.ceiling <= tokens.clock()
        };
        for (member_key, stop) in self.unconfirmed.extract_if(.., is_due).collect::<Vec<_>>() {
            self.stop(member_key, stop.run, stop.ceiling, tokens);
        }
        self.unconfirmed.retain(|member_key, stop| {
            self.known.get(member_key).is_some_and(|peer| peer.stopped < stop.run)
        });
        !self.unconfirmed.is_empty()
    }

    /// Takes in the view. `kinds` are the kinds of entity that this member hosts.
    ///
    /// Returns whether a member has left that may have begun a run which our view never showed.
    pub fn observe(
        &mut self,
        me: MemberKey,
        kinds: &[&str],
        topology: &Topology,
        profiles: &Profiles,
        tokens: &Tokens,
        now: Instant,
    ) -> bool {
        self.changed = true;
        let mut unexplained =
            profiles.departures - std::mem::replace(&mut self.departures, profiles.departures);
        let has_just_left = |peer: &Peer| peer.outside.is_none() && topology.member(&peer.id).is_none();
        for peer in self.known.values_mut().filter(|peer| has_just_left(peer)) {
            peer.outside = Some(now);
            let explained = peer.profile.is_some() && (peer.may_be_running() || peer.has_ended());
            unexplained = unexplained.saturating_sub(explained.into());
        }
        for member in topology.members() {
            let member_key = MemberKey::of(member.id());
            if member_key == me || !(older::is_peer(member, kinds) || self.is_current(member_key)) {
                continue;
            }
            let peer = self.entry(member_key, member.id(), now);
            peer.outside = None;
            peer.member = Some(member.clone());
            let Some(profile) = profiles.get(member_key) else {
                if member.has_older_protocol() {
                    // The peer's record says nothing of runs, so the peer counts as running for as long as it is a
                    // member.
                    peer.run = peer.stopped.saturating_add(1);
                }
                continue;
            };
            let standing = &profile.standing;
            let down = profiles.down(member_key);
            peer.run = peer.run.max(standing.run);
            peer.shown_run = peer.shown_run.max(standing.run);
            if peer.profile.replace(profile.clone()).is_none() {
                let namespace = member.namespace().into();
                let name = member.pod().into();
                peer.pod =
                    Some(PodName { namespace, name, uid: profile.uid.clone(), started: profile.started });
            }
            match down {
                Some((verdict, _)) => {
                    self.note_recorded_stop(member_key, verdict.run, verdict.ceiling, tokens, now)
                }
                None if standing.run == 0 => {
                    self.note_recorded_stop(member_key, standing.generation, standing.clock, tokens, now)
                }
                None => {}
            }
        }
        unexplained > 0
    }

    /// Starts every wait for a peer afresh. After a pause of this process, the peers' silence proves nothing.
    pub fn wake(&mut self, timing: Timing, now: Instant) {
        for peer in self.known.values_mut() {
            peer.health.heard = now;
            peer.promised = peer.promised.max(now + timing.promise());
            peer.declaring.abandon();
        }
    }

    /// Updates the health of the links, and moves the peers that are over to the former peers. A member that runs no
    /// actors does not find out whether a peer has stopped, and does not need to, so it does not wait for that.
    pub fn review(&mut self, runs_actors: bool, timing: Timing, now: Instant) {
        for peer in self.known.values_mut() {
            peer.health.review(timing, now);
            let has_no_standing = peer.is_older() && peer.profile.is_none();
            let is_long_gone = peer.outside.is_some_and(|since| since + WITHOUT_STANDING <= now);
            if has_no_standing && is_long_gone && peer.may_be_running() {
                peer.stopped = peer.run;
                self.changed = true;
            }
        }
        let over = |_: &MemberKey, peer: &mut Peer| {
            let settled = !runs_actors || !peer.may_be_running();
            peer.outside.is_some() && peer.unlinked.is_some() && peer.promised <= now && settled
        };
        self.known.extract_if(.., over).for_each(|former| self.former.push_front(former));
        self.former.truncate(REMEMBERED);
    }
}
