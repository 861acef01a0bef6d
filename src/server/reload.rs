//! Reads and rereads the files that configure the server, at start and then on a thread of its own.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this never runs on a loop"
)]

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sd_notify::NotifyState;

use super::certificates::Certificates;
use super::shared::{Settings, Shared};
use crate::config::{Config, LogTarget, Sources};
use crate::error::Error;
use crate::observe::events;
use crate::observe::sink::Destination;
use crate::site::Site;
use crate::sys;

const CHECK_CERTIFICATES_EVERY: Duration = Duration::from_millis(500);

pub enum Chore {
    Reload,
    ReopenLog,
}

pub fn spawn(
    sources: Sources,
    certificates: Arc<Certificates>,
    shared: Arc<Shared>,
) -> io::Result<mpsc::SyncSender<Chore>> {
    let (sender, chores) = mpsc::sync_channel(16);
    let run = move || {
        loop {
            match chores.recv_timeout(CHECK_CERTIFICATES_EVERY) {
                Ok(Chore::Reload) => {
                    if let Ok(now) = NotifyState::monotonic_usec_now() {
                        sd_notify::notify(&[NotifyState::Reloading, now]).ok();
                    }
                    match reload(&sources, &certificates, &shared) {
                        Ok(()) => events::info(format_args!("reloaded the configuration")),
                        Err(error) => events::error(format_args!(
                            "reload failed, so the old configuration stays: {error}"
                        )),
                    }
                    sd_notify::notify(&[NotifyState::Ready]).ok();
                }
                Ok(Chore::ReopenLog) => match open_access_log(&shared.settings().config) {
                    Ok(destination) => {
                        shared.access_log.redirect(destination);
                        events::info(format_args!("reopened the access log"));
                    }
                    Err(error) => events::error(format_args!("{error}")),
                },
                Err(RecvTimeoutError::Timeout) => certificates.renew(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    };
    std::thread::Builder::new().name("reload".into()).spawn(run)?;
    Ok(sender)
}

/// Changes nothing unless all of it can be done.
fn reload(sources: &Sources, certificates: &Certificates, shared: &Shared) -> Result<(), Error> {
    let (mut config, old) = (sources.load()?, shared.settings());
    let old = &old.config;
    let access_log =
        (config.access_log != old.access_log).then(|| open_access_log(&config)).transpose()?;

    fn keep<T: Clone + PartialEq>(name: &str, new: &mut T, old: &T) {
        if std::mem::replace(new, old.clone()) != *old {
            events::warn(format_args!("the change to {name} needs a restart"));
        }
    }
    keep("listen, admin or redirect-http", &mut config.listeners, &old.listeners);
    keep("workers", &mut config.workers, &old.workers);
    keep("queue", &mut config.queue, &old.queue);
    keep("loops", &mut config.loops, &old.loops);
    keep("user", &mut config.user, &old.user);

    let config = Arc::new(config);
    certificates.load(&config)?;
    if let Some(destination) = access_log {
        shared.access_log.redirect(destination);
    }
    events::set_level(config.log_level);
    shared.replace_settings(Settings::new(config));
    Ok(())
}

pub fn prepare_sites(config: &Config) -> Vec<Arc<Site>> {
    Site::all(config, |root| std::fs::canonicalize(root).unwrap_or_else(|_| root.to_owned()))
}

/// Finds what would keep the server from starting, short of binding its sockets. Changes nothing.
pub fn check(config: Config) -> Result<(), Error> {
    if let Some(user) = &config.user {
        sys::find_user(user).map_err(|error| unusable_user(user, &error))?;
    }
    if let Some(LogTarget::File(path)) = &config.access_log {
        // Whoever checks may not be who runs the server, so rights prove nothing.
        let directory = path.parent().unwrap_or(path).join(".");
        sys::check_access(&directory, libc::F_OK).map_err(|error| unusable_log(path, &error))?;
    }
    Certificates::default().load(&config.into())
}

pub fn open_access_log(config: &Config) -> Result<Destination, Error> {
    Ok(match &config.access_log {
        None => Box::new(io::sink()),
        Some(LogTarget::Stdout) => Box::new(io::stdout()),
        Some(LogTarget::File(path)) => {
            let file = std::fs::OpenOptions::new().append(true).create(true).open(path);
            Box::new(file.map_err(|error| unusable_log(path, &error))?)
        }
    })
}

fn unusable_log(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot open the access log {}: {error}", path.display()))
        .hint("its directory must exist, and the server must be allowed to write there")
}

fn unusable_user(user: &str, error: &io::Error) -> Error {
    Error::new(format!("cannot become the user {user}: {error}"))
        .hint("--user takes a user's name, and needs root")
}

/// Drops root, and says now what would otherwise fail only at the next renewal or rotation.
pub fn become_user(user: &str, config: &Config) -> Result<(), Error> {
    sys::find_user(user)
        .and_then(|user| sys::become_user(&user))
        .map_err(|error| unusable_user(user, &error))?;
    let warn_unless = |path: &Path, ways, action| {
        if let Err(error) = sys::check_access(path, ways) {
            events::warn(format_args!(
                "the user {user} cannot {action} {}: {error}",
                path.display()
            ));
        }
    };
    for pair in super::certificates::pairs(config) {
        warn_unless(&pair.chain, libc::R_OK, "reread the certificate");
        warn_unless(&pair.key, libc::R_OK, "reread the certificate's key");
    }
    if let Some(LogTarget::File(path)) = &config.access_log {
        warn_unless(path, libc::W_OK, "reopen the access log");
    }
    for mount in config.sites.iter().flat_map(|site| &site.mounts) {
        warn_unless(&mount.root, libc::X_OK, "enter the root");
    }
    Ok(())
}
