//! The files in `--state-dir`, whose format `docs/operations.md` describes.
//!
//! Each is replaced whole and synced, by whoever holds its lock. One that cannot be understood is an error, and is never
//! replaced. All calls go through one descriptor, since after `--user` the way there may be shut.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::certificate::Issued;
use crate::config::Config;
use crate::error::Error;
use crate::sys::process::User;

const VERSION: &str = "1";
/// No host's name has an underscore.
pub const ACCOUNT: &str = "_account";

pub struct State {
    /// One authority's.
    directory: File,
    path: PathBuf,
}

/// The files with keys, as they are and while they are written.
pub fn key_files(config: &Config) -> Vec<PathBuf> {
    let Some(directory) = authority_path(config) else { return Vec::new() };
    let files = config
        .acme_names
        .iter()
        .map(|name| format!("{name}.pem"))
        .chain([format!("{ACCOUNT}.json")]);
    files.flat_map(|file| [directory.join(format!("{file}.new")), directory.join(file)]).collect()
}

/// `None` if no name needs one.
fn authority_path(config: &Config) -> Option<PathBuf> {
    let url = config.authority.directory.trim_start_matches("https://");
    let name = url.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_");
    Some(
        config
            .state_dir
            .as_ref()
            .filter(|_| !config.acme_names.is_empty())?
            .join("acme")
            .join(name),
    )
}

impl State {
    /// `None` if nothing is stored, or needs to be.
    pub fn open(config: &Config) -> Result<Option<Self>, Error> {
        let Some((top, path)) = config.state_dir.as_ref().zip(authority_path(config)) else {
            return Ok(None);
        };
        match fs::read_to_string(top.join("version")) {
            Ok(version) if version.trim() == VERSION => {}
            Ok(version) => {
                let error = format!(
                    "{} has the format {:.20?}, and this release knows only {VERSION}",
                    top.display(),
                    version.trim()
                );
                return Err(Error::new(error)
                    .hint("run the release that wrote it, or choose another state-dir"));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(unusable(top, &error)),
        }
        match rustix::fs::open(
            &path,
            OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Ok(directory) => Ok(Some(Self { directory: directory.into(), path })),
            Err(rustix::io::Errno::NOENT) => Ok(None),
            Err(error) => Err(unusable(&path, &error.into())),
        }
    }

    /// Makes what is missing, and hands it to `user`.
    pub fn create(config: &Config, user: Option<&User>) -> Result<Option<Self>, Error> {
        let Some((top, path)) = config.state_dir.as_ref().zip(authority_path(config)) else {
            return Ok(None);
        };
        Self::open(config)?;
        let make = || {
            fs::create_dir_all(top.join("acme"))?;
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let top = Self { directory: File::open(top)?, path: top.clone() };
            top.directory.lock()?;
            if !top.path.join("version").exists() {
                top.replace("version", format!("{VERSION}\n").as_bytes(), 0o644)?;
            }
            File::open(top.path.join("acme"))?.sync_all()
        };
        make().map_err(|error| unusable(top, &error))?;
        let state = Self::open(config)?;
        if let Some((state, user)) = state.as_ref().zip(user) {
            state.hand_over(user).map_err(|error| unusable(&path, &error))?;
        }
        Ok(state)
    }

    /// Held until it is dropped, or the process dies. `None` if another holds it and `waits` is false.
    pub fn lock(&self, name: &str, waits: bool) -> Result<Option<File>, Error> {
        let name = format!("{name}.lock");
        let lock = || {
            let file = self.open_file(&name, OFlags::RDWR | OFlags::CREATE, 0o600)?;
            match if waits { Ok(file.lock()?) } else { file.try_lock() } {
                Ok(()) => Ok(Some(file)),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(fs::TryLockError::Error(error)) => Err(error),
            }
        };
        lock().map_err(|error| unusable(&self.path.join(&name), &error))
    }

    pub fn record<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let file = format!("{name}.json");
        let parse = |bytes: Vec<u8>| {
            serde_json::from_slice(&bytes).map_err(|error| self.damaged(&file, error))
        };
        self.read(&file)?.map(parse).transpose()
    }

    pub fn store_record(&self, name: &str, record: &impl Serialize) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(record).expect("it is plain data") + "\n";
        self.write(&format!("{name}.json"), text.as_bytes())
    }

    /// `known` is spared the parsing if the file still holds the same.
    pub fn certificate(
        &self,
        name: &str,
        known: Option<&(Vec<u8>, Issued)>,
    ) -> Result<Option<(Vec<u8>, Issued)>, Error> {
        let file = format!("{name}.pem");
        let parse = |pem: Vec<u8>| match known {
            Some(known) if known.0 == pem => Ok(known.clone()),
            _ => match Issued::parse(&pem, Path::new(&file)) {
                Ok(issued) => Ok((pem, issued)),
                Err(error) => {
                    Err(self.damaged(&file, error.to_string().lines().next().unwrap_or_default()))
                }
            },
        };
        self.read(&file)?.map(parse).transpose()
    }

    pub fn store_certificate(&self, name: &str, pem: &[u8]) -> Result<(), Error> {
        self.write(&format!("{name}.pem"), pem)
    }

    /// Once it is the user's, root touches nothing in it.
    fn hand_over(&self, user: &User) -> io::Result<()> {
        if self.directory.metadata()?.uid() != user.id {
            for entry in fs::read_dir(&self.path)? {
                lchown(entry?.path(), Some(user.id), Some(user.group))?;
            }
            fchown(&self.directory, Some(user.id), Some(user.group))?;
        }
        Ok(())
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let mut bytes = Vec::new();
        match self
            .open_file(name, OFlags::RDONLY, 0)
            .and_then(|file| file.take(1 << 20).read_to_end(&mut bytes))
        {
            Ok(_) => Ok(Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unusable(&self.path.join(name), &error)),
        }
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        self.replace(name, bytes, 0o600).map_err(|error| unusable(&self.path.join(name), &error))
    }

    fn replace(&self, name: &str, bytes: &[u8], mode: u32) -> io::Result<()> {
        let new = format!("{name}.new");
        let mut file =
            self.open_file(&new, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC, mode)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        rustix::fs::renameat(&self.directory, &new, &self.directory, name)?;
        self.directory.sync_all()
    }

    fn open_file(&self, name: &str, flags: OFlags, mode: u32) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.directory, name, flags, Mode::from_raw_mode(mode))?.into())
    }

    fn damaged(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::new(format!("{} is damaged: {cause}", self.path.join(name).display()))
            .hint("restore it from a backup, or delete it to have it made anew")
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot use the state in {}: {error}", path.display()))
        .hint("--state-dir must be a directory that the server may write")
}
