//! The core: it decides every response, for every protocol, from a request and what is known of the files.
//!
//! It does no I/O and takes the time as an argument. When it lacks a fact it names the [`Query`]; a worker finds the
//! answer, and the core runs again from the top. A cached answer and a worker's are the same [`Entry`].

pub mod auth;
pub mod cache;
pub mod changes;
pub mod content;
mod cors;
mod decide;
pub mod entry;
pub mod freshness;
pub mod head;
pub mod key;
pub mod listing;
mod present;
pub mod response;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::config::{self, Config, Dotfiles, Mount};
use crate::http::fields::Lines;
use crate::http::{media, target};

pub use decide::{Channel, AnswerSource, Query, decide};

/// One site's settings, with what can be worked out from them ahead of time.
#[derive(Debug)]
pub struct Site {
    /// Unique over sites and reloads. Cache keys hold it, so that no entry answers for other settings.
    id: u32,
    pub config: Arc<config::Site>,
    /// The mounts' roots with their links resolved, as they were when the configuration was loaded.
    pub real_roots: Vec<PathBuf>,
    /// The fields of a response that is not a file.
    pub plain_lines: Lines,
}

impl Site {
    pub fn all(config: &Config, real_path: impl Fn(&Path) -> PathBuf) -> Vec<Arc<Self>> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let prepare = |config: &Arc<config::Site>| Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            config: Arc::clone(config),
            real_roots: config.mounts.iter().map(|mount| real_path(&mount.root)).collect(),
            plain_lines: head::plain_lines(config),
        };
        config.sites.iter().map(prepare).map(Arc::new).collect()
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// The mount that serves a path, and the rest of the path below it.
    pub fn mount_for<'a>(&self, path: &'a [u8]) -> (&Mount, &'a [u8]) {
        let serving = self
            .config
            .mounts
            .iter()
            .find_map(|mount| Some((mount, target::below(path, &mount.prefix)?)));
        serving.expect("the last mount has an empty prefix")
    }

    pub fn media_type(&self, name: &[u8]) -> &str {
        let extension = media::extension(name);
        self.config
            .media_types
            .get(&*extension)
            .map_or_else(|| media::for_extension(&extension), String::as_str)
    }
}

/// Where a certificate authority looks for its token (RFC 8555 §8.3).
const ACME_DIRECTORY: &str = "/.well-known/acme-challenge";

/// The authority has no password and must reach the token, so rules for the whole site pass these by.
fn is_acme_token(path: &[u8]) -> bool {
    target::below(path, ACME_DIRECTORY)
        .is_some_and(|token| token.len() > 1 && !token[1..].contains(&b'/'))
}

/// Whether the dotfile rule hides a name. `.well-known` is public by design (RFC 8615).
pub fn is_hidden(mount: &Mount, name: &[u8]) -> bool {
    matches!(mount.dotfiles, Dotfiles::Deny) && name.starts_with(b".") && name != b".well-known"
}
