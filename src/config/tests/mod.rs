//! Each test loads a configuration the way the binary does, from a scratch directory.

mod mistakes;
mod rules;
mod shipped;
mod sources;

use std::path::PathBuf;

use super::cli::command;
use super::{Config, Invocation};
use crate::error::Error;

/// bcrypt, at cost 4.
const HASH: &str = "$2b$04$EGdrhbKUv8Oc9vGiXX0HQOxSg445d458Muh7DAHskb6QbtCvdxcie";

/// A directory with a few roots and an htpasswd file.
struct Scratch(tempfile::TempDir);

#[allow(clippy::disallowed_methods, reason = "tests make their own files")]
impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        for root in ["www", "conf/a", "conf/b", "conf/downloads", "conf/sites/example"] {
            scratch.mkdir(root);
        }
        scratch.write("users.htpasswd", format!("ann:{HASH}\n"));
        scratch
    }

    fn mkdir(&self, name: &str) {
        std::fs::create_dir_all(self.0.path().join(name)).unwrap();
    }

    /// The path of `name`, beside the config file.
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("conf").join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn load(&self, file: impl AsRef<[u8]>) -> Result<Config, Error> {
        self.load_with(file, &[], &[])
    }

    fn load_with(
        &self,
        file: impl AsRef<[u8]>,
        variables: &[(&str, &str)],
        flags: &[&str],
    ) -> Result<Config, Error> {
        self.write("site.toml", file);
        let path = self.path("site.toml");
        let args = [&["--config", path.to_str().unwrap()], flags].concat();
        invoke(variables, &args).sources.load()
    }
}

fn invoke(variables: &[(&str, &str)], args: &[&str]) -> Invocation {
    let matches = command().no_binary_name(true).try_get_matches_from(args).unwrap();
    Invocation::new(&matches, |name| Some(variables.iter().find(|set| set.0 == name)?.1.into()))
}

/// Loads flags that are separated by spaces.
fn from_flags(flags: &str) -> Result<Config, Error> {
    super::Sources::from_args(&Vec::from_iter(flags.split_whitespace()))?.load()
}

fn from_file(file: &str) -> Config {
    Scratch::new().load(file).unwrap()
}

#[track_caller]
fn assert_refused(result: Result<Config, Error>, input: &str, expected: &[&str]) {
    let Err(error) = result else { panic!("accepted: {input}") };
    let message = error.to_string();
    assert!(message.contains("\n  "), "no hint in: {message}");
    for part in expected {
        assert!(message.contains(part), "{input}\ngave: {message}\nwhich lacks: {part}");
    }
}

/// The status and the target of a path's redirect.
fn redirect(site: &super::Site, path: &[u8]) -> Option<(u16, String)> {
    let (rule, to) = site.redirects.find(path, Default::default())?;
    let super::Effect::Redirect(status) = rule.effect else { return None };
    Some((status.as_u16(), to))
}
