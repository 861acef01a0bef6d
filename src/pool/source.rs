//! Lets a [`mio`] event loop watch a queue of completions.

use std::io;

use mio::event::Source;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::completion::Completions;

/// Register with [`Interest::READABLE`], and call [`Completions::drain`] on each event.
impl<T> Source for Completions<T> {
    fn register(
        &mut self,
        registry: &Registry,
        token: Token,
        interests: Interest,
    ) -> io::Result<()> {
        SourceFd(&self.pipe().read_end()).register(registry, token, interests)
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interests: Interest,
    ) -> io::Result<()> {
        SourceFd(&self.pipe().read_end()).reregister(registry, token, interests)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        SourceFd(&self.pipe().read_end()).deregister(registry)
    }
}
