//! The values of the settings that choose among a few alternatives.

use std::path::PathBuf;

/// Whether names that start with a dot are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dotfiles {
    /// Only `/.well-known`.
    Deny,
    /// All of them.
    Allow,
}

/// Which symbolic links are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symlinks {
    /// Those that end inside the root.
    Inside,
    /// All.
    Any,
    /// None below the root.
    Deny,
}

/// How a file that is too large to hash gets its ETag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EtagMode {
    /// From size, mtime and ctime.
    Strict,
    /// From size and mtime, on which replicas can agree.
    Portable,
}

/// Where the access log goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LogTarget {
    /// Standard output.
    Stdout,
    /// The end of a file.
    File(PathBuf),
}

/// The form of an access log line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// The Combined Log Format.
    Combined,
    /// One JSON object.
    Json,
}

/// How severe an event is; the most severe sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    /// Something failed.
    Error,
    /// Something needs attention.
    Warn,
    /// The server changed state.
    Info,
    /// Detail for finding a fault.
    Debug,
}
