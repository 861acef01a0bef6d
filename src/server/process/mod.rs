//! The process around the loops: start-up, listeners, signals, reloads and the drain.

mod control;
mod listen;
mod notify;
mod prepare;
mod reload;
mod start;
mod urls;

pub use listen::resolve;
pub use prepare::{check, prepare_sites};
pub use start::run;
