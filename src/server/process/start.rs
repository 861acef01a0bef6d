//! From a configuration to running loops.

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use bytesize::ByteSize;

use super::control::Control;
use super::reload::Reloader;
use super::{listen, prepare};
use crate::certs::Certificates;
use crate::certs::acme::{self, Renewer};
use crate::config::Sources;
use crate::disk::Workers;
use crate::error::Error;
use crate::memory::DEFAULT_CACHE;
use crate::observe::events::{self, Escaped};
use crate::server::conn::{QuicConfig, TlsConfig};
use crate::server::reactor::{self, Admission, Mailbox, Reactors};
use crate::server::request::{Service, Settings, Shared};
use crate::site::Channel;
use crate::sys::limits::{self, MemoryLimit};
use crate::{pool, sys};

/// The event log's writer and the reloader.
const OTHER_THREADS: usize = 2;

/// Serves until a signal says to stop.
pub fn run(sources: Sources) -> Result<ExitCode, Error> {
    let cannot_start = |error: io::Error| {
        Error::new(format!("cannot start: {error}"))
            .hint("check the limits on open files, threads and memory")
    };
    let config = Arc::new(sources.load()?);
    events::set_level(config.log_level);
    let descriptor_limit = limits::raise_descriptor_limit();
    let memory_limit = MemoryLimit::read(
        config.workers
            + config.loops
            + config.access_logs().len()
            + acme::threads(&config)
            + OTHER_THREADS,
    );
    let budget = prepare::budget(&config, memory_limit)?;
    budget.enforce();
    sys::process::tune_allocator(pool::sizing::cores(), memory_limit);

    if !config.acme_names.is_empty() {
        events::announce(format_args!("{}", acme::terms(&config.authority)));
    }

    // What may need root comes first.
    let user = prepare::find_user(&config)?;
    let certificates = Arc::new(Certificates::default());
    certificates.load(&config)?;
    let listen::Bound { sockets, descriptions, files: _socket_files } =
        listen::bind(&config, &budget, user.as_ref())?;
    let renewer = Renewer::new(&config, &certificates, user.as_ref())?;
    let settings = prepare::settings(Arc::clone(&config), budget, &Default::default())?;
    let workers = Workers::start(&config, descriptor_limit).map_err(cannot_start)?;
    workers.track_secrets(prepare::secrets(&config));
    if let Some(user) = &user {
        prepare::become_user(user, &config)?;
    }

    let has_admin = sockets.listeners.iter().any(|listener| listener.service == Service::Admin);
    let control = Control::new(has_admin).map_err(cannot_start)?;
    let has_tls =
        sockets.listeners.iter().any(|listener| listener.service == Service::Files(Channel::Tls));
    let tls = has_tls.then(|| TlsConfig::new(Arc::clone(&certificates))).transpose();
    let tls = tls.map_err(|error| Error::new(format!("cannot set up TLS: {error}")))?;
    let readiness = readiness(&settings, memory_limit);
    let start_loops = || {
        let polls =
            (0..settings.config.loops).map(|_| mio::Poll::new()).collect::<io::Result<Vec<_>>>()?;
        let mailboxes = polls.iter().map(Mailbox::new).collect::<io::Result<_>>()?;
        let quic = tls.as_ref().filter(|_| !sockets.udp.is_empty());
        let quic = quic.map(|tls| QuicConfig::new(tls, polls.len()).map(Arc::new)).transpose()?;
        let shared = Shared::new(settings, workers, Arc::clone(&certificates), descriptor_limit)?;
        let reactors = Arc::new(Reactors {
            admission: Admission::new(Arc::clone(&shared)),
            shared,
            mailboxes,
            tls,
            quic,
        });
        for (index, poll) in polls.into_iter().enumerate() {
            reactor::spawn(index, poll, &reactors, sockets.clone(), control.exit_guard())?;
        }
        if let Some(renewer) = renewer {
            let shared = Arc::clone(&reactors.shared);
            renewer.spawn(move || Arc::clone(&shared.settings().config))?;
        }
        let commands =
            Reloader { sources, certificates, reactors: Arc::clone(&reactors), memory_limit }
                .spawn()?;
        Ok((reactors, commands))
    };
    let (reactors, commands) = start_loops().map_err(cannot_start)?;
    drop(sockets);

    descriptions
        .iter()
        .chain([&readiness])
        .for_each(|line| events::announce(format_args!("{line}")));
    control
        .supervise(&reactors, &commands)
        .map_err(|error| Error::new(format!("cannot wait for signals: {error}")))
}

/// The last of the start-up lines.
fn readiness(Settings { config, budget, .. }: &Settings, limit: MemoryLimit) -> String {
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let mut line = format!("serving {}", Escaped::path(config.sites[0].root()));
    if config.sites.len() > 1 {
        line += &format!(" and {}", count(config.sites.len() - 1, "more site"));
    }
    line += &format!(" with {}", count(config.workers, "worker"));
    if config.cache_size.is_none() && budget.cache < DEFAULT_CACHE {
        let (cache, bytes) = (ByteSize(budget.cache), ByteSize(limit.bytes));
        line += &format!(
            ", and a cache of only {cache} to fit the memory limit of {bytes} ({})",
            limit.source
        );
    }
    line
}
