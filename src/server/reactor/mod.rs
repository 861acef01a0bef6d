//! The mio loop: accepting, the ready list, timers and completions.

mod accept;
mod acceptor;
mod admission;
mod coalescing;
mod connections;
mod datagrams;
mod event_loop;
mod mailbox;
mod reclaim;
mod timers;

pub use admission::{Admission, Listener};
pub use event_loop::{Reactors, Sockets, spawn};
pub use mailbox::{Mailbox, Message};
