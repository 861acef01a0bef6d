//! Builds a cache entry: finds the file, reads one version of it, and gives it its encodings.

mod assemble;
mod deltas;
mod list;
mod load;
mod lookup;
mod memfds;
mod search;
mod siblings;
mod storage;
mod verdicts;

pub use lookup::run;
pub use search::{Lookup, Purpose};
pub use storage::Storage;
