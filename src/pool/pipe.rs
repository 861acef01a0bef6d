//! The pipe that wakes an event loop. Neither end ever blocks.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};

use mio::unix::pipe;

/// Both ends live and die together, so a write never raises `SIGPIPE`.
pub(super) struct Pipe {
    sender: pipe::Sender,
    receiver: pipe::Receiver,
}

impl Pipe {
    pub(super) fn new() -> io::Result<Self> {
        let (sender, receiver) = pipe::new()?;
        Ok(Self { sender, receiver })
    }

    pub(super) fn read_end(&self) -> RawFd {
        self.receiver.as_raw_fd()
    }

    /// Makes the pipe readable. The write can only fail on a full pipe, which is readable already.
    pub(super) fn signal(&self) {
        let _ = (&self.sender).write(&[1]);
    }

    /// Reads all there is. A short read shows that the pipe is empty, and saves asking again.
    pub(super) fn empty(&self) {
        let mut bytes = [0; 64];
        while (&self.receiver).read(&mut bytes).is_ok_and(|count| count == bytes.len()) {}
    }
}
