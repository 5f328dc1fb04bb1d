//! What is particular to workers: the workers of a kind share one queue of jobs, and own nothing. So they are not
//! affected when the view changes or the member loses its lease.

mod census;
mod leave;
mod pool;
mod runner;

pub(crate) use census::WorkerCensus;
pub(crate) use pool::Pool;
