//! The tasks that bring a body from disk, and the choice between `sendfile` and a copy.

use std::sync::{Arc, Mutex};

use super::context::LoopContext;
use super::pending::{Wait, Waiter};
use crate::cache::body::{Body, Folder};
use crate::cache::content::Piece;
use crate::cache::open_file::{BLOCK, Digests};
use crate::disk::{Archive, Job, transfer};
use crate::sys::socket::Stream;

/// What one task sends or reads, at most. It bounds how long other tasks wait for its worker.
const MAX_SEND: u64 = 2 << 20;
const MAX_READ: usize = 252 << 10;

#[derive(Default)]
pub struct Download {
    /// If its file is recent.
    pub digests: Option<Arc<Digests>>,
    pub task: Option<Wait>,
    /// Once it has begun, if the body is one.
    archive: Option<Arc<Mutex<Archive>>>,
}

impl Download {
    /// Has a worker move up to `limit` bytes from the body's next piece on, which must be on disk or in an archive. They go straight to
    /// `socket`, if there is one and they may; returns whether they do.
    pub fn fetch(
        &mut self,
        body: &Body,
        limit: usize,
        socket: Option<&Arc<dyn Stream>>,
        waiter: Waiter<'_>,
        context: &mut LoopContext,
    ) -> bool {
        if let Some(folder) = &body.archive {
            let begin = || Arc::new(Mutex::new(Archive::new(Folder::clone(folder))));
            let archive = Arc::clone(self.archive.get_or_insert_with(begin));
            self.task =
                Some(context.transfer(Job::Archive(archive, limit.clamp(BLOCK, MAX_READ)), waiter));
            return false;
        }
        let Some(Piece::Disk { file, range }) = body.next() else { return false };
        let socket = socket.filter(|_| self.digests.is_none() && file.allows_sendfile());
        let direct = socket.map_or(0, |socket| sendfile_allowance(body.len(), &**socket, context));
        let count = direct.min(MAX_SEND).min(range.end - range.start);
        let file = Arc::clone(file);
        let job = match socket.filter(|_| count > BLOCK as u64) {
            Some(socket) => {
                let range = range.start..range.start + count.min(limit as u64);
                Job::Send(transfer::Send { socket: Arc::clone(socket), file, range })
            }
            None => {
                // Digests are of whole blocks. To read more and trim it would waste time, and fragment the heap.
                let unit = if self.digests.is_some() { BLOCK } else { 1 };
                let ranges = body.disk_ranges((limit.clamp(BLOCK, MAX_READ) / unit * unit) as u64);
                Job::Read(transfer::Read { file, digests: self.digests.clone(), ranges })
            }
        };
        let is_direct = matches!(job, Job::Send(_));
        self.task = Some(context.transfer(job, waiter));
        is_direct
    }
}

/// How many of the bytes that are left may go by `sendfile`.
///
/// That queues the file's own pages, so a write can change them until the last queue has let them go. On this
/// machine that is the client's. The body therefore ends with more copied bytes than the queues can hold: when the
/// last of those is read and proved, the pages are gone, and the proof covers them.
fn sendfile_allowance(left: u64, socket: &dyn Stream, context: &LoopContext) -> u64 {
    let buffers = context.shared.socket_buffers;
    // A queue may overshoot by a packet, and the last read is not in it yet.
    let for_remote = left.saturating_sub(buffers.send + 2 * MAX_READ as u64);
    let for_local = for_remote.saturating_sub(buffers.receive);
    if for_local < MAX_SEND && for_remote > 0 && !socket.may_be_local() {
        for_remote
    } else {
        for_local
    }
}
