//! The name of a topic together with the type of its messages.

use std::{borrow::Cow, fmt, marker::PhantomData};

/// A topic whose messages are `T`, for [`Cluster::publish`](crate::Cluster::publish) and
/// [`Cluster::subscribe_to`](crate::Cluster::subscribe_to).
///
/// The name is any text of up to 1,024 bytes, and is compared exactly. A topic costs nothing while it has
/// no subscriber.
pub struct Topic<T> {
    name: Cow<'static, str>,
    pub(super) capacity: usize,
    messages: PhantomData<fn(T) -> T>,
}

impl<T> Topic<T> {
    /// A topic that can be a constant.
    pub const fn new(name: &'static str) -> Self {
        Self::of(Cow::Borrowed(name))
    }

    /// A topic whose name is made at run time, such as a topic for each device.
    pub fn named(name: impl Into<String>) -> Self {
        Self::of(Cow::Owned(name.into()))
    }

    const fn of(name: Cow<'static, str>) -> Self {
        Self { name, capacity: 65_536, messages: PhantomData }
    }

    /// How many messages may wait for one subscriber. When more come, the subscriber misses the oldest. The default
    /// is 65,536, and 0 counts as 1. The waiting messages are also limited to 16 MiB.
    pub const fn capacity(mut self, count: usize) -> Self {
        self.capacity = count;
        self
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Topic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name).finish()
    }
}
