//! The running server. The loops serve; the main thread starts them, takes signals, and stops them.

mod accept;
mod admin;
mod certificates;
mod connection;
mod connections;
mod control;
mod context;
mod download;
mod acceptor;
mod pending;
mod event_loop;
mod exchange;
mod frontend;
mod http1;
mod http2;
mod transport;
mod listen;
mod recompress;
mod prepare;
mod reload;
mod shared;
mod streams;
mod tempo;
mod tls;
mod auth_cache;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

pub use listen::resolve;
pub use prepare::{check, prepare_sites};

use crate::config::{Config, Sources};
use crate::error::Error;
use crate::observe::events::{self, Escaped};
use crate::site::Channel;
use crate::sys;

/// Serves until a signal says to stop.
pub fn run(sources: Sources) -> Result<ExitCode, Error> {
    let cannot_start = |error: io::Error| {
        Error::new(format!("cannot start: {error}"))
            .hint("check the limits on open files, threads and memory")
    };
    let config = Arc::new(sources.load()?);
    events::set_level(config.log_level);
    let descriptor_limit = sys::raise_descriptor_limit().map_err(cannot_start)?;

    sys::tune_allocator(crate::pool::sizing::cores());

    // What may need root comes first.
    let certificates = Arc::new(certificates::Certificates::default());
    certificates.load(&config)?;
    let (listeners, _socket_files) = listen::bind(&config)?;
    let access_log = prepare::open_access_log(&config)?;
    if let Some(user) = &config.user {
        prepare::become_user(user, &config)?;
    }

    let control = control::Control::new().map_err(cannot_start)?;
    let has_tls =
        listeners.iter().any(|listener| listener.service == listen::Service::Files(Channel::Tls));
    let tls = has_tls.then(|| tls::config(Arc::clone(&certificates))).transpose();
    let tls = tls.map_err(|error| Error::new(format!("cannot set up TLS: {error}")))?;
    let settings = Arc::new(shared::Settings::new(config));
    let polls = (0..settings.config.loops)
        .map(|_| mio::Poll::new())
        .collect::<io::Result<Vec<_>>>()
        .map_err(cannot_start)?;
    let shared = shared::Shared::new(&settings, &polls, tls, access_log, descriptor_limit)
        .map_err(cannot_start)?;
    let urls: Vec<_> = listeners.iter().map(|listener| listener.description.clone()).collect();
    for (index, poll) in polls.into_iter().enumerate() {
        event_loop::spawn(index, poll, &shared, &listeners, control.exit_guard())
            .map_err(cannot_start)?;
    }
    drop(listeners);
    let reloader =
        reload::spawn(sources, certificates, Arc::clone(&shared)).map_err(cannot_start)?;

    urls.iter().for_each(|line| events::announce(format_args!("{line}")));
    announce_readiness(&settings.config);
    drop(settings);
    control
        .supervise(&shared, &reloader)
        .map_err(|error| Error::new(format!("cannot wait for signals: {error}")))
}

fn announce_readiness(config: &Config) {
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let root = config.sites[0].mounts.last().map(|mount| Escaped::path(&mount.root));
    let root = root.expect("a site has a root");
    let others = match config.sites.len() - 1 {
        0 => String::new(),
        more => format!(" and {}", count(more, "more site")),
    };
    events::announce(format_args!(
        "serving {root}{others} with {}",
        count(config.workers, "worker")
    ));
}
