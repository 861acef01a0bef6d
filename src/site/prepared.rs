//! One site as the core and the workers use it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::head;
use crate::config::{self, Config, Dotfiles, Mount};
use crate::http::fields::Lines;
use crate::http::target;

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
            plain_lines: head::plain_lines(Some(config)),
        };
        config.sites.iter().map(prepare).map(Arc::new).collect()
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// The index of the mount that serves a path.
    pub fn mount_index(&self, path: &[u8]) -> usize {
        let serves = |mount: &Mount| target::below(path, &mount.prefix).is_some();
        self.config.mounts.iter().position(serves).expect("the last mount has an empty prefix")
    }

    /// The mount that serves a path, and the rest of the path below it.
    pub fn mount_for<'a>(&self, path: &'a [u8]) -> (&Mount, &'a [u8]) {
        let mount = &self.config.mounts[self.mount_index(path)];
        (mount, &path[mount.prefix.len()..])
    }
}

/// Whether the dotfile rule hides a name. `.well-known` is public by design (RFC 8615).
pub fn is_hidden(mount: &Mount, name: &[u8]) -> bool {
    matches!(mount.dotfiles, Dotfiles::Deny) && name.starts_with(b".") && name != b".well-known"
}
