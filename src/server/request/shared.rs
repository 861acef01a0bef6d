//! What the loops and the main thread have in common.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::limiter::RequestLimiter;
use crate::cache::site::Site;
use crate::cache::store::Cache;
use crate::certs::Certificates;
use crate::clock::Moment;
use crate::config::Config;
use crate::disk::Workers;
use crate::memory::Budget;
use crate::observe::events;
use crate::observe::logs::AccessLogs;
use crate::observe::metrics::Counters;
use crate::observe::sink::Sink;
use crate::sys::limits::SocketBuffers;

/// Everything that a reload replaces.
pub struct Settings {
    pub config: Arc<Config>,
    /// In the order of `config.sites`.
    pub sites: Vec<Arc<Site>>,
    pub budget: Budget,
    pub access_logs: AccessLogs,
}

pub struct Shared {
    pub workers: Arc<Workers>,
    pub cache: Cache,
    pub certificates: Arc<Certificates>,
    pub request_limiter: RequestLimiter,
    pub event_log: Arc<Sink>,
    /// By loop.
    pub counters: Vec<Counters>,
    /// By loop: its public connections, with those that are on their way to it.
    pub connections: Vec<AtomicUsize>,
    /// Look-ups that requests have posted and that have not completed.
    pub lookups: AtomicUsize,
    pub is_stopping: AtomicBool,
    pub started: Moment,
    pub descriptor_limit: usize,
    pub socket_buffers: SocketBuffers,
    settings: Mutex<Arc<Settings>>,
}

impl Shared {
    pub fn new(
        settings: Settings,
        workers: Arc<Workers>,
        certificates: Arc<Certificates>,
        descriptor_limit: usize,
    ) -> io::Result<Arc<Self>> {
        let Settings { config, sites, budget, .. } = &settings;
        workers.set_sites(sites);
        workers.dictionaries().set_capacity(budget.dictionaries);
        Ok(Arc::new(Self {
            workers,
            cache: Cache::new(budget.cache),
            certificates,
            request_limiter: RequestLimiter::new(),
            event_log: events::start()?,
            counters: (0..config.loops).map(|_| Counters::default()).collect(),
            connections: (0..config.loops).map(|_| AtomicUsize::new(0)).collect(),
            lookups: AtomicUsize::new(0),
            is_stopping: AtomicBool::new(false),
            started: Moment::now(),
            descriptor_limit,
            socket_buffers: SocketBuffers::read(),
            settings: Mutex::new(Arc::new(settings)),
        }))
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The loops must then be told.
    pub fn replace_settings(&self, settings: Settings) {
        // The old entries answer for the old sites only, so they are mere weight now.
        self.cache.reset(settings.budget.cache);
        self.workers.set_sites(&settings.sites);
        self.workers.dictionaries().set_capacity(settings.budget.dictionaries);
        *self.settings.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(settings);
    }

    pub fn connection_count(&self) -> usize {
        self.connections.iter().map(|count| count.load(Ordering::Relaxed)).sum()
    }
}
