//! A record of what has really happened, for the checker.

use std::{fmt, ops::AddAssign};

use super::{ENTITIES, actor::Activation, delivery::Casts, exceptions::Facts};
use crate::membership::Standing;

/// Declares [`Tally`] with these counts.
macro_rules! tally {
    ($($(#[$doc:meta])* $count:ident,)*) => {
        /// Counts what has happened, because a simulation in which too little happened proves nothing.
        #[derive(Clone, Copy, Default)]
        pub struct Tally {
            $($(#[$doc])* pub $count: u64,)*
        }

        impl AddAssign for Tally {
            fn add_assign(&mut self, other: Self) {
                $(self.$count += other.$count;)*
            }
        }

        impl fmt::Display for Tally {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&[$(format!("{}={}", stringify!($count), self.$count)),*].join(" "))
            }
        }
    };
}

tally! {
    activations,
    moves,
    terms,
    kills,
    /// How often a member released a single identity to a peer that had asked for it, while the member still claimed
    /// the identity's region.
    single_releases,
    seats_inherited,
    seats_lost_in_contests,
    seats_given_up,
    declarations,
    writes,
    reads,
    messages,
    /// The accepted casts. The next three counts say what became of them.
    casts,
    handled,
    dead_letters,
    died,
    /// The handled casts that were delayed.
    delayed,
    forwarded,
    forwarded_to_next_term,
    /// The activations that acted after a successor had started, because their work had begun before a freeze.
    overlaps_of_begun_work,
    /// The activations that overlapped with a successor, because their member was removed and did not hear of it.
    overlaps_of_removed_members,
    /// The replies of durable actors.
    replies,
    /// The replies that lacked a successor's turn, because their member was removed and did not hear of it.
    stale_replies_of_removed_members,
    /// The writes that were sent again after their deadline.
    repeated_writes,
    /// The writes whose row another activation had claimed.
    refused_writes,
    /// The loads that replaced a higher token.
    replaced_tokens,
}

#[derive(Default)]
pub struct Ledger {
    pub tally: Tally,
    /// The last activation of each identity on each member, oldest first.
    pub latest: [Vec<Activation>; ENTITIES + 1],
    /// The serial numbers of the activations in `overlaps_of_removed_members`, so that each is counted once.
    pub counted: Vec<u64>,
    pub members: Vec<Facts>,
    pub casts: Casts,
}

impl Ledger {
    pub fn wrote(&mut self, old: &Standing, new: &Standing) {
        self.tally.writes += 1;
        self.tally.declarations += new.declared.iter().filter(|it| !old.declared.contains(it)).count() as u64;
    }
}
