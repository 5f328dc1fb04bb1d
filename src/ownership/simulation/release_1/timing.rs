//! Every duration that the safety of entities rests on.

use std::time::Duration;

/// How often the rules are applied when nothing happens.
pub const TICK: Duration = Duration::from_millis(250);
/// How long a member that has lost most of its peers may go without proof that its view is current.
pub const UNCONFIRMED: Duration = Duration::from_secs(3);
/// How often it asks for that proof.
pub const PROBE: Duration = Duration::from_secs(1);
/// The time that an entity gets to stop when this member is cut off or evicted.
pub const HASTE: Duration = Duration::from_secs(1);
/// A process that was paused for longer may have been taken over from, and ends its entities.
pub const PAUSE_LIMIT: Duration = Duration::from_secs(5);
/// How long after losing a peer its claim is void. It is more than a cut-off member takes to stop its
/// entities: 2.75 s to notice, `UNCONFIRMED` and a `TICK` to miss the API server, and `HASTE`.
pub const TAKEOVER: Duration = Duration::from_secs(8);
