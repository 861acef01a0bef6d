//! Serves short stretches of large files from cached extents, and decides which extents are hot.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;

use crate::cache::body::Body;
use crate::cache::content::Piece;
use crate::cache::entry::Found;
use crate::cache::extent::{self, EXTENT, Extent, ExtentId};
use crate::cache::store::Cache;
use crate::clock::Moment;
use crate::memory;

/// A longer body is a download, which would only push other files out.
const MAX_BODY: u64 = 4 << 20;
/// An extent is read once this much has been asked of it within `PERIOD`, so reading it adds little to what it has cost.
const HOT: u64 = 8 * EXTENT;
const PERIOD: Duration = Duration::from_secs(10);
/// A trip to a worker costs about as much as sending this much.
const TRIP: u64 = 32 << 10;
const SLOTS: usize = 4096;

/// How much has lately been asked of the extents that are not cached. Two in one slot push each other out.
#[derive(Default)]
pub struct Demand(Vec<Slot>);

#[derive(Clone, Copy, Default)]
struct Slot {
    id: ExtentId,
    bytes: u64,
    expires: Moment,
}

impl Demand {
    /// The same body in memory, if all its extents are cached. `read` is told of those that have become hot.
    pub fn substitute(
        &mut self,
        body: &Body,
        cache: &Cache,
        now: Moment,
        mut read: impl FnMut(Extent),
    ) -> Option<Body> {
        let is_usable =
            body.file()?.is_settled() && body.len() <= MAX_BODY.min(cache.capacity() / 8);
        let mut loaded = (is_usable && !memory::is_tight()).then(Body::default)?;
        let mut is_whole = true;
        for piece in body.pieces() {
            let Piece::Disk { file, range } = piece else {
                loaded.push_front(piece.clone());
                continue;
            };
            for (number, part) in extent::split(range.clone()).rev() {
                let id = ExtentId::new(file, number);
                if let Some(Found::Extent(memory, _)) =
                    cache.get(id.key()).as_ref().map(|it| &it.found)
                {
                    loaded.push_front(Piece::Memory(memory.clone()).slice(&part));
                    continue;
                }
                is_whole = false;
                if self.add(id, TRIP.max(part.end - part.start), now) {
                    read(Extent { file: Arc::clone(file), number });
                }
            }
        }
        is_whole.then_some(loaded)
    }

    /// Returns whether this has made it hot, which happens once in a period.
    fn add(&mut self, id: ExtentId, bytes: u64, now: Moment) -> bool {
        self.0.resize(SLOTS, Slot::default());
        let slot = &mut self.0[FixedState::default().hash_one(id) as usize % SLOTS];
        if slot.id != id || now >= slot.expires {
            *slot = Slot { id, bytes: 0, expires: now + PERIOD };
        }
        slot.bytes += bytes;
        (HOT..HOT + bytes).contains(&slot.bytes)
    }
}
