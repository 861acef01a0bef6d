//! What all look-ups share.

use std::sync::atomic::AtomicU64;

use super::memfds::Memfds;
use super::verdicts::Verdicts;
use crate::cache::dictionaries::Dictionaries;
use crate::cache::open_file::Closer;
use crate::disk::compress::budget::CpuBudget;
use crate::disk::resolve::Directories;
use crate::disk::secrets::Secrets;
use crate::disk::watch::Watcher;
use crate::memory::MAX_DICTIONARIES;

pub struct Storage {
    pub watcher: Watcher,
    pub directories: Directories,
    pub secrets: Secrets,
    pub dictionaries: Dictionaries,
    pub budget: CpuBudget,
    /// How often a descriptor was wanted and there was none.
    pub descriptor_shortages: AtomicU64,
    pub(super) memfds: Memfds,
    pub(super) verdicts: Verdicts,
    pub(super) close: Closer,
}

impl Storage {
    pub fn new(cores: usize, descriptor_limit: usize, close: Closer) -> Self {
        Self {
            watcher: Watcher::new(),
            directories: Directories::new((descriptor_limit / 32).min(4096)),
            secrets: Secrets::default(),
            dictionaries: Dictionaries::new(MAX_DICTIONARIES),
            budget: CpuBudget::new(cores),
            descriptor_shortages: AtomicU64::new(0),
            memfds: Memfds::new(descriptor_limit / 32),
            verdicts: Verdicts::default(),
            close,
        }
    }
}
