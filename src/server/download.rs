//! A response's body on its way out, whatever the protocol: what is left, and the worker that is fetching more.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use socket2::Socket;

use super::context::{LoopContext, LogRecord};
use super::pending::{Waiter, Wait};
use crate::clock::Moment;
use crate::disk::{Job, Output, transfer, transfer::Sent};
use crate::site::content::{BLOCK, Body, Piece, memory_is_tight};

pub struct Download {
    pub body: Body,
    log_record: LogRecord,
    sent: u64,
    task: Option<Wait>,
}

pub enum Fetch {
    /// No worker is busy with it. If one has just sent part of it, this says how that went.
    Settled(Option<Sent>),
    /// A worker is; storage has until this time.
    Pending(Moment),
}

impl Download {
    pub fn new(body: Body, log_record: LogRecord) -> Self {
        Self { body, log_record, sent: 0, task: None }
    }

    pub fn advance(&mut self, count: u64) {
        self.sent += count;
        self.body.advance(count);
    }

    /// Takes up to `count` bytes off the next piece, which must be in memory.
    pub fn take(&mut self, count: usize) -> Bytes {
        let taken = self.body.take(count);
        self.sent += taken.len() as u64;
        taken
    }

    /// Has a worker send up to `limit` bytes of the next piece, which must be on disk.
    pub fn send(
        &mut self,
        socket: &Arc<Socket>,
        limit: usize,
        context: &mut LoopContext,
        waiter: Waiter<'_>,
    ) {
        let Some(Piece::Disk { file, range }) = self.body.next() else { return };
        let range = range.start..range.end.min(range.start + limit as u64);
        let job =
            Job::Send(transfer::Send { socket: Arc::clone(socket), file: Arc::clone(file), range });
        self.task = Some(context.transfer(job, waiter));
    }

    /// Has a worker read about `limit` bytes, from the next piece on, which must be on disk.
    pub fn read(&mut self, limit: usize, context: &mut LoopContext, waiter: Waiter<'_>) {
        let Some(Piece::Disk { file, .. }) = self.body.next() else { return };
        // A client that stalls keeps what was read.
        let limit =
            if memory_is_tight(context.config().cache_size) { BLOCK } else { limit.max(BLOCK) };
        let job = Job::Read(transfer::Read {
            file: Arc::clone(file),
            ranges: self.body.disk_ranges(limit as u64),
        });
        self.task = Some(context.transfer(job, waiter));
    }

    /// Takes in the worker's result. An error means that the response can only end short.
    pub fn settle(&mut self, context: &LoopContext) -> io::Result<Fetch> {
        let Some(task) = &self.task else { return Ok(Fetch::Settled(None)) };
        let deadline = task.launched + context.config().timeouts.disk;
        let sent = match task.output() {
            None if context.now < deadline => return Ok(Fetch::Pending(deadline)),
            Some(&Output::Sent(sent)) => {
                self.advance(sent.bytes);
                Some(sent)
            }
            Some(Output::Read(chunks)) => {
                self.body.load(chunks);
                None
            }
            _ => return Err(io::Error::other("storage failed, or did not answer in time")),
        };
        self.task = None;
        Ok(Fetch::Settled(sent))
    }

    /// Records the response, whole or not.
    pub fn end(self, context: &mut LoopContext) {
        context.record(self.log_record, self.sent);
    }
}
