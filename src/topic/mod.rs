//! Publish and subscribe across the cluster.
//!
//! Each member tells its peers which topics it subscribes to. A publisher numbers the messages for each subscribing
//! peer, even the messages that it cannot send. So a gap in the numbers tells a subscriber how many messages it has
//! missed.
//!
//! A *farewell* is the last frame on a link that a member closes on purpose.

mod audience;
mod broker;
mod census;
mod frame;
mod inbox;
mod interests;
mod name;
mod subscription;

pub(crate) use broker::Broker;
pub(crate) use census::TopicCensus;
pub use inbox::Missed;
pub use name::Topic;
pub use subscription::Subscription;
