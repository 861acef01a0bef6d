//! The steps from a configuration to a server that need the file system or root.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this never runs on a loop"
)]

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::certificates::Certificates;
use crate::config::{Config, LogTarget};
use crate::error::Error;
use crate::observe::events;
use crate::observe::sink::Destination;
use crate::site::Site;
use crate::sys;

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
