//! What workers have found, and for how long it may be served. Pure: nothing here does I/O.

pub mod body;
pub mod changes;
pub mod content;
pub mod deltas;
pub mod dictionaries;
pub mod entry;
pub mod extent;
pub mod freshness;
pub mod key;
pub mod open_file;
pub mod realms;
pub mod representation;
pub mod revision;
pub mod site;
pub mod store;
