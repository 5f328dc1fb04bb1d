//! What is particular to workers: the workers of a kind share one queue of jobs, and own nothing. So they are not
//! affected when the view changes or the member loses its lease.

mod breaker;
mod census;
mod hang;
mod leave;
mod pool;
mod runner;
mod sharing;
mod watchdog;

pub(crate) use census::WorkerCensus;
pub(crate) use pool::Pool;
