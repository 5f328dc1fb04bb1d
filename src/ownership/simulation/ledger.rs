//! A record of what has happened, for the checker.

use std::ops::AddAssign;

use super::{IDENTITIES, process::Activation};
use crate::membership::{MemberKey, Standing};

/// Counts what has happened, because a simulation in which too little happened proves nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub activations: u64,
    pub moves: u64,
    /// How often a member released a single identity to a peer that had asked for it, while the member still claimed
    /// the identity's region.
    pub single_releases: u64,
    pub declarations: u64,
    pub writes: u64,
    pub reads: u64,
    pub messages: u64,
    /// Overlaps with an activation on a removed member that was part of a cut-off majority. Only the token stops
    /// these.
    pub left_to_the_token: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.activations += other.activations;
        self.moves += other.moves;
        self.single_releases += other.single_releases;
        self.declarations += other.declarations;
        self.writes += other.writes;
        self.reads += other.reads;
        self.messages += other.messages;
        self.left_to_the_token += other.left_to_the_token;
    }
}

#[derive(Default)]
pub struct Ledger {
    pub tally: Tally,
    /// The last activation of each identity on each member, oldest first.
    pub latest: [Vec<(usize, Activation)>; IDENTITIES],
    /// Pairs of a removed member and a successor that took over while the removed member was part of a cut-off
    /// majority.
    pub exempt: Vec<(usize, usize)>,
    /// Each member's voters, as last written.
    pub voters: Vec<(usize, Vec<MemberKey>)>,
}

impl Ledger {
    pub fn wrote(&mut self, member: usize, old: &Standing, new: &Standing) {
        self.tally.writes += 1;
        self.tally.declarations += new.declared.iter().filter(|it| !old.declared.contains(it)).count() as u64;
        self.voters.retain(|(writer, _)| *writer != member);
        self.voters.push((member, new.voters.clone()));
    }
}
