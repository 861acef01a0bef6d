//! The configuration's only contact with the file system. It runs at start and on reload, never on
//! an event loop.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the configuration is read on the main thread, which serves no requests"
)]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::pointers;
use super::table::Origin;
use crate::error::Error;

/// Far above any real file; it stops a mistaken `/dev/zero` or disk image.
const MAX_BYTES: u64 = 64 << 20;

/// The text of the `kind` of file at `path`, which was named at `origin`. A byte-order
/// mark is dropped, and every line ends in LF.
pub(super) fn read_text(path: &Path, kind: &str, origin: &Origin) -> Result<String, Error> {
    let bytes = read(path, MAX_BYTES).map_err(|error| unreadable(path, kind, origin, &error))?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() + 1;
        let origin = Origin::File { path: path.into(), line };
        origin.error(format!("the {kind} is not UTF-8 text")).hint("save it as UTF-8")
    })?;
    Ok(plain_text(text))
}

pub(super) fn plain_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Checks that the `kind` of thing at `path`, which was named at `origin`, is a readable directory.
pub(super) fn check_directory(path: &Path, kind: &str, origin: &Origin) -> Result<(), Error> {
    fs::read_dir(path).map(drop).map_err(|error| unreadable(path, kind, origin, &error))
}

pub(super) fn exists(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_file())
}

/// Empty if there is no such file.
pub(super) fn read_if_present(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    let bytes = if exists(path) { read(path, limit + 1) } else { Ok(Vec::new()) };
    bytes.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))
}

fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(limit);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

fn unreadable(path: &Path, kind: &str, origin: &Origin, error: &io::Error) -> Error {
    let pointer = pointers::for_root(path).filter(|_| kind == "root directory");
    let hint = match (error.kind(), origin) {
        (ErrorKind::NotFound, Origin::Flag) if let Some(pointer) = &pointer => pointer,
        (ErrorKind::PermissionDenied, _) => "let the server's user read it",
        (ErrorKind::NotADirectory, _) => "name a directory, not a file",
        (ErrorKind::IsADirectory, _) => "name a file, not a directory",
        (_, Origin::File { .. }) => "check the path; a relative one starts at the config file",
        _ => "check the path; a relative one starts at the working directory",
    };
    origin.error(format!("cannot read the {kind} {}: {error}", path.display())).hint(hint)
}
