//! A response's body on its way out, whatever the protocol: what is left, and the worker that is fetching more.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::desk::{Desk, Receipt};
use super::errands::{Sponsor, Wait};
use crate::clock::Moment;
use crate::disk::{Job, Output, transfer, transfer::Sent};
use crate::site::content::{BLOCK, Body, OpenFile, memory_is_tight};

pub struct Download {
    pub body: Body,
    receipt: Receipt,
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
    pub fn new(body: Body, receipt: Receipt) -> Self {
        Self { body, receipt, sent: 0, task: None }
    }

    pub fn advance(&mut self, count: u64) {
        self.sent += count;
        self.body.advance(count);
    }

    pub fn start(&mut self, job: Job, desk: &mut Desk, sponsor: Sponsor<'_>) {
        self.task = Some(desk.transfer(job, sponsor));
    }

    /// Takes in the worker's result. An error means that the response can only end short.
    pub fn settle(&mut self, desk: &Desk) -> io::Result<Fetch> {
        let Some(task) = &self.task else { return Ok(Fetch::Settled(None)) };
        let deadline = task.launched() + desk.config().timeouts.disk;
        let sent = match task.output() {
            None if desk.now < deadline => return Ok(Fetch::Pending(deadline)),
            Some(&Output::Sent(sent)) => {
                self.advance(sent.bytes);
                Some(sent)
            }
            Some(Output::Read(bytes)) => {
                self.body.load(bytes.clone());
                None
            }
            _ => return Err(io::Error::other("storage failed, or did not answer in time")),
        };
        self.task = None;
        Ok(Fetch::Settled(sent))
    }

    /// Records the response, whole or not.
    pub fn end(self, desk: &mut Desk) {
        desk.record(self.receipt, self.sent);
    }
}

/// The job of reading the start of a range. A client that stalls keeps what was read, so when memory is
/// tight that is little.
pub fn read_job(file: &Arc<OpenFile>, range: &Range<u64>, limit: usize, desk: &Desk) -> Job {
    let limit = if memory_is_tight(desk.config().cache_size) { BLOCK } else { limit.max(BLOCK) };
    Job::Read(transfer::Read { file: Arc::clone(file), range: front(range, limit) })
}

/// The start of a range, up to a length.
pub fn front(range: &Range<u64>, limit: usize) -> Range<u64> {
    range.start..range.end.min(range.start + limit as u64)
}
