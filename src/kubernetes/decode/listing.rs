//! The objects of a list, from all its pages.

use super::OBJECT_LIMIT;

/// The number of objects asked for in one page.
pub const PAGE_SIZE: usize = 500;
/// The most objects that a list may have. Kubernetes supports 150,000 pods in a cluster.
pub(super) const LIST_LIMIT: usize = 200_000;
/// If more items than this lack even a name, the answer is taken to be no list of objects at all, and not just a
/// damaged list.
const NAMELESS_LIMIT: usize = 100;

pub struct Listing<T> {
    pub objects: Vec<T>,
    /// The names of the objects that could not be read.
    pub unreadable: Vec<String>,
    /// How many unreadable objects had no readable name either.
    pub nameless: usize,
    /// Why the first unreadable object, with or without a name, could not be read.
    pub fault: Option<String>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { objects: Vec::new(), unreadable: Vec::new(), nameless: 0, fault: None }
    }
}

impl<T> Listing<T> {
    /// Adds one item, whose bytes the caller has cut off at `OBJECT_LIMIT`. `name_of` finds the name of an item that
    /// cannot be decoded.
    pub(super) fn add(
        &mut self,
        item: &[u8],
        decode: impl FnOnce() -> Result<T, String>,
        name_of: fn(&[u8]) -> Option<String>,
    ) -> Result<(), String> {
        if self.objects.len() + self.unreadable.len() + self.nameless >= LIST_LIMIT {
            return Err(format!("the list has more than {LIST_LIMIT} objects"));
        }
        let fault = match (item.len() < OBJECT_LIMIT).then(decode) {
            Some(Ok(object)) => {
                self.objects.push(object);
                return Ok(());
            }
            Some(Err(fault)) => fault,
            None => format!("it is longer than {OBJECT_LIMIT} bytes"),
        };
        self.fault.get_or_insert(fault);
        match name_of(item) {
            Some(name) => self.unreadable.push(name),
            None if self.nameless == NAMELESS_LIMIT => {
                return Err("the items of the list are no objects".into());
            }
            None => self.nameless += 1,
        }
        Ok(())
    }
}
