//! Stands in for the pool's `pipe`, together with the edge-triggered `epoll` that watches it.

use std::io;

use shuttle::sync::{Condvar, Mutex};

#[derive(Default)]
pub struct Pipe {
    state: Mutex<State>,
    written: Condvar,
}

#[derive(Default)]
struct State {
    readable: bool,
    /// It has turned readable since the last event.
    edge: bool,
}

impl Pipe {
    pub fn new() -> io::Result<Self> {
        Ok(Self::default())
    }

    /// Only a write to an empty pipe makes an edge, which is the least that `epoll` promises.
    pub fn signal(&self) {
        let mut state = self.state.lock().unwrap();
        state.edge |= !state.readable;
        state.readable = true;
        self.written.notify_one();
    }

    /// `epoll` reports no edge of a descriptor that has stopped being readable.
    pub fn empty(&self) {
        *self.state.lock().unwrap() = State::default();
    }

    pub fn await_event(&self) {
        self.written.wait_while(self.state.lock().unwrap(), |state| !state.edge).unwrap().edge =
            false;
    }
}
