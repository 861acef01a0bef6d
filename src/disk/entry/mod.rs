//! Builds a cache entry: finds the file, reads one version of it, and gives it its encodings.

mod archive;
mod assemble;
mod deltas;
pub mod extent;
mod list;
mod load;
mod lookup;
mod memfds;
mod roots;
mod rules;
mod search;
mod siblings;
mod storage;
mod verdicts;
mod zip;

pub use archive::{Archive, Chunk};
pub use lookup::run;
pub use roots::Roots;
pub use search::{Lookup, Purpose};
pub use storage::Storage;
