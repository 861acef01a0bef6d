//! The pipe that wakes an event loop. Neither end ever blocks.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use mio::event::Source;
use mio::unix::{SourceFd, pipe};
use mio::{Interest, Registry, Token};

use super::completion::Completions;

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

/// Register with [`Interest::READABLE`], and call [`Completions::drain`] on each event.
impl<T> Source for Completions<T> {
    fn register(
        &mut self,
        registry: &Registry,
        token: Token,
        interests: Interest,
    ) -> io::Result<()> {
        SourceFd(&self.pipe().receiver.as_raw_fd()).register(registry, token, interests)
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interests: Interest,
    ) -> io::Result<()> {
        SourceFd(&self.pipe().receiver.as_raw_fd()).reregister(registry, token, interests)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        SourceFd(&self.pipe().receiver.as_raw_fd()).deregister(registry)
    }
}
