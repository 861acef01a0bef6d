//! How other threads reach a loop. Workers do not use it: they have the completion queue and its pipe.

use std::io;
use std::sync::{Mutex, PoisonError};

use mio::{Poll, Token, Waker};

use super::admission::Incoming;
use crate::server::conn::Datagram;

pub const MAILBOX: Token = Token(usize::MAX);

const MAX_MESSAGES: usize = 64;

pub enum Message {
    /// A connection that a busier loop has accepted.
    Adopt(Incoming),
    /// For this loop's connections, from the UDP socket with this index.
    Datagrams(usize, Vec<Datagram>),
    Reload,
    /// Accept no more, and end once the responses under way have.
    Drain,
    /// Close everything now.
    Abort,
}

pub struct Mailbox {
    messages: Mutex<Vec<Message>>,
    waker: Waker,
}

impl Mailbox {
    pub fn new(poll: &Poll) -> io::Result<Self> {
        Ok(Self { messages: Mutex::default(), waker: Waker::new(poll.registry(), MAILBOX)? })
    }

    pub fn send(&self, message: Message) {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner).push(message);
        self.wake();
    }

    pub fn wake(&self) {
        // This fails only when the counter is full, and then the loop is awake anyway.
        self.waker.wake().ok();
    }

    /// For what may be lost, so that a loop that is behind does not make the queue grow.
    pub fn send_unless_full(&self, message: Message) {
        if self.messages.lock().unwrap_or_else(PoisonError::into_inner).len() < MAX_MESSAGES {
            self.send(message);
        }
    }

    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.messages.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
