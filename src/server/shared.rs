//! What the loops and the main thread have in common.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

use mio::{Poll, Waker};

use super::accept::{Admission, Incoming};
use super::event_loop::MAILBOX;
use super::prepare::prepare_sites;
use crate::config::Config;
use crate::disk::Storage;
use crate::observe::events;
use crate::observe::metrics::Counters;
use crate::observe::sink::{Destination, Sink};
use crate::site::Site;
use crate::site::cache::Cache;

/// About a second of lines at full speed.
const ACCESS_LOG_BUFFER: usize = 32 << 20;

/// Everything that a reload replaces.
pub struct Settings {
    pub config: Arc<Config>,
    /// In the order of `config.sites`.
    pub sites: Vec<Arc<Site>>,
}

impl Settings {
    pub fn new(config: Arc<Config>) -> Self {
        Self { sites: prepare_sites(&config), config }
    }
}

pub struct Shared {
    pub storage: Arc<Storage>,
    pub cache: Cache,
    pub admission: Admission,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub access_log: Arc<Sink>,
    pub event_log: Arc<Sink>,
    /// By loop.
    pub counters: Vec<Counters>,
    pub mailboxes: Vec<Mailbox>,
    /// Questions that requests have put to the pool and that have not completed.
    pub queries: AtomicUsize,
    pub is_stopping: AtomicBool,
    pub descriptor_limit: usize,
    settings: Mutex<Arc<Settings>>,
}

impl Shared {
    pub fn new(
        settings: &Arc<Settings>,
        polls: &[Poll],
        tls: Option<Arc<rustls::ServerConfig>>,
        access_log: Destination,
        descriptor_limit: usize,
    ) -> io::Result<Arc<Self>> {
        let config = &settings.config;
        let mailbox = |poll: &Poll| {
            Ok(Mailbox { messages: Mutex::default(), waker: Waker::new(poll.registry(), MAILBOX)? })
        };
        Ok(Arc::new(Self {
            storage: Storage::start(config, descriptor_limit)?,
            cache: Cache::new(config.cache_size),
            admission: Admission::new(config, descriptor_limit),
            tls,
            access_log: Sink::start("access-log", ACCESS_LOG_BUFFER, access_log)?,
            event_log: events::start()?,
            counters: polls.iter().map(|_| Counters::default()).collect(),
            mailboxes: polls.iter().map(mailbox).collect::<io::Result<_>>()?,
            queries: AtomicUsize::new(0),
            is_stopping: AtomicBool::new(false),
            descriptor_limit,
            settings: Mutex::new(Arc::clone(settings)),
        }))
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn replace_settings(&self, settings: Settings) {
        // The old entries answer for the old sites only, so they are mere weight now.
        self.cache.reset(settings.config.cache_size);
        *self.settings.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(settings);
        self.tell_loops(|| Message::Reload);
    }

    pub fn tell_loops(&self, message: impl Fn() -> Message) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(message()));
    }

    pub fn dropped_log_lines(&self) -> u64 {
        self.access_log.dropped() + self.event_log.dropped()
    }
}

pub enum Message {
    /// A connection that a busier loop has accepted.
    Adopt(Incoming),
    Reload,
    /// Accept no more, and end once the responses under way have.
    Drain,
    /// Close everything now.
    Abort,
}

/// How other threads reach a loop. Workers do not use it: they have the completion queue and its pipe.
pub struct Mailbox {
    messages: Mutex<Vec<Message>>,
    waker: Waker,
}

impl Mailbox {
    pub fn send(&self, message: Message) {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner).push(message);
        // This fails only when the counter is full, and then the loop is awake anyway.
        self.waker.wake().ok();
    }

    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.messages.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
