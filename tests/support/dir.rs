//! Directories that tests fill and change. A temporary one lives as long as any `Dir` inside it.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tempfile::TempDir;

#[derive(Clone)]
pub struct Dir {
    path: PathBuf,
    temporary: Arc<TempDir>,
}

impl Dir {
    /// A new empty directory that any user may read.
    pub fn temporary() -> Dir {
        let temporary = tempfile::Builder::new().prefix("pooled-static-").tempdir().unwrap();
        let dir = Dir { path: temporary.path().to_owned(), temporary: Arc::new(temporary) };
        dir.chmod(".", 0o755);
        dir
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    /// The absolute path of `name` as text, for a flag or a config file.
    pub fn arg(&self, name: &str) -> String {
        self.join(name).to_str().unwrap().to_owned()
    }

    /// The subdirectory `name`, made if it is missing.
    pub fn dir(&self, name: impl AsRef<Path>) -> Dir {
        let path = self.join(name);
        fs::create_dir_all(&path).unwrap();
        Dir { path, temporary: self.temporary.clone() }
    }

    /// Writes in place, making the directories above.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Dir {
        fs::write(self.with_parents(name), content).unwrap();
        self
    }

    /// Writes a new file and renames it over `name`, as a careful deploy does.
    pub fn replace(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Dir {
        self.write(".incoming", content).rename(".incoming", name)
    }

    /// Points the link `name` at `target`, atomically replacing an older link.
    pub fn link(&self, name: impl AsRef<Path>, target: impl AsRef<Path>) -> &Dir {
        std::os::unix::fs::symlink(target, self.join(".incoming")).unwrap();
        self.rename(".incoming", name)
    }

    /// Makes `name` another name of the file `existing`.
    pub fn hard_link(&self, name: impl AsRef<Path>, existing: impl AsRef<Path>) -> &Dir {
        fs::hard_link(self.join(existing), self.with_parents(name)).unwrap();
        self
    }

    /// Makes many empty files. Links are much quicker to make, but one file can have only so many.
    pub fn fill(&self, names: &[String]) -> &Dir {
        for group in names.chunks(1000) {
            let first = self.write(&group[0], "").join(&group[0]);
            group[1..].iter().for_each(|name| fs::hard_link(&first, self.join(name)).unwrap());
        }
        self
    }

    pub fn append(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Dir {
        let mut file = File::options().append(true).open(self.join(name)).unwrap();
        file.write_all(content.as_ref()).unwrap();
        self
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> &Dir {
        fs::rename(self.join(from), self.with_parents(to)).unwrap();
        self
    }

    /// Removes a file, a link or a whole directory.
    pub fn remove(&self, name: impl AsRef<Path>) -> &Dir {
        let path = self.join(name);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        self
    }

    pub fn chmod(&self, name: impl AsRef<Path>, mode: u32) -> &Dir {
        fs::set_permissions(self.join(name), Permissions::from_mode(mode)).unwrap();
        self
    }

    pub fn set_modified(&self, name: impl AsRef<Path>, time: SystemTime) -> &Dir {
        File::open(self.join(name)).unwrap().set_modified(time).unwrap();
        self
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.join(name);
        fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Opens an existing file for changing it in place.
    pub fn edit(&self, name: impl AsRef<Path>) -> File {
        File::options().write(true).open(self.join(name)).unwrap()
    }

    fn with_parents(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}
