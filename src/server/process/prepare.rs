//! The steps from a configuration to a server that need the file system or root.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this never runs on a loop"
)]

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use rustix::fs::Access;

use crate::cache::site::Site;
use crate::certs::{Certificates, acme};
use crate::config::{self, Config, LogTarget};
use crate::error::Error;
use crate::memory::Budget;
use crate::observe::events::{self, Escaped};
use crate::observe::logs::AccessLogs;
use crate::observe::sink::Destination;
use crate::server::request::Settings;
use crate::site::head::plain_lines;
use crate::sys::file::check_access;
use crate::sys::limits::MemoryLimit;
use crate::sys::process::{self, User};

pub fn budget(config: &Config, limit: MemoryLimit) -> Result<Budget, Error> {
    Budget::new(limit.available, config.cache_size).ok_or_else(|| {
        let [cache, bytes, most] =
            [config.cache_size.unwrap_or(0), limit.bytes, Budget::largest_cache(limit.available)]
                .map(ByteSize);
        Error::new(format!(
            "--cache-size {cache} does not fit the memory limit of {bytes} ({})",
            limit.source
        ))
        .hint(format!("use auto or at most {}MiB, or raise the limit", most.0 >> 20))
    })
}

pub fn prepare_sites(config: &Config) -> Vec<Arc<Site>> {
    let real = |root: &Path| std::fs::canonicalize(root).unwrap_or_else(|_| root.to_owned());
    let prepare = |site: &Arc<config::Site>| {
        let real_roots = site.mounts.iter().map(|mount| real(&mount.root)).collect();
        Site::new(Arc::clone(site), real_roots, plain_lines(Some(site)))
    };
    config.sites.iter().map(prepare).collect()
}

/// Logs the rules that cannot be meant, and the rules files that go unread.
fn report_doubts(config: &Config) {
    for site in &config.sites {
        site.doubts.iter().for_each(|doubt| events::warn(format_args!("{doubt}")));
        if let Some(path) = site.present_rules_files().next().filter(|_| !site.rules_files) {
            events::info(format_args!("to follow {}, add --rules-files", Escaped::path(&path)));
        }
    }
}

/// Finds what would keep the server from starting, short of binding its sockets. Changes nothing.
pub fn check(config: Config) -> Result<(), Error> {
    if let Some(doubt) = config.sites.iter().find_map(|site| site.doubts.first()) {
        return Err(doubt.clone());
    }
    report_doubts(&config);
    // These lines are not the operator's, so they must not keep a reload from going ahead.
    for site in config.sites.iter().filter(|site| site.rules_files) {
        for problem in site.check_rules_files()? {
            events::warn(format_args!("{}", Escaped(problem.what().as_bytes())));
        }
    }
    find_user(&config)?;
    for path in log_files(&config) {
        // Whoever checks may not be who runs the server, so rights prove nothing.
        let directory = path.parent().unwrap_or(path).join(".");
        check_access(&directory, Access::EXISTS).map_err(|error| unusable_log(path, &error))?;
    }
    acme::check(&config)?;
    Certificates::default().load(&config.into())
}

/// With the files in the state directory, which another link or mount could lead to.
pub fn secrets(config: &Config) -> Vec<PathBuf> {
    [config.secrets(), acme::key_files(config)].concat()
}

fn log_files(config: &Config) -> impl Iterator<Item = &Path> {
    config.access_logs().into_iter().filter_map(|target| match target {
        LogTarget::File(path) => Some(&**path),
        LogTarget::Stdout => None,
    })
}

/// The access logs that `earlier` has stay open.
pub fn settings(
    config: Arc<Config>,
    budget: Budget,
    earlier: &AccessLogs,
) -> Result<Settings, Error> {
    report_doubts(&config);
    let access_logs = AccessLogs::open(&config, budget.log, earlier, open_access_log)?;
    Ok(Settings { sites: prepare_sites(&config), config, budget, access_logs })
}

pub fn open_access_log(target: &LogTarget) -> Result<Destination, Error> {
    Ok(match target {
        LogTarget::Stdout => Box::new(io::stdout()),
        LogTarget::File(path) => {
            let file = std::fs::OpenOptions::new().append(true).create(true).open(path);
            let mut file = file.map_err(|error| unusable_log(path, &error))?;
            if ends_inside_line(&file, path).unwrap_or(false) {
                file.write_all(b"\n").ok();
            }
            Box::new(file)
        }
    })
}

/// As a log does whose disk was full when its writer stopped.
fn ends_inside_line(log: &File, path: &Path) -> io::Result<bool> {
    let (metadata, mut last) = (log.metadata()?, [b'\n']);
    if metadata.is_file() && metadata.len() > 0 {
        File::open(path)?.read_exact_at(&mut last, metadata.len() - 1)?;
    }
    Ok(last != [b'\n'])
}

fn unusable_log(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot open the access log {}: {error}", path.display()))
        .hint("its directory must exist, and the server must be allowed to write there")
}

fn unusable_user(user: &str, error: &io::Error) -> Error {
    Error::new(format!("cannot become the user {user}: {error}"))
        .hint("--user takes a user's name or UID:GID, and needs root")
}

pub fn find_user(config: &Config) -> Result<Option<User>, Error> {
    config
        .user
        .as_deref()
        .map(|name| process::find_user(name).map_err(|error| unusable_user(name, &error)))
        .transpose()
}

/// Drops root, and says now what would otherwise fail only at the next renewal or rotation.
pub fn become_user(account: &User, config: &Config) -> Result<(), Error> {
    let user = config.user.as_deref().unwrap_or_default();
    process::become_user(account).map_err(|error| unusable_user(user, &error))?;
    let warn_unless = |path: &Path, ways, action| {
        if let Err(error) = check_access(path, ways) {
            events::warn(format_args!(
                "the user {user} cannot {action} {}: {error}",
                path.display()
            ));
        }
    };
    for pair in config.certificates() {
        warn_unless(&pair.chain, Access::READ_OK, "reread the certificate");
        warn_unless(&pair.key, Access::READ_OK, "reread the certificate's key");
    }
    for path in log_files(config) {
        warn_unless(path, Access::WRITE_OK, "reopen the access log");
    }
    for mount in config.sites.iter().flat_map(|site| &site.mounts) {
        warn_unless(&mount.root, Access::EXEC_OK, "enter the root");
    }
    Ok(())
}
