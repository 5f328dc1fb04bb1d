//! The version of the tables in a SQL database.
//!
//! The table `ractor_kube_format` has a row for each migration. The row names the oldest version whose builds can still
//! use the tables. So a release that only adds to the tables can be rolled out and rolled back.

use super::StoreError;

/// The version of the tables that this build makes.
const VERSION: i32 = 1;

/// Refuses tables that only a later release can use.
pub(super) fn check(oldest_reader: i32) -> Result<(), StoreError> {
    if oldest_reader > VERSION {
        return Err(StoreError::unavailable(format_args!(
            "a newer release of ractor-kube has migrated the tables to version {oldest_reader}, and this build reads \
             only version {VERSION}; deploy the newer release"
        )));
    }
    Ok(())
}
