//! Reads a hot extent of a large file for the cache.

use std::sync::Arc;

use super::storage::Storage;
use crate::cache::content::Memory;
use crate::cache::entry::{Entry, Found};
use crate::cache::extent::{EXTENT, Extent};
use crate::cache::realms::Realms;
use crate::clock::Moment;
use crate::disk::proof;
use crate::memory::Reservation;

/// `None` if there is no room, or the file has changed.
pub fn read(extent: &Extent, storage: &Storage) -> Option<Arc<Entry>> {
    let _room = Reservation::optional(EXTENT)?;
    let bytes = proof::read(&storage.watcher, &extent.file, None, extent.range()).ok()?;
    let mut memory = Memory::counted(bytes);
    storage.memfds.promote_hot(&mut memory);
    let found = Found::Extent(memory, Arc::downgrade(&extent.file));
    Some(Entry::new(found, Realms::default(), storage.watcher.changes.begin(Moment::lately()), 0))
}
