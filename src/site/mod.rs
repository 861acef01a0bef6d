//! The core: it decides every response, for every protocol, from a request and what is known of the files.
//!
//! It does no I/O and takes the time as an argument. When it lacks an answer it returns the [`Query`]; a worker finds
//! the answer, and the core runs again from the top. A cached answer and a worker's are the same entry.

pub mod auth;
mod cors;
mod decide;
mod deciding;
pub mod delta;
pub mod errors;
pub mod head;
pub mod listing;
mod page;
mod present;
pub mod response;
mod visitor;

pub use decide::decide;
pub use deciding::{AnswerSource, Query};
pub use visitor::{Channel, Visitor};
